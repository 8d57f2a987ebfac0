package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/sandbox"
)

// yard is all that one job has on this machine: its inputs, its sandbox and its tasks' directories.
type yard struct {
	service *Service
	dir     string
	inputs  store.Shelf
	ctx     context.Context
	cancel  context.CancelFunc
	// users counts the fetches and runs under way.
	users sync.WaitGroup
	// fetching makes batches take turns, so that shared inputs come once.
	fetching sync.Mutex
	// shared says that they have come.
	shared bool

	mu    sync.Mutex
	box   *sandbox.Box
	spare []*workspace
	made  int
}

func (s *Service) yardLocked(j *Job) *yard {
	y := s.yards[j]
	if y == nil {
		s.yardsMade++
		dir := filepath.Join(s.cfg.Dir, "work", fmt.Sprintf("%d", s.yardsMade))
		y = &yard{service: s, dir: dir, inputs: s.db.Scratch(filepath.Join(dir, "inputs"))}
		y.ctx, y.cancel = context.WithCancel(s.ctx)
		s.yards[j] = y
	}
	return y
}

// fetch gets a batch's blobs, of which the first are the job's shared inputs.
func (y *yard) fetch(b *Batch, blobs []*wire.Blob) error {
	y.fetching.Lock()
	defer y.fetching.Unlock()
	if y.shared {
		blobs = blobs[len(wire.BlobsOf(b.Job.Terms.Inputs)):]
	}
	err := y.service.host.Fetch(y.ctx, b.Owner, b.Grant, blobs, y.inputs)
	y.shared = y.shared || err == nil
	return err
}

// take returns the sandbox, and a directory that no other task is using.
func (y *yard) take() (*sandbox.Box, *workspace, error) {
	y.mu.Lock()
	defer y.mu.Unlock()
	cfg, tasks := y.service.cfg, filepath.Join(y.dir, "tasks")
	if y.box == nil {
		err := os.MkdirAll(tasks, 0o755)
		if err == nil {
			y.box, err = sandbox.Open(sandbox.Config{Tier: cfg.Tier, Dir: tasks, Hide: []string{cfg.Dir}})
		}
		if err != nil {
			return nil, nil, err
		}
	}
	if len(y.spare) == 0 {
		y.made++
		w, err := newWorkspace(filepath.Join(tasks, fmt.Sprint(y.made)), cfg.Tier)
		if err != nil {
			return nil, nil, err
		}
		y.spare = append(y.spare, w)
	}
	w := y.spare[len(y.spare)-1]
	y.spare = y.spare[:len(y.spare)-1]
	return y.box, w, nil
}

// put takes a directory back. One that could not be tidied is deleted.
func (y *yard) put(w *workspace, tidy bool) {
	if !tidy {
		w.remove()
		return
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	y.spare = append(y.spare, w)
}

func (y *yard) close() {
	y.cancel()
	y.users.Wait()
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.box != nil {
		if err := y.box.Close(); err != nil {
			y.service.log.Warn("closing a sandbox", "error", err)
		}
	}
	for _, w := range y.spare {
		w.root.Close()
	}
	if err := removeAll(y.dir); err != nil {
		y.service.log.Warn("cannot delete a job's files", "error", err)
	}
}

// removeAll also removes directories that a task made read-only.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what this leaves.
		}
		return nil
	})
	return os.RemoveAll(dir)
}
