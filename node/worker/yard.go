package worker

import (
	"context"
	"sync"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/node/sandbox"
)

// yard is all that one job has on this machine: its inputs, and its place in a shed.
type yard struct {
	service *Service
	job     *Job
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

	brake sandbox.Brake
	// boxes has one, unless the job's image was pinned or the volunteer's terms changed meanwhile. It is guarded by opening.
	boxes []*box
}

type box struct {
	*sandbox.Box
	*shed
	// image is the name asked for. The configuration has it by digest.
	image string
}

func (s *Service) yardLocked(j *Job) *yard {
	y := s.yards[j]
	if y == nil {
		y = &yard{service: s, job: j, inputs: s.cache.shelf(j.key.owner), turns: make(chan struct{}, maxFetches)}
		y.ctx, y.cancel = context.WithCancel(s.ctx)
		s.yards[j] = y
	}
	return y
}

// open finds or opens the sandbox with the given configuration.
func (y *yard) open(ctx context.Context, cfg sandbox.Config) (_ *box, err error) {
	y.opening.Lock()
	defer y.opening.Unlock()
	for _, b := range y.boxes {
		if (b.image == cfg.Image || b.cfg.Image == cfg.Image) && sameReach(b.cfg, cfg) {
			return b, nil
		}
	}
	image := cfg.Image
	if cfg.Cache = y.service.cache.compiled(); cfg.Runtime == sandbox.Container {
		if cfg.Image, err = cfg.Engine.Pull(ctx, image); err != nil {
			return nil, err
		}
	}
	b := &box{shed: y.service.sheds.acquire(y.job, cfg), image: image}
	if b.Box, err = b.opened(); err != nil {
		y.service.sheds.release(b.shed)
		return nil, err
	}
	y.boxes = append(y.boxes, b)
	return b, nil
}

// freeze suspends the job's tasks, or lets them go on. A job that has run nothing has no yard.
func (y *yard) freeze(frozen bool) {
	if y != nil {
		y.brake.Set(frozen)
	}
}

func (y *yard) close() {
	y.cancel()
	y.users.Wait()
	for _, b := range y.boxes {
		b.clear(y)
		if y.service.sheds.release(b.shed); b.cfg.Runtime == sandbox.WASI {
			y.service.cache.trimCompiled()
		}
	}
	y.service.cache.end(y.shared)
}
