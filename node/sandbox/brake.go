package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// A Brake suspends the tasks under it, in any Box. Its zero value lets them run.
type Brake struct {
	// turn makes calls of Set take turns.
	turn sync.Mutex

	mu       sync.Mutex
	running  map[*watch]struct{}
	released chan struct{} // nil unless it is on
}

// Under gives the task under a brake.
func (t Task) Under(b *Brake) Task {
	t.brake = b
	return t
}

// Set with true suspends the running tasks, and makes Run wait before it starts another. They keep their
// memory, and the time until Set with false does not count against their Timeout.
func (b *Brake) Set(on bool) {
	b.turn.Lock()
	defer b.turn.Unlock()
	b.mu.Lock()
	if on && b.released == nil {
		b.released = make(chan struct{})
	} else if !on && b.released != nil {
		close(b.released)
		b.released = nil
	}
	watches := slices.Collect(maps.Keys(b.running))
	b.mu.Unlock()
	var all sync.WaitGroup
	for _, w := range watches {
		all.Go(func() { w.setPaused(on) })
	}
	all.Wait()
}

// admit waits until the brake is off, and puts a task under it. A nil brake is always off.
func (b *Brake) admit(ctx context.Context, w *watch) (leave func(), err error) {
	if b == nil {
		return func() {}, nil
	}
	b.mu.Lock()
	for b.released != nil {
		released := b.released
		b.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	if b.running == nil {
		b.running = map[*watch]struct{}{}
	}
	b.running[w] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.running, w)
	}, nil
}
