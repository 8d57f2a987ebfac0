package sandbox

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// The roles in which this binary is started again, named by its first argument.
const (
	wasiRole  = "peergrid-sandbox-wasi"
	guardRole = "peergrid-sandbox-guard"
	slurmRole = "peergrid-sandbox-slurm"
)

func init() {
	if len(os.Args) < 2 {
		return
	}
	var err error
	switch os.Args[1] {
	case wasiRole:
		err = serveWASI()
	case guardRole:
		serveGuard()
	case slurmRole:
		err = serveSlurm(os.Args[len(os.Args)-1])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// self is the path by which this process starts its own binary, also after an upgrade has replaced it.
func self() (string, error) {
	if _, err := os.Stat("/proc/self/exe"); err == nil {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// An event is output of a task in another process or, if Ended, its end.
type event struct {
	Stderr bool
	Data   []byte
	Ended  bool
	Exit   Exit
	Err    string
}

// An eventWriter turns one stream into events. A task's two streams share mu and enc.
type eventWriter struct {
	mu     *sync.Mutex
	enc    *gob.Encoder
	stderr bool
}

func (e eventWriter) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for chunk := range slices.Chunk(p, 1<<20) {
		if err := e.enc.Encode(&event{Stderr: e.stderr, Data: chunk}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// sendEvents reports the task that run runs.
func sendEvents(enc *gob.Encoder, run func(stdout, stderr io.Writer) (Exit, error)) error {
	mu := new(sync.Mutex)
	exit, err := run(eventWriter{mu, enc, false}, eventWriter{mu, enc, true})
	end := event{Ended: true, Exit: exit}
	if err != nil {
		end.Err = err.Error()
	}
	return enc.Encode(&end)
}

// receiveEvents passes output on until the task ends.
func receiveEvents(dec *gob.Decoder, t Task) (Exit, error) {
	for {
		var e event
		err := dec.Decode(&e)
		switch {
		case err != nil:
			return Exit{}, fmt.Errorf("sandbox: the task's runner has ended: %w", err)
		case e.Err != "":
			return Exit{}, errors.New(e.Err)
		case e.Ended:
			return e.Exit, nil
		case e.Stderr:
			_, err = t.Stderr.Write(e.Data)
		default:
			_, err = t.Stdout.Write(e.Data)
		}
		if err != nil {
			return Exit{}, err
		}
	}
}

// A guard is a process that runs a command if the node dies, to end what is no child of the node.
type guard struct {
	process *os.Process
	orders  *os.File
}

func startGuard() (*guard, error) {
	binary, err := self()
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	process, err := os.StartProcess(binary, []string{"peergrid", guardRole}, &os.ProcAttr{Files: []*os.File{r, nil, nil}, Sys: ownGroupAttr()})
	if err != nil {
		w.Close()
		return nil, err
	}
	return &guard{process, w}, nil
}

// order replaces the command. With none, the guard does nothing.
func (g *guard) order(argv ...string) error { return json.NewEncoder(g.orders).Encode(argv) }

func (g *guard) close() {
	g.orders.Close()
	_, _ = g.process.Wait()
}

func serveGuard() {
	var argv []string
	for orders := json.NewDecoder(os.Stdin); orders.Decode(&argv) == nil; {
	}
	if len(argv) == 0 {
		return
	}
	// What the node had asked for as it died may come about only later.
	for _, wait := range []time.Duration{0, time.Second, 3 * time.Second} {
		time.Sleep(wait)
		_, _ = brisk(argv...)
	}
}

// brisk runs a tool that must not be cancelled with its task, and should not take long.
func brisk(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return tool(ctx, argv...)
}

// ProbeRuntime returns nil if a runtime can be used here, and else why not.
func ProbeRuntime(ctx context.Context, r Runtime) (err error) {
	switch r {
	case Native:
		if tier, why := Probe(); tier == None {
			return errors.New(why)
		}
	case WASI:
		_, err = self()
	case Container:
		_, err = ProbeEngine(ctx)
	case Slurm:
		_, err = ProbePartition(ctx, "")
	default:
		err = fmt.Errorf("sandbox: unknown runtime %q", r)
	}
	return err
}

func workDir(cfg Config, t Task) (string, error) {
	dir := filepath.Join(cfg.Dir, t.Dir)
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return "", fmt.Errorf("sandbox: %s is not a directory", dir)
	}
	return dir, nil
}

// sharePaths lists where tasks see the shares.
func (c Config) sharePaths() (paths []string) {
	for _, s := range c.Shares {
		paths = append(paths, guestPath(s.Path))
	}
	return paths
}

// guestPath is a host path as a module or container sees it: the same, less a drive letter.
func guestPath(path string) string {
	return filepath.ToSlash(path[len(filepath.VolumeName(path)):])
}
