package owner

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	lender "github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// keepersKey, a job's id, a slash and a worker's id lead to the contact of a worker that keeps outputs of the job.
	keepersKey = "keeper/"
	// maxPulls bounds the holders that one Pull asks at once.
	maxPulls = 16
	// A holder that the owner could not reach is not tried again for goneFor, unless it links.
	goneFor = time.Minute
	// A message to a worker carries inputs of up to smallInput each, and maxCarried in all.
	smallInput, maxCarried = 16 << 10, 512 << 10
)

// loadHolders restores who keeps which jobs' outputs.
func (s *Service) loadHolders() error {
	s.core.grantKept = func(worker peer.ID, hashes [][]byte) *wire.Signed { return s.host.GrantKept(worker, hashes, grantLife) }
	return s.db.Scan(keepersKey, func(key string, value []byte) error {
		job, _, _ := strings.Cut(strings.TrimPrefix(key, keepersKey), "/")
		contact := new(wire.Contact)
		err := proto.Unmarshal(value, contact)
		s.core.noteKeeper(job, contact)
		return err
	})
}

func keeperKey(job string, worker peer.ID) string { return keepersKey + job + "/" + string(worker) }

// serveHoldersLocked carries out what the core has decided about held files.
func (s *Service) serveHoldersLocked() {
	c := s.core
	if len(c.newKeepers) > 0 {
		var ops []store.Op
		for _, k := range c.newKeepers {
			ops = append(ops, store.Op{Key: keeperKey(k.Job, k.Worker), Value: wire.Marshal(c.addresses[k.Worker])})
		}
		s.tasks.Go(func() { _ = s.db.Write(ops...) }) // At worst, what they keep is made again after a restart.
	}
	byJob := map[*Job][]*rescue{}
	for _, r := range c.rescues {
		byJob[r.job] = append(byJob[r.job], r)
	}
	for j, rescues := range byJob {
		s.tasks.Go(func() { s.rescue(j.Record.Id, rescues) })
	}
	c.newKeepers, c.rescues = nil, nil
}

// OnLost names the function that is told of tasks whose inputs are lost. Call it before Start.
func (s *Service) OnLost(f func(Lost)) { s.core.onLost = f }

// rescue pulls the inputs that a worker could not get. That worker may only lack a path to the holder, or be lying.
func (s *Service) rescue(job string, rescues []*rescue) {
	var blobs []*wire.Blob
	for _, r := range rescues {
		blobs = append(blobs, r.blobs...)
	}
	lost, err := s.Pull(s.ctx, job, blobs)
	if err != nil {
		s.do(func() { s.trouble(err) })
		overlay.Sleep(s.ctx, time.Second)
	}
	gone := map[string]bool{}
	for _, b := range lost {
		gone[string(b.Hash)] = true
	}
	var news []Lost
	s.do(func() {
		for _, r := range rescues {
			own := slices.DeleteFunc(slices.Clone(r.blobs), func(b *wire.Blob) bool { return !gone[string(b.Hash)] })
			if s.core.rescued(r, own, err != nil) {
				news = append(news, Lost{job, r.task.position, own})
			}
		}
	})
	for _, l := range news {
		s.core.onLost(l)
	}
}

// Pull brings to a job's shelf those of the blobs that workers hold, and returns the ones that their holders do not supply.
// An error is this node's own.
func (s *Service) Pull(ctx context.Context, job string, blobs []*wire.Blob) (lost []*wire.Blob, err error) {
	shelf := overlay.Shelf{Shelf: s.shelf(job)}
	held := slices.DeleteFunc(slices.Clone(blobs), func(b *wire.Blob) bool { return !b.Held() })
	// Twins of one blob may have other holders, so there is a round for each that is left.
	for untried := held; len(untried) > 0 && err == nil; {
		round := shelf.Missing(untried)
		if len(round) == 0 {
			break
		}
		err = s.pullRound(ctx, shelf, round)
		tried := map[[2]string]bool{}
		for _, b := range round {
			tried[[2]string{string(b.Hash), string(b.Holder)}] = true
		}
		untried = slices.DeleteFunc(slices.Clone(untried), func(b *wire.Blob) bool { return tried[[2]string{string(b.Hash), string(b.Holder)}] })
	}
	if err = errors.Join(err, ctx.Err(), s.ctx.Err()); err != nil {
		return nil, err
	}
	return shelf.Missing(held), nil
}

func (s *Service) pullRound(ctx context.Context, shelf overlay.Shelf, blobs []*wire.Blob) (failure error) {
	var sources []*wire.Source
	s.do(func() { sources = s.core.sources(s.host.ID(), blobs) })
	var pulls sync.WaitGroup
	turns, byHash := make(chan struct{}, maxPulls), wire.IndexBlobs(blobs)
	for _, source := range sources {
		turns <- struct{}{}
		pulls.Go(func() {
			defer func() { <-turns }()
			err := s.reach(ctx, source.Holder.Peer())
			if err == nil {
				err = s.host.Fetch(ctx, source.Holder, source.Grant, source.Among(byHash), shelf)
			}
			s.do(func() {
				switch _, onDisk := errors.AsType[*fs.PathError](err); {
				case onDisk || errors.Is(err, store.ErrDiskFull):
					failure = err
				case err != nil && ctx.Err() == nil && !errors.Is(err, overlay.ErrNotServed) && !errors.Is(err, store.ErrCorrupt):
					s.giveUpOnLocked(source.Holder.Peer())
				}
			})
		})
	}
	pulls.Wait()
	return failure
}

// reach connects to a holder. It gives up as soon as the core has.
func (s *Service) reach(ctx context.Context, holder peer.ID) error {
	ctx, cancel := context.WithTimeout(ctx, lostTicks*TickEvery)
	defer cancel()
	for ctx.Err() == nil {
		var contact *wire.Contact
		if s.do(func() { contact = s.core.holder(holder) }); contact == nil {
			break
		}
		dial, hangUp := context.WithTimeout(ctx, dialTimeout)
		err := s.host.Connect(dial, contact)
		if hangUp(); err == nil {
			return nil
		}
		overlay.Sleep(ctx, TickEvery)
	}
	return errors.New("the holder cannot be reached")
}

func (s *Service) giveUpOnLocked(holder peer.ID) {
	put(&s.core.gone, holder, true)
	time.AfterFunc(goneFor, func() { s.do(func() { delete(s.core.gone, holder) }) })
}

// Pass makes blobs on one job's shelf inputs of another's. It leaves out those that are carried or held.
func (s *Service) Pass(from, to string, blobs []*wire.Blob) error {
	source, target := s.shelf(from), s.shelf(to)
	batch := target.Batch()
	for _, b := range target.Missing(slices.DeleteFunc(slices.Clone(blobs), (*wire.Blob).Held)) {
		if err := batch.Link(source, b); err != nil {
			return err
		}
	}
	return batch.Commit()
}

// Release lets workers drop what they keep of a job's outputs. One that is away keeps it until it needs the room.
func (s *Service) Release(job string) {
	var ops []store.Op
	s.do(func() {
		for _, id := range s.core.keepers[job] {
			contact := s.core.holder(id)
			if ops = append(ops, store.Op{Key: keeperKey(job, id)}); contact != nil {
				s.tasks.Go(func() {
					ctx, cancel := context.WithTimeout(s.ctx, 2*dialTimeout)
					defer cancel()
					_ = s.host.Call(ctx, contact, lender.ReleaseProtocol, &wire.Release{Job: job}, new(wire.Empty))
				})
			}
		}
		delete(s.core.keepers, job)
	})
	if err := s.db.Write(ops...); err != nil {
		s.log.Warn("cannot forget who kept a job's outputs", "error", err)
	}
}

// lentShelf is a shelf as workers may read it. Those of a flow's step get only what the step has been given.
func (s *Service) lentShelf(name string) overlay.Shelf {
	shelf := overlay.Shelf{Shelf: s.shelf(name)}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A name with a slash is a checkpoint's.
	if j := s.core.jobs[name]; j == nil && !strings.Contains(name, "/") || j != nil && j.held {
		shelf.Covers = func(hash []byte) bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return j != nil && j.lent[string(hash)]
		}
	}
	return shelf
}

// carryInputs puts the tasks' own small inputs into a message, which spares their worker a fetch.
func (s *Service) carryInputs(msg *wire.FromOwner) *wire.FromOwner {
	room := int64(maxCarried)
	for _, as := range msg.Assignments {
		shelf := s.shelf(as.Job)
		for _, t := range as.Tasks {
			// The list is the job's own.
			t.Inputs = slices.Clone(t.Inputs)
			for i, f := range t.Inputs {
				b := f.Blob
				if b.Carried() || b.Held() || b.Size > min(smallInput, room) {
					continue
				}
				// If it cannot be read, the fetch will say so.
				if data, err := shelf.Read(b); err == nil {
					t.Inputs[i], room = f.With(&wire.Blob{Hash: b.Hash, Size: b.Size, Data: data}), room-b.Size
				}
			}
		}
	}
	return msg
}
