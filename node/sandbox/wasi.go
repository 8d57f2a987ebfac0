package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// wasiOverhead is what a child may hold beside the module's memory, mostly while it compiles.
const wasiOverhead = 1 << 30

type (
	wasiSetup struct {
		Cache   string
		Scratch scratch
		Shares  []Share
	}
	wasiRequest struct {
		Dir       string
		Argv, Env []string
		Digest    []byte
		Memory    int64
	}
)

// wasiCell is the node's end of a child that runs one module after another. wazero can interrupt a
// module only by slowing all its loops, so the child is killed instead.
type wasiCell struct {
	cfg     Config
	scratch scratch
	group   *group
	process *os.Process
	to      *os.File
	from    *os.File
	enc     *gob.Encoder
	dec     *gob.Decoder
}

func startWASI(cfg Config, s scratch) (cell, error) {
	if len(cfg.GPUs) > 0 {
		return nil, errors.New("a WASI module cannot use a GPU")
	}
	binary, err := self()
	if err != nil {
		return nil, err
	}
	c := &wasiCell{cfg: cfg, scratch: s}
	if c.group, err = newGroup(); err != nil {
		return nil, err
	}
	var stdin, stdout *os.File
	if stdin, c.to, err = blockingPipe(); err == nil {
		defer stdin.Close()
		c.from, stdout, err = blockingPipe()
	}
	if err == nil {
		defer stdout.Close()
		c.process, err = c.group.start(binary, []string{"peergrid", wasiRole}, &os.ProcAttr{
			Env: systemEnv(s.path("tmp")), Files: []*os.File{stdin, stdout, os.Stderr},
		})
	}
	if err == nil {
		c.enc, c.dec = gob.NewEncoder(c.to), gob.NewDecoder(c.from)
		err = c.enc.Encode(wasiSetup{Cache: cfg.Cache, Scratch: s, Shares: cfg.Shares})
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *wasiCell) run(ctx context.Context, t Task, w *watch) (Exit, bool, error) {
	if err := c.enc.Encode(wasiRequest{Dir: filepath.Join(c.cfg.Dir, t.Dir), Argv: t.Argv, Env: t.Env, Digest: t.Digest, Memory: t.Memory}); err != nil {
		return Exit{}, false, fmt.Errorf("sandbox: the task's runner has ended: %w", err)
	}
	w.follow(wasiChild{tree{root: c.process.Pid, withRoot: true}}, t)
	stop := context.AfterFunc(ctx, func() { _ = c.process.Kill() })
	exit, err := receiveEvents(c.dec, t)
	if !stop() {
		first, last := w.cpuSeen()
		exit.CPU = last - first
		return exit, false, context.Cause(ctx)
	}
	return exit, err == nil, err
}

func (c *wasiCell) close() {
	if c.process != nil {
		c.group.kill()
		_, _ = c.process.Wait()
	}
	c.group.close()
	c.to.Close()
	c.from.Close()
}

// wasiChild is a child as a watch sees it. It outlives its task, so it joins no cgroup, and it holds
// the module's memory to the limit itself.
type wasiChild struct{ tree tree }

func (c wasiChild) suspend(still bool) { c.tree.suspend(still) }

func (wasiChild) warn() {}

func (c wasiChild) usage(int64) usage {
	u := c.tree.usage(0)
	return usage{cpu: u.cpu, memory: max(0, u.memory-wasiOverhead)}
}
