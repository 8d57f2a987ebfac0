package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// plainCell is a cell of the tier None: the node starts the task itself, in a group of processes
// that it can kill.
type plainCell struct {
	dir     string
	scratch scratch
	group   *group
	env     []string
}

func startPlain(cfg Config, s scratch) (cell, error) {
	g, err := newGroup()
	if err != nil {
		return nil, err
	}
	c := &plainCell{dir: cfg.Dir, scratch: s, group: g}
	if len(cfg.GPUs) > 0 {
		c.env = []string{gpuEnv(cfg.GPUs)}
	}
	return c, nil
}

func (c *plainCell) close() { c.group.close() }

func (c *plainCell) run(ctx context.Context, t Task, w *watch) (Exit, bool, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	home, tmp := c.scratch.path("home"), c.scratch.path("tmp")
	dir, err := workDir(Config{Dir: c.dir}, t)
	if err != nil {
		return Exit{}, true, err
	}
	cmd := command{dir: dir, argv: t.Argv, env: environ(home, tmp, c.env, t.Env)}
	stdin, err := os.Open(os.DevNull)
	if err != nil {
		return Exit{}, true, fmt.Errorf("sandbox: %w", err)
	}
	defer stdin.Close()
	stdout, errOut := newDrain(t.Stdout, cancel)
	stderr, errErr := newDrain(t.Stderr, cancel)
	var exit Exit
	if err = errors.Join(errOut, errErr); err == nil {
		exit, err = c.execute(ctx, &cmd, t, w, []*os.File{stdin, stdout.in, stderr.in})
	}
	stdout.finish()
	stderr.finish()
	if err != nil {
		return Exit{}, false, fmt.Errorf("sandbox: %w", err)
	}
	return exit, emptyDir(home) == nil && emptyDir(tmp) == nil, context.Cause(ctx)
}

func (c *plainCell) execute(ctx context.Context, cmd *command, t Task, w *watch, files []*os.File) (Exit, error) {
	var process *os.Process
	failed, err := cmd.start(func(path string, argv []string) (err error) {
		process, err = c.group.start(path, argv, &os.ProcAttr{Dir: cmd.dir, Env: cmd.env, Files: files})
		return err
	})
	if err != nil {
		return Exit{}, err
	} else if failed != nil {
		return *failed, nil
	}
	w.follow(tree{root: process.Pid, withRoot: true}, t)
	var state *os.ProcessState
	done := make(chan struct{})
	go func() {
		defer close(done)
		state, err = process.Wait()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	_ = process.Kill() // it may have left its group
	c.group.kill()
	<-done
	if err != nil {
		return Exit{}, err
	}
	exit := cmd.ended(exitOf(state.Sys().(syscall.WaitStatus)))
	exit.CPU = state.UserTime() + state.SystemTime()
	return exit, nil
}

// A drain copies a pipe to a writer.
type drain struct {
	in, out *os.File
	copying sync.WaitGroup
}

// straggle is how long a drain waits for a process that left the group and keeps the pipe open.
const straggle = 200 * time.Millisecond

// pipeCapacity is the most that a pipe can hold without privileges.
const pipeCapacity = 1 << 20

func newDrain(w io.Writer, fail func(error)) (*drain, error) {
	out, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	d := &drain{in: in, out: out}
	d.copying.Go(func() {
		buf := make([]byte, 32<<10)
		late := -1 // bytes read since the deadline first passed, which a slow writer can cause too
		for late < pipeCapacity {
			n, err := out.Read(buf)
			if n > 0 {
				if _, err := w.Write(buf[:n]); err != nil {
					fail(err)
					return
				}
			}
			switch {
			case late < 0 && errors.Is(err, os.ErrDeadlineExceeded):
				late = 0
			case err != nil:
				return
			}
			if late >= 0 {
				late += max(n, 4096)
				_ = out.SetReadDeadline(time.Now().Add(straggle))
			}
		}
	})
	return d, nil
}

func (d *drain) finish() {
	if d == nil {
		return
	}
	d.in.Close()
	_ = d.out.SetReadDeadline(time.Now().Add(straggle)) // Windows has none, and lets nothing leave the group
	d.copying.Wait()
	d.out.Close()
}
