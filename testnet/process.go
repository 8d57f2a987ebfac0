package testnet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/overlay"
)

// MainPackage is the program's import path.
const MainPackage = "github.com/peergrid/peergrid/cmd/peergrid"

// Build compiles the program into dir, from inside its module, and returns its path. The flags go to `go build`.
func Build(ctx context.Context, dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "peergrid")
	build := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-o", binary}, flags, []string{MainPackage})...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building peergrid: %w\n%s", err, out)
	}
	return binary, nil
}

// Process is a node that runs as a process of its own, so that it can be killed and frozen.
type Process struct {
	// Program is the command line that runs peergrid: the binary, after any wrapper that becomes it.
	Program []string
	Dir     string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Command is a peergrid command for this node.
func (p *Process) Command(ctx context.Context, verb string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, p.Program[0], slices.Concat(p.Program[1:], []string{verb, "--dir", p.Dir}, args)...)
}

// Client reaches the node.
func (p *Process) Client() *client.Client { return client.New(p.Dir) }

// Log is the file that the node logs to.
func (p *Process) Log() string { return filepath.Join(p.Dir, node.LogFile) }

// Up runs `up` with the flags, and returns once the node answers.
func (p *Process) Up(ctx context.Context, flags ...string) error {
	if err := node.PrepareDir(p.Dir); err != nil {
		return err
	}
	log, err := os.OpenFile(p.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := p.Command(context.WithoutCancel(ctx), "up", flags...), make(chan struct{})
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // The log has the cause.
		close(exited)
	}()
	for overlay.Sleep(ctx, 10*time.Millisecond) {
		select {
		case <-exited:
			text, _ := os.ReadFile(p.Log())
			return fmt.Errorf("the node stopped: %s", text[max(0, len(text)-1000):])
		default:
		}
		if _, err := p.Client().Node.Status(ctx, nil); err == nil {
			return nil
		}
	}
	return errors.Join(ctx.Err(), p.Kill())
}

// PID is the node's process id, or 0 if it has ended.
func (p *Process) PID() int {
	select {
	case <-p.exited:
		return 0
	default:
		return p.cmd.Process.Pid
	}
}

// Signal sends the node a signal.
func (p *Process) Signal(s os.Signal) error { return p.cmd.Process.Signal(s) }

// Kill ends the node as `kill -9` does, if it runs, and waits for it.
func (p *Process) Kill() error {
	if p.cmd == nil {
		return nil
	}
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-p.exited
	return nil
}

// Down stops the node cleanly, and waits for it.
func (p *Process) Down(ctx context.Context) error {
	if err := p.Client().Down(ctx); err != nil {
		return err
	}
	<-p.exited
	return nil
}
