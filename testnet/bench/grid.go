package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet"
)

type grid struct {
	ctx context.Context
	// dir holds the nodes, and work is where jobs are submitted from.
	dir, work string
	// nodes starts with the owner, which client reaches.
	nodes  []*testnet.Process
	client *client.Client
	token  string
}

// withGrid makes a grid below dir for the length of a call.
func withGrid(ctx context.Context, dir string, use func(*grid) error) error {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	g := &grid{ctx: ctx, dir: dir, work: filepath.Join(dir, "work")}
	defer func() {
		for _, n := range g.nodes {
			_ = n.Kill() // Its directory is about to go.
		}
	}()
	if err := errors.Join(os.Mkdir(g.work, 0o755), g.add("--cpus", "0")); err != nil {
		return err
	}
	g.client = g.nodes[0].Client()
	invitation, err := g.client.Node.Invite(ctx, new(apiv1.InviteRequest))
	if err != nil {
		return err
	}
	g.token = invitation.Token
	if err := errors.Join(g.join(), g.join()); err != nil {
		return err
	}
	// Both workers are in use before anything is timed.
	if _, err := g.cli("run", "--array", "1-8", "--", "sleep", "0.05"); err != nil {
		return err
	}
	return use(g)
}

func (g *grid) add(flags ...string) error {
	name := fmt.Sprint("node", len(g.nodes))
	n := &testnet.Process{Program: []string{*binary}, Dir: filepath.Join(g.dir, name)}
	g.nodes = append(g.nodes, n)
	return n.Up(g.ctx, append(flags, "--listen", "127.0.0.1:0", "--name", name)...)
}

// join adds a worker of one core.
func (g *grid) join(flags ...string) error {
	return g.add(append(flags, "--join", g.token, "--cpus", "1")...)
}

// cli runs a command on the owner, and returns its stdout.
func (g *grid) cli(verb string, args ...string) (string, error) {
	cmd := g.nodes[0].Command(g.ctx, verb, args...)
	cmd.Dir = g.work
	return output(cmd)
}

// running is a contender that runs a job from the command line.
func (g *grid) running(name string, args ...string) *contender {
	return timing(name, func() error {
		_, err := g.cli("run", args...)
		return err
	})
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%.200s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (g *grid) write(name string, data []byte) error {
	return os.WriteFile(filepath.Join(g.work, name), data, 0o644)
}

// submit sends a job through the Go client, and returns its id.
func (g *grid) submit(spec job.Spec) (string, error) {
	sub, err := g.client.Prepare(&job.Draft{Spec: spec}, g.work)
	if err != nil {
		return "", err
	}
	j, err := g.client.Submit(g.ctx, sub, client.SubmitOptions{})
	return j.GetId(), err
}

// collect reads the output of a job's tasks as they end. They must all succeed.
func (g *grid) collect(id string) error {
	_, err := g.client.Fetch(g.ctx, id, client.FetchOptions{Follow: true, Stdout: io.Discard, OnTask: func(t *apiv1.Task, _ []string) error {
		if t.State != "done" {
			return fmt.Errorf("task %d is %s: %s", t.Index, t.State, t.Reason)
		}
		return nil
	}})
	return err
}

// used is the owner's processor time and peak memory so far.
func (g *grid) used() (seconds, bytes float64, err error) {
	status, err := g.client.Node.Status(g.ctx, nil)
	if err != nil {
		return 0, 0, err
	}
	p := &process.Process{Pid: status.Pid}
	times, err := p.Times()
	if err != nil {
		return 0, 0, err
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	if _, peak, _ := strings.Cut(string(text), "VmHWM:"); err == nil {
		_, err = fmt.Sscan(peak, &bytes)
	}
	return times.User + times.System, bytes * 1024, err
}
