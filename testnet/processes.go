package testnet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/overlay"
)

// processes runs each node as a process on loopback.
type processes struct{ *Network }

// pausedFile is in a node's lab directory while it is frozen.
const pausedFile = "paused"

func (processes) create(context.Context) error { return nil }

func (p processes) remove(ctx context.Context) error { return p.kill(ctx, p.Names()) }

func (p processes) start(ctx context.Context, names []string) error {
	for _, name := range names {
		i := p.position(name)
		if err := p.launch(ctx, name, append(p.Machines[i].command(i), "--listen=127.0.0.1:0")); err != nil {
			return err
		}
	}
	return nil
}

// launch starts peergrid, and returns once it holds the name or has ended. So Down finds whatever was launched.
func (n *Network) launch(ctx context.Context, name string, args []string) error {
	if err := os.MkdirAll(n.dir.Lab(name), 0o700); err != nil {
		return err
	}
	os.Remove(filepath.Join(n.dir.Lab(name), pausedFile))
	log, err := os.OpenFile(filepath.Join(n.dir.Lab(name), node.LogFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(n.launcher.Program, append(args, "--dir="+string(n.dir))...)
	cmd.Stderr, cmd.SysProcAttr = log, n.launcher.Attributes
	if err := cmd.Start(); err != nil {
		return err
	}
	alive, ended := context.WithCancel(context.Background())
	go func() {
		defer ended()
		_ = cmd.Wait() // The log has the cause.
	}()
	for overlay.Sleep(alive, 5*time.Millisecond) {
		if pid, err := n.dir.PID(name); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err(), cmd.Process.Kill())
		} else if pid != 0 {
			return nil
		}
	}
	return fmt.Errorf("%s stopped while starting: %s", name, processes{n}.log(ctx, name))
}

func (p processes) log(_ context.Context, name string) string {
	log, _ := os.ReadFile(filepath.Join(p.dir.Lab(name), node.LogFile)) // It only adds to an error.
	return lastLines(log)
}

func (p processes) states(context.Context) (map[string]State, error) {
	states := map[string]State{}
	for _, name := range p.Names() {
		pid, err := p.dir.PID(name)
		if err != nil {
			return nil, err
		}
		switch _, awake := os.Stat(filepath.Join(p.dir.Lab(name), pausedFile)); {
		case pid == 0:
			states[name] = Stopped
		case awake == nil:
			states[name] = Paused
		default:
			states[name] = Running
		}
	}
	return states, nil
}

// signalNode does something to a node's own process, and gives its id, or 0 if it does not run.
func (p processes) signalNode(ctx context.Context, name string, do func(*process.Process, context.Context) error) (int, error) {
	pid, err := p.dir.PID(name)
	if err == nil && pid != 0 {
		err = do(&process.Process{Pid: int32(pid)}, ctx)
	}
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return pid, nil
}

// signal does something to each node that runs, and then to all that it had started.
func (p processes) signal(ctx context.Context, names []string, do func(*process.Process, context.Context) error) error {
	all, err := process.ProcessesWithContext(ctx)
	if err != nil {
		return err
	}
	children := map[int32][]*process.Process{}
	for _, child := range all {
		if parent, gone := child.PpidWithContext(ctx); gone == nil {
			children[parent] = append(children[parent], child)
		}
	}
	for _, name := range names {
		pid, err := p.signalNode(ctx, name, do)
		if err != nil {
			return err
		}
		for family := children[int32(pid)]; pid != 0 && len(family) > 0; family = append(family[1:], children[family[0].Pid]...) {
			_ = do(family[0], ctx) // A task may end at any time.
		}
	}
	return nil
}

func (p processes) kill(ctx context.Context, names []string) error {
	if err := p.signal(ctx, names, (*process.Process).KillWithContext); err != nil {
		return err
	}
	return p.awaitEnd(ctx, names)
}

func (p processes) leave(ctx context.Context, names []string) error {
	for _, name := range names {
		if _, err := p.signalNode(ctx, name, (*process.Process).TerminateWithContext); err != nil {
			return err
		}
	}
	return nil
}

func (p processes) awaitEnd(ctx context.Context, names []string) error {
	for _, name := range names {
		for pid, err := p.dir.PID(name); pid != 0 || err != nil; pid, err = p.dir.PID(name) {
			if err != nil || !overlay.Sleep(ctx, 5*time.Millisecond) {
				return errors.Join(err, ctx.Err())
			}
		}
	}
	return nil
}

func (p processes) pause(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(p.dir.Lab(name), pausedFile), nil, 0o600); err != nil {
			return err
		}
	}
	return p.signal(ctx, names, (*process.Process).SuspendWithContext)
}

func (p processes) resume(ctx context.Context, names []string) error {
	err := p.signal(ctx, names, (*process.Process).ResumeWithContext)
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(p.dir.Lab(name), pausedFile)))
	}
	return err
}

// lastLines is the end of a log.
func lastLines(log []byte) string {
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-3):], "\n")
}
