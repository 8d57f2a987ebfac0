package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Partition is a queue of a Slurm cluster, as found by ProbePartition.
type Partition struct {
	Name string
	// Nodes, CPUs, Memory and GPUs are the sums over the nodes that are up.
	Nodes, CPUs, GPUs int
	Memory            int64
	// NodeCPUs, NodeMemory and NodeGPUs are the most that one node has, and so one task can get.
	NodeCPUs, NodeGPUs int
	NodeMemory         int64
	// MaxTime is the longest that a job may run; 0 is no limit.
	MaxTime time.Duration
	// Flags go to sbatch, for what a site asks: --account, --qos. The caller sets them.
	Flags []string
}

// ProbePartition describes a partition; the empty name means the default one.
func ProbePartition(ctx context.Context, name string) (Partition, error) {
	table, err := tool(ctx, "sinfo", "--noheader", "--Node", "--responding", "--states=idle,mixed,allocated,completing", "--format=%P %a %c %m %l %G")
	p := Partition{Name: name}
	if err != nil {
		return p, err
	}
	for line := range strings.Lines(table) {
		var partition, state, limit, resources string
		var cpus, gpus int
		var mebibytes int64
		if _, err := fmt.Sscan(line, &partition, &state, &cpus, &mebibytes, &limit, &resources); err != nil {
			return p, fmt.Errorf("sinfo: %q: %w", line, err)
		}
		partition, isDefault := strings.CutSuffix(partition, "*")
		if state != "up" || partition != name && (name != "" || !isDefault) {
			continue
		}
		for resource := range strings.SplitSeq(resources, ",") { // such as gpu:a100:4(S:0-1)
			if resource, _, _ = strings.Cut(resource, "("); strings.HasPrefix(resource, "gpu:") {
				n, _ := strconv.Atoi(resource[strings.LastIndexByte(resource, ':')+1:])
				gpus += n
			}
		}
		p.Name, p.MaxTime = partition, slurmDuration(limit)
		p.Nodes, p.CPUs, p.GPUs, p.Memory = p.Nodes+1, p.CPUs+cpus, p.GPUs+gpus, p.Memory+mebibytes<<20
		p.NodeCPUs, p.NodeGPUs, p.NodeMemory = max(p.NodeCPUs, cpus), max(p.NodeGPUs, gpus), max(p.NodeMemory, mebibytes<<20)
	}
	if p.Nodes == 0 {
		return p, fmt.Errorf("the Slurm partition %q has no node that is up; see sinfo", cmp.Or(name, "(default)"))
	}
	return p, nil
}

// slurmDuration reads [days-][hours:]minutes:seconds. It is 0 for "infinite".
func slurmDuration(text string) (d time.Duration) {
	parts := strings.FieldsFunc(text, func(r rune) bool { return r == '-' || r == ':' })
	for i, unit := range []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour} {
		if i < len(parts) {
			n, _ := strconv.Atoi(parts[len(parts)-1-i])
			d += time.Duration(n) * unit
		}
	}
	return d
}

// The gateway and the compute node talk through files in the cell's scratch. Each is opened anew
// for each look, which is what makes NFS show changes.
const (
	slurmOrder  = "order"
	slurmEvents = "events"
	slurmPaused = "paused" // not empty while the task must stand
	slurmWarned = "warned" // not empty once the task is to have SIGTERM
	slurmLog    = "log"

	slurmPoll = 100 * time.Millisecond
	// queuePoll is slow, as all users of a cluster share its controller.
	queuePoll = 10 * time.Second
	// What the job gets beyond the task's limits, for the sandbox and for pauses.
	slurmExtraTime   = 10 * time.Minute
	slurmExtraMemory = 64 << 20
)

type order struct {
	Config Config
	Task   Task
}

// slurmCell submits each task as a job, in which this binary runs it as a native command.
type slurmCell struct {
	cfg     Config
	scratch scratch
	guard   *guard
	binary  string
}

func startSlurm(cfg Config, s scratch) (_ cell, err error) {
	if cfg.Partition.Name == "" || cfg.Tier != Namespaces && cfg.Tier != Landlock {
		return nil, errors.New("a Slurm gateway needs a partition and a tier that confines")
	}
	c := &slurmCell{cfg: cfg, scratch: s}
	if c.binary, err = os.Executable(); err != nil {
		return nil, err
	}
	if c.guard, err = startGuard(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *slurmCell) close() { c.guard.close() }

func (c *slurmCell) usage(int64) usage { return usage{} }

func (c *slurmCell) suspend(still bool) {
	// Writing the file again would empty it for a moment, and the task would go on.
	_ = os.Truncate(c.scratch.path(slurmPaused), map[bool]int64{true: 1}[still])
}

func (c *slurmCell) warn() { _ = os.WriteFile(c.scratch.path(slurmWarned), []byte{1}, 0o600) }

func (c *slurmCell) run(ctx context.Context, t Task, w *watch) (Exit, bool, error) {
	if _, err := workDir(c.cfg, t); err != nil {
		return Exit{}, true, err
	}
	name := "peergrid-" + strings.ToLower(rand.Text())
	scancel := []string{"scancel", "--me", "--name=" + name}
	if err := errors.Join(c.guard.order(scancel...), c.prepare(t)); err != nil {
		return Exit{}, false, fmt.Errorf("sandbox: %w", err)
	}
	w.follow(c, Task{}) // the compute node holds the limits
	if err := c.submit(name, t); err != nil {
		return Exit{}, false, fmt.Errorf("sandbox: %w", err)
	}
	exit, err := receiveEvents(gob.NewDecoder(&slurmTail{ctx: ctx, scratch: c.scratch, job: name, asked: time.Now()}), t)
	if err == nil {
		return exit, c.guard.order() == nil, nil
	}
	if _, failed := brisk(scancel...); failed == nil {
		_ = c.guard.order()
	}
	for wait := slurmPoll; wait < time.Minute && queued(name); wait *= 2 {
		time.Sleep(wait)
	}
	return exit, false, cmp.Or(context.Cause(ctx), err)
}

func (c *slurmCell) prepare(t Task) error {
	o := order{c.cfg, t}
	o.Config.Runtime, o.Task.Stdout, o.Task.Stderr = Native, nil, nil
	var data bytes.Buffer
	return errors.Join(gob.NewEncoder(&data).Encode(o), os.WriteFile(c.scratch.path(slurmOrder), data.Bytes(), 0o600),
		os.WriteFile(c.scratch.path(slurmEvents), nil, 0o600), os.WriteFile(c.scratch.path(slurmPaused), nil, 0o600),
		os.WriteFile(c.scratch.path(slurmWarned), nil, 0o600))
}

// submit puts nothing that the job's author wrote in the script or on the command line.
func (c *slurmCell) submit(name string, t Task) error {
	p := c.cfg.Partition
	args := []string{
		"--job-name=" + name, "--partition=" + p.Name, "--nodes=1", "--ntasks=1", "--no-requeue", "--export=NIL",
		"--chdir=" + string(c.scratch), "--output=" + slurmLog, fmt.Sprint("--cpus-per-task=", max(1, int(math.Ceil(t.CPUs)))),
	}
	if t.Memory > 0 {
		args = append(args, fmt.Sprintf("--mem=%dM", min(t.Memory+slurmExtraMemory, max(t.Memory, p.NodeMemory))>>20))
	}
	if len(t.GPUs) > 0 {
		args = append(args, fmt.Sprint("--gres=gpu:", len(t.GPUs)))
	}
	if limit := t.Timeout + slurmExtraTime; t.Timeout > 0 {
		args = append(args, fmt.Sprint("--time=", int(min(limit, cmp.Or(p.MaxTime, limit)).Minutes())))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sbatch", slices.Concat(args, p.Flags, []string{"/dev/stdin", c.binary, slurmRole, string(c.scratch)})...)
	cmd.Stdin = strings.NewReader("#!/bin/sh\nexport PATH\nexec \"$@\"\n")
	_, err := outputOf(cmd)
	return err
}

// queued is true also when Slurm does not answer.
func queued(job string) bool {
	ids, err := brisk("squeue", "--me", "--noheader", "--format=%i", "--name="+job)
	return err != nil || ids != ""
}

// slurmTail reads the events as they are written, until the job has gone.
type slurmTail struct {
	ctx     context.Context
	scratch scratch
	job     string
	offset  int64
	asked   time.Time
	gone    bool
}

func (s *slurmTail) Read(p []byte) (int, error) {
	for s.ctx.Err() == nil {
		file, err := os.Open(s.scratch.path(slurmEvents))
		if err != nil {
			return 0, err
		}
		n, _ := file.ReadAt(p, s.offset)
		file.Close()
		switch s.offset += int64(n); {
		case n > 0:
			return n, nil
		case s.gone:
			return 0, fmt.Errorf("the job left Slurm without a result (%q); the compute nodes need the node's directory and binary at the same paths",
				strings.TrimSpace(readFile(s.scratch.path(slurmLog))))
		case time.Since(s.asked) > queuePoll:
			s.gone, s.asked = !queued(s.job), time.Now()
		default:
			time.Sleep(slurmPoll)
		}
	}
	return 0, s.ctx.Err()
}

// serveSlurm is the job on the compute node.
func serveSlurm(dir string) error {
	s := scratch(dir)
	var o order
	if err := gob.NewDecoder(strings.NewReader(readFile(s.path(slurmOrder)))).Decode(&o); err != nil {
		return fmt.Errorf("reading %s: %w", s.path(slurmOrder), err)
	}
	events, err := os.OpenFile(s.path(slurmEvents), os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	defer events.Close()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return sendEvents(gob.NewEncoder(events), func(stdout, stderr io.Writer) (Exit, error) {
		o.Task.Stdout, o.Task.Stderr = stdout, stderr
		exit, err := o.carryOut(ctx, s)
		if err != nil || exit.Code != 0 {
			time.Sleep(slurmPoll) // Slurm's signal may have reached the task first
		}
		if ctx.Err() != nil {
			err = errors.New("sandbox: Slurm ended the job")
		}
		return exit, err
	})
}

func (o order) carryOut(ctx context.Context, s scratch) (_ Exit, err error) {
	if wanted := len(o.Task.GPUs); wanted > 0 {
		if o.Config.GPUs, err = ProbeGPUs(ctx); err != nil {
			return Exit{}, err
		}
		o.Task.GPUs = nil
		given := strings.Split(os.Getenv("CUDA_VISIBLE_DEVICES"), ",")
		for _, gpu := range o.Config.GPUs {
			if slices.Contains(given, strconv.Itoa(gpu.Index)) || slices.Contains(given, gpu.UUID) {
				o.Task.GPUs = append(o.Task.GPUs, gpu.Index)
			}
		}
		if len(o.Task.GPUs) != wanted {
			return Exit{}, fmt.Errorf("sandbox: Slurm gave the cards %q, and the task needs %d", given, wanted)
		}
	}
	box, err := Open(o.Config)
	if err != nil {
		return Exit{}, err
	}
	defer box.Close()
	brake := new(Brake)
	go func() {
		for warned := false; ctx.Err() == nil; time.Sleep(2 * slurmPoll) {
			brake.Set(readFile(s.path(slurmPaused)) != "")
			if !warned && readFile(s.path(slurmWarned)) != "" {
				box.Warn(o.Task.Dir)
				warned = true
			}
		}
	}()
	return box.Run(ctx, o.Task.Under(brake))
}
