package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// idleLife is how long an unused cell keeps its memory.
const idleLife = 15 * time.Second

var errClosed = errors.New("sandbox: closed")

// A cell runs one task at a time.
type cell interface {
	// run leaves no process behind. The cell may be used again only if reusable is true.
	run(ctx context.Context, t Task) (exit Exit, reusable bool, err error)
	close()
}

type pooledCell struct {
	cell
	scratch scratch
	lastDir string
	expiry  *time.Timer
}

// Box runs the tasks of one job.
type Box struct {
	cfg   Config
	start func(Config, scratch) (cell, error)
	cells sync.WaitGroup

	mu      sync.Mutex
	idle    []*pooledCell
	running map[*context.CancelCauseFunc]struct{}
	closed  bool
	litter  error // the first failure to remove a cell's files
}

// Open prepares a job's sandbox, and fails if the tier does not work here.
func Open(cfg Config) (*Box, error) {
	switch cfg.Tier {
	case Namespaces, Landlock:
		return open(cfg, startConfined)
	case None:
		return open(cfg, startPlain)
	}
	return nil, fmt.Errorf("sandbox: unknown tier %q", cfg.Tier)
}

func open(cfg Config, start func(Config, scratch) (cell, error)) (*Box, error) {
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
	b := &Box{cfg: cfg, start: start, running: map[*context.CancelCauseFunc]struct{}{}}
	b.cells.Add(1)
	c, err := b.newCell()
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
	c, err := b.acquire(t.Dir, &cancel)
	if err != nil {
		return Exit{}, err
	}
	c.lastDir = t.Dir
	exit, reusable, err := c.run(runCtx, t)
	b.release(c, &cancel, reusable)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return exit, err
}

// acquire prefers the cell that last ran in dir, which need not be confined anew.
func (b *Box) acquire(dir string, cancel *context.CancelCauseFunc) (*pooledCell, error) {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return nil, errClosed
	}
	b.running[cancel] = struct{}{}
	if len(b.idle) > 0 {
		i := slices.IndexFunc(b.idle, func(c *pooledCell) bool { return c.lastDir == dir })
		if i < 0 {
			i = len(b.idle) - 1
		}
		c := b.idle[i]
		b.idle = slices.Delete(b.idle, i, i+1)
		b.mu.Unlock()
		c.expiry.Stop()
		return c, nil
	}
	b.cells.Add(1)
	b.mu.Unlock()
	c, err := b.newCell()
	if err != nil {
		b.mu.Lock()
		delete(b.running, cancel)
		b.mu.Unlock()
		b.cells.Done()
	}
	return c, err
}

func (b *Box) newCell() (*pooledCell, error) {
	s, err := newScratch(b.cfg)
	if err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	started, err := b.start(b.cfg, s)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sandbox: %w", err), s.remove())
	}
	c := &pooledCell{cell: started, scratch: s}
	c.expiry = time.AfterFunc(idleLife, func() { b.expire(c) })
	return c, nil
}

func (b *Box) release(c *pooledCell, cancel *context.CancelCauseFunc, reusable bool) {
	b.mu.Lock()
	delete(b.running, cancel)
	keep := reusable && !b.closed
	if keep {
		b.idle = append(b.idle, c)
		c.expiry.Reset(idleLife)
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

// Close kills the tasks that still run, waits for them, and removes the temporary files.
func (b *Box) Close() error {
	b.mu.Lock()
	b.closed = true
	for _, c := range b.idle {
		go b.discard(c)
	}
	b.idle = nil
	for cancel := range b.running {
		(*cancel)(errClosed)
	}
	b.mu.Unlock()
	b.cells.Wait()
	return b.litter
}
