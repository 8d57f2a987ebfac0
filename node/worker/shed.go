package worker

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/node/sandbox"
)

// shed is a sandbox with its tasks' directories. Setting one up costs as much as twenty short tasks, so an owner's jobs share it.
type shed struct {
	key shedKey
	cfg sandbox.Config
	// opened gives the sandbox, which the first call opens.
	opened func() (*sandbox.Box, error)

	// users counts the yards that have it, and expiry runs while there are none. The lock of the sheds guards both.
	users  int
	expiry *time.Timer

	mu    sync.Mutex
	spare []*workspace
	made  int
}

type shedKey struct {
	owner peer.ID
	// alone is set for a job that shares with none.
	alone *Job
}

// sheds are those of one worker.
type sheds struct {
	dir  string
	warn func(message string, args ...any)

	mu      sync.Mutex
	all     map[shedKey][]*shed
	made    int
	closing sync.WaitGroup
}

func sameReach(a, b sandbox.Config) bool {
	return a.Network == b.Network && slices.Equal(a.Shares, b.Shares) && slices.Equal(a.GPUs, b.GPUs)
}

// acquire finds or makes a shed for a job. Release it when the job is done.
func (s *sheds) acquire(j *Job, cfg sandbox.Config) *shed {
	key := shedKey{owner: j.key.owner}
	// A keeper's jobs are different people's. And a sandbox goes on seeing the shares and name servers that it began with.
	if j.Terms.Needs.Kept || len(cfg.Shares) > 0 || cfg.Network != sandbox.NoNetwork {
		key.alone = j
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.all[key] {
		if h.cfg.Runtime == cfg.Runtime && h.cfg.Image == cfg.Image && sameReach(h.cfg, cfg) {
			h.users++
			return h
		}
	}
	s.made++
	cfg.Dir = filepath.Join(s.dir, fmt.Sprint(s.made))
	h := &shed{key: key, cfg: cfg, users: 1, opened: sync.OnceValues(func() (*sandbox.Box, error) {
		if err := os.MkdirAll(cfg.Dir, 0o755); err != nil {
			return nil, err
		}
		return sandbox.Open(cfg)
	})}
	s.all[key] = append(s.all[key], h)
	return h
}

// release lets a shed wait for the owner's next job, if it can serve one.
func (s *sheds) release(h *shed) {
	_, err := h.opened()
	s.mu.Lock()
	defer s.mu.Unlock()
	h.users--
	switch {
	case err != nil || h.key.alone != nil:
		s.dropLocked(h)
	case h.users > 0:
	case h.expiry != nil:
		h.expiry.Reset(sandbox.IdleLife)
	default:
		h.expiry = time.AfterFunc(sandbox.IdleLife, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.dropLocked(h)
		})
	}
}

// dropLocked closes a shed, unless it has users or is closed.
func (s *sheds) dropLocked(h *shed) {
	at := slices.Index(s.all[h.key], h)
	if h.users > 0 || at < 0 {
		return
	}
	if s.all[h.key] = slices.Delete(s.all[h.key], at, at+1); len(s.all[h.key]) == 0 {
		delete(s.all, h.key)
	}
	s.closing.Go(func() {
		if box, err := h.opened(); err == nil {
			if err := box.Close(); err != nil {
				s.warn("closing a sandbox", "error", err)
			}
		}
		for _, w := range h.spare {
			w.remove()
		}
		if err := removeAll(h.cfg.Dir); err != nil {
			s.warn("cannot delete a job's files", "error", err)
		}
	})
}

// close is called once all have been released.
func (s *sheds) close() {
	s.mu.Lock()
	for _, list := range s.all {
		for _, h := range slices.Clone(list) {
			s.dropLocked(h)
		}
	}
	s.mu.Unlock()
	s.closing.Wait()
}

// take returns a directory that no other task is using: one with the job's shared inputs, or else an empty one.
func (h *shed) take(y *yard) (*workspace, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, stock := range []*yard{y, nil} {
		for at, w := range slices.Backward(h.spare) {
			if w.stock == stock {
				h.spare = slices.Delete(h.spare, at, at+1)
				return w, nil
			}
		}
	}
	h.made++
	return newWorkspace(filepath.Join(h.cfg.Dir, fmt.Sprint(h.made)), h.cfg)
}

// put takes a directory back. One that could not be tidied is deleted.
func (h *shed) put(y *yard, w *workspace, tidy bool) {
	if !tidy {
		w.remove()
		return
	}
	if w.stock = nil; len(w.placed) > 0 {
		w.stock = y
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.spare = append(h.spare, w)
}

// clear takes a job's inputs out of the directories.
func (h *shed) clear(y *yard) {
	var stocked []*workspace
	h.mu.Lock()
	h.spare = slices.DeleteFunc(h.spare, func(w *workspace) bool {
		if w.stock == y {
			stocked = append(stocked, w)
		}
		return w.stock == y
	})
	h.mu.Unlock()
	for _, w := range stocked {
		h.put(y, w, w.empty() == nil)
	}
}
