package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/node/sandbox"
)

// yard is all that one job has on this machine: its sandboxes and its tasks' directories.
type yard struct {
	service *Service
	dir     string
	inputs  store.Shelf
	ctx     context.Context
	cancel  context.CancelFunc
	// users counts the fetches and runs under way.
	users sync.WaitGroup
	// opening makes tasks take turns, so that an image is pulled once, and sharing does the same for batches and the shared inputs.
	opening, sharing sync.Mutex
	// shared holds those in the cache, once they are all there.
	shared *lease
	// turns bounds the fetches under way.
	turns chan struct{}

	mu sync.Mutex
	// boxes has one, unless the job's image was pinned or the volunteer's terms changed meanwhile.
	boxes  []*box
	spare  []*workspace
	made   int
	frozen bool
}

type box struct {
	*sandbox.Box
	cfg sandbox.Config
	// image is the name asked for. The configuration has it by digest.
	image string
}

func (s *Service) yardLocked(j *Job) *yard {
	y := s.yards[j]
	if y == nil {
		s.yardsMade++
		y = &yard{service: s, dir: filepath.Join(s.cfg.Dir, "work", fmt.Sprint(s.yardsMade)), inputs: s.cache.shelf(j.key.owner), turns: make(chan struct{}, maxFetches)}
		y.ctx, y.cancel = context.WithCancel(s.ctx)
		s.yards[j] = y
	}
	return y
}

func sameReach(a, b sandbox.Config) bool {
	return a.Network == b.Network && slices.Equal(a.Shares, b.Shares) && slices.Equal(a.GPUs, b.GPUs)
}

// open finds or opens the sandbox with the given configuration.
func (y *yard) open(ctx context.Context, cfg sandbox.Config) (*box, error) {
	y.opening.Lock()
	defer y.opening.Unlock()
	y.mu.Lock()
	boxes := y.boxes
	y.mu.Unlock()
	for _, b := range boxes {
		if (b.image == cfg.Image || b.cfg.Image == cfg.Image) && sameReach(b.cfg, cfg) {
			return b, nil
		}
	}
	image := cfg.Image
	cfg.Dir, cfg.Cache = filepath.Join(y.dir, "tasks"), y.service.cache.compiled()
	err := os.MkdirAll(cfg.Dir, 0o755)
	if err == nil && cfg.Runtime == sandbox.Container {
		cfg.Image, err = cfg.Engine.Pull(ctx, image)
	}
	if err != nil {
		return nil, err
	}
	opened, err := sandbox.Open(cfg)
	if err != nil {
		return nil, err
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.boxes = append(y.boxes, &box{opened, cfg, image}); y.frozen {
		opened.Pause()
	}
	return y.boxes[len(y.boxes)-1], nil
}

// take returns a directory that no other task is using.
func (y *yard) take(b *box) (*workspace, error) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if len(y.spare) == 0 {
		y.made++
		return newWorkspace(filepath.Join(b.cfg.Dir, fmt.Sprint(y.made)), b.cfg)
	}
	w := y.spare[len(y.spare)-1]
	y.spare = y.spare[:len(y.spare)-1]
	return w, nil
}

// freeze suspends the job's tasks, or lets them go on. A job that has run nothing has no yard.
func (y *yard) freeze(frozen bool) {
	if y == nil {
		return
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	y.frozen = frozen
	for _, b := range y.boxes {
		if frozen {
			b.Pause()
		} else {
			b.Resume()
		}
	}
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
	for _, b := range y.boxes {
		if err := b.Close(); err != nil {
			y.service.log.Warn("closing a sandbox", "error", err)
		}
	}
	y.service.cache.end(y.shared)
	y.service.cache.trimCompiled()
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
