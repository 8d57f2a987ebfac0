package api

import (
	"fmt"
	"io"
	"sync"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

const maxKeptJobs = 100_000

// quota bounds what a keeper holds for each member: so many jobs, and inputs of as many bytes as they leave free.
// So a member can fill half of the room, the next half of the rest, and the keeper's own jobs go on.
type quota struct {
	records func() ([]*wire.JobRecord, error)
	free    func() (int64, error)
	maxJobs int64

	mu sync.Mutex
	// stored only grows between recounts, so that removing a job need not tell it. It is counted again before a refusal.
	stored map[peer.ID]holding
	// coming is what submissions under way have taken.
	coming map[peer.ID]holding
}

type holding struct{ jobs, bytes int64 }

func (h holding) plus(o holding) holding { return holding{h.jobs + o.jobs, h.bytes + o.bytes} }

// meter has a submission's files count against its member. Call done once it is committed or aborted.
func (q *quota) meter(member peer.ID, in *intake, description int64) (done func(), err error) {
	if err := q.take(member, holding{1, description}); err != nil {
		return nil, err
	}
	in.Record.KeptBytes = description
	add := in.add
	in.add = func(file *wire.Input, content io.Reader, size int64) error {
		// Names count too, or there would be no end to empty files.
		bytes := min(max(size, 0), int64(1<<60)) + int64(len(file.File.Path)+len(file.File.Link))
		if err := q.take(member, holding{0, bytes}); err != nil {
			return err
		}
		in.Record.KeptBytes += bytes
		return add(file, content, size)
	}
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.coming[member] = q.coming[member].plus(holding{-1, -in.Record.KeptBytes})
		q.stored[member] = q.stored[member].plus(holding{1, in.Record.KeptBytes})
	}, nil
}

func (q *quota) take(member peer.ID, more holding) error {
	free, err := q.free()
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	refusal := func() error {
		switch held := q.stored[member].plus(q.coming[member]).plus(more); {
		case held.jobs > q.maxJobs:
			return fmt.Errorf("a keeper holds at most %d jobs for one member: remove some with `peergrid rm`", q.maxJobs)
		case held.bytes > free-more.bytes:
			return fmt.Errorf("your jobs' inputs would take %s on the keeper, which is more than they would leave free: remove some with `peergrid rm`", job.Size(held.bytes))
		}
		return nil
	}
	if q.stored == nil || refusal() != nil {
		if err := q.recount(); err != nil {
			return err
		}
		if err := refusal(); err != nil {
			return connect.NewError(connect.CodeResourceExhausted, err)
		}
	}
	q.coming[member] = q.coming[member].plus(more)
	return nil
}

func (q *quota) recount() error {
	records, err := q.records()
	if err != nil {
		return err
	}
	q.stored = map[peer.ID]holding{}
	for _, r := range records {
		member := peer.ID(r.Submitter)
		q.stored[member] = q.stored[member].plus(holding{1, r.KeptBytes})
	}
	return nil
}
