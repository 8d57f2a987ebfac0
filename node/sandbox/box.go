package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"
)

// IdleLife is how long an unused cell keeps its memory.
const IdleLife = 30 * time.Second

var errClosed = errors.New("sandbox: closed")

// A cell runs one task at a time. Each runtime has its own kind.
type cell interface {
	// run has w follow the task, kills it when ctx ends, and leaves no process behind. The cell may be
	// used again only if reusable is true.
	run(ctx context.Context, t Task, w *watch) (exit Exit, reusable bool, err error)
	close()
}

// A starter makes a cell that reaches all of the Config's GPUs.
type starter func(Config, scratch) (cell, error)

type pooledCell struct {
	cell
	scratch scratch
	gpus    []int
	lastDir string
	expiry  *time.Timer
	yielder
}

// A yielder is for a goroutine that waits only in system calls, task after task. Each time that one goes 10 ms
// without yielding, the runtime's monitor wakes some fifty times.
type yielder struct{ last time.Time }

func (y *yielder) yield() {
	if time.Since(y.last) > 6*time.Millisecond {
		runtime.Gosched()
		y.last = time.Now()
	}
}

// Box runs tasks that may reach the same things.
type Box struct {
	cfg   Config
	start starter
	env   []string // what the shares add to a task's environment
	cells sync.WaitGroup

	mu      sync.Mutex
	idle    []*pooledCell
	running map[*watch]struct{}
	closed  bool
	litter  error // the first failure to remove a cell's files
}

// Open prepares a sandbox, and fails if its runtime or tier does not work here.
func Open(cfg Config) (*Box, error) {
	switch cfg.Runtime {
	case Native, "":
		switch cfg.Tier {
		case Namespaces, Landlock:
			return open(cfg, startConfined)
		case None:
			return open(cfg, startPlain)
		}
		return nil, fmt.Errorf("sandbox: unknown tier %q", cfg.Tier)
	case WASI:
		return open(cfg, startWASI)
	case Container:
		return open(cfg, startContainer)
	case Slurm:
		return open(cfg, startSlurm)
	}
	return nil, fmt.Errorf("sandbox: unknown runtime %q", cfg.Runtime)
}

func open(cfg Config, start starter) (*Box, error) {
	cfg.Runtime = cmp.Or(cfg.Runtime, Native)
	if cfg.Network != NoNetwork && !slices.Contains(Networks(cfg.Runtime, cfg.Tier), cfg.Network) {
		return nil, fmt.Errorf("sandbox: the runtime %s, in the tier %q, cannot give a task %v", cfg.Runtime, cfg.Tier, cfg.Network)
	}
	dir, err := realPath(cfg.Dir)
	if err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	hide := []string{dir}
	for _, path := range cfg.Hide {
		path, err := realPath(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("sandbox: %w", err)
		}
		hide = append(hide, path)
	}
	cfg.Dir, cfg.Hide = dir, hide
	if err := CheckShares(cfg.Shares, hide); err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	b := &Box{cfg: cfg, start: start, running: map[*watch]struct{}{}}
	if cfg.Runtime == Native {
		b.env = shareEnv(cfg.Shares, defaultPath())
	}
	b.cells.Add(1)
	c, err := b.newCell(nil)
	if err != nil {
		return nil, err
	}
	b.release(c, nil, true)
	return b, nil
}

func realPath(path string) (string, error) {
	if path == "" {
		return "", os.ErrNotExist
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// Run runs a task and waits for it. Calls may be concurrent, each with its own directory. When Run
// returns, every process of the task is dead. An error comes from ctx, from a writer or from the
// sandbox, never from the task, and leaves the Box usable.
func (b *Box) Run(ctx context.Context, t Task) (Exit, error) {
	if !filepath.IsLocal(t.Dir) || t.Dir == "." || filepath.Base(t.Dir) != t.Dir {
		return Exit{}, fmt.Errorf("sandbox: %q is not the name of a subdirectory", t.Dir)
	}
	if err := ctx.Err(); err != nil {
		return Exit{}, err
	}
	if len(t.Argv) == 0 || t.Argv[0] == "" {
		return notStarted(127, "the command is empty"), nil
	}
	if t.Stdout == nil {
		t.Stdout = io.Discard
	}
	if t.Stderr == nil {
		t.Stderr = io.Discard
	}
	runCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w := &watch{cancel: cancel, dir: t.Dir, groupTried: b.cfg.watchOnly}
	if t.Output > 0 {
		t.Stdout, t.Stderr = &meteredWriter{t.Stdout, w, t.Output}, &meteredWriter{t.Stderr, w, t.Output}
	}
	if b.env != nil {
		t.Env = slices.Concat(b.env, t.Env)
	}
	leave, err := t.brake.admit(ctx, w)
	if err != nil {
		return Exit{}, err
	}
	defer leave()
	c, err := b.acquire(t, w)
	if err != nil {
		return Exit{}, err
	}
	c.yield()
	c.lastDir = t.Dir
	w.disk.work, w.disk.scratch = filepath.Join(b.cfg.Dir, t.Dir), c.scratch
	exit, reusable, err := c.run(runCtx, t, w)
	exit, err = w.finish(exit, err)
	b.release(c, w, reusable)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return exit, err
}

// acquire prefers the cell that last ran in the task's directory, which need not be confined anew.
func (b *Box) acquire(t Task, w *watch) (*pooledCell, error) {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return nil, errClosed
	}
	b.running[w] = struct{}{}
	i := -1
	for j, c := range b.idle {
		if slices.Equal(c.gpus, t.GPUs) && (i < 0 || b.idle[i].lastDir != t.Dir) {
			i = j
		}
	}
	if i >= 0 {
		c := b.idle[i]
		b.idle = slices.Delete(b.idle, i, i+1)
		b.mu.Unlock()
		c.expiry.Stop()
		return c, nil
	}
	b.cells.Add(1)
	b.mu.Unlock()
	c, err := b.newCell(t.GPUs)
	if err != nil {
		b.mu.Lock()
		delete(b.running, w)
		b.mu.Unlock()
		b.cells.Done()
	}
	return c, err
}

func (b *Box) newCell(gpus []int) (_ *pooledCell, err error) {
	cfg := b.cfg
	if cfg.Runtime != Slurm {
		if cfg.GPUs, err = pickGPUs(cfg.GPUs, gpus); err != nil {
			return nil, err
		}
	}
	s, err := newScratch(cfg)
	if err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	started, err := b.start(cfg, s)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sandbox: %w", err), s.remove())
	}
	c := &pooledCell{cell: started, scratch: s, gpus: slices.Clone(gpus)}
	c.expiry = time.AfterFunc(IdleLife, func() { b.expire(c) })
	return c, nil
}

func (b *Box) release(c *pooledCell, w *watch, reusable bool) {
	b.mu.Lock()
	delete(b.running, w)
	keep := reusable && !b.closed
	if keep {
		b.idle = append(b.idle, c)
		c.expiry.Reset(IdleLife)
	}
	b.mu.Unlock()
	if !keep {
		b.discard(c)
	}
}

func (b *Box) expire(c *pooledCell) {
	b.mu.Lock()
	i := slices.Index(b.idle, c)
	if i >= 0 {
		b.idle = slices.Delete(b.idle, i, i+1)
	}
	b.mu.Unlock()
	if i >= 0 {
		b.discard(c)
	}
}

func (b *Box) discard(c *pooledCell) {
	defer b.cells.Done()
	c.expiry.Stop()
	c.close()
	err := c.scratch.remove()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.litter == nil {
		b.litter = err
	}
}

// Warn sends SIGTERM to every process of the task that runs in a directory, if one does. A WASI module has no signals.
func (b *Box) Warn(dir string) {
	b.mu.Lock()
	running := slices.Collect(maps.Keys(b.running))
	b.mu.Unlock()
	for _, w := range running {
		if w.dir == dir {
			w.warn()
		}
	}
}

// Close kills the tasks that still run, waits for them, and removes the temporary files.
func (b *Box) Close() error {
	b.mu.Lock()
	b.closed = true
	for _, c := range b.idle {
		go b.discard(c)
	}
	b.idle = nil
	for w := range b.running {
		w.cancel(errClosed)
	}
	b.mu.Unlock()
	b.cells.Wait()
	return b.litter
}
