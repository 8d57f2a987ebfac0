package api

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/gostream"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/overlay"
)

// A keeper owns a job from its submission. The submitter's node stores only who keeps it, and passes each call on.

const (
	keeperProtocol = "/peergrid/keeper/1"
	keeperDial     = 3 * time.Second
)

func (s *jobService) findKeeper(ctx context.Context, ref string) (*wire.Card, error) {
	listings, err := s.everyNode(ctx)
	if err != nil {
		return nil, err
	}
	l, err := pick(listings, ref)
	if err == nil && !l.Card.Keeper && l.ID != s.Host.ID() {
		err = fmt.Errorf("%s does not keep others' jobs: its operator can start it with --keeper", l.Card.Name)
	}
	return l.Card, err
}

func (s *jobService) keeperOf(r *wire.JobRecord) apiv1.JobServiceClient {
	return s.keeperClient(r.Keeper, r.KeeperName)
}

func (s *jobService) keeperClient(contact *wire.Contact, name string) apiv1.JobServiceClient {
	return apiv1.NewJobServiceClient(s.keeperHTTP(contact, name), "http://keeper", keeperOptions)
}

var keeperOptions = connect.WithClientOptions(connect.WithAcceptCompression("gzip", nil, nil), connect.WithReadMaxBytes(2*overlay.MaxMessage))

func (s *jobService) keeperHTTP(contact *wire.Contact, name string) *http.Client {
	try := func(ctx context.Context, contact *wire.Contact) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, keeperDial)
		defer cancel()
		if err := s.Host.Connect(ctx, contact); err != nil {
			return nil, err
		}
		return gostream.Dial(ctx, s.Host.Libp2p(), contact.Peer(), keeperProtocol)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := try(ctx, contact)
		if err != nil {
			// It may have moved since the job was submitted.
			listings, _ := s.everyNode(ctx)
			if l, notFound := pick(listings, contact.Peer().String()); notFound == nil {
				conn, err = try(ctx, l.Card.Contact)
			}
		}
		if err != nil {
			return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("the job's keeper, %s, does not answer", name))
		}
		return conn, nil
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true, ReadBufferSize: 64 << 10, WriteBufferSize: 64 << 10}
	return &http.Client{Transport: transport}
}

func (s *jobService) submitTo(ctx context.Context, keeper *wire.Card, stub *owner.Submission, from *connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error) {
	// Ending the context, and not the stream, makes the keeper discard a submission that was cut short.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	to, err := s.keeperClient(keeper.Contact, keeper.Name).Submit(ctx)
	if err != nil {
		return nil, err
	}
	from.Msg().GetHeader().Keeper = ""
	for to.Send(from.Msg()) == nil && from.Receive() { // The keeper's reason for not reading comes below.
		continue
	}
	if from.Err() != nil {
		cancel()
	}
	j, err := to.CloseAndReceive()
	if err == nil {
		err = stub.KeptBy(keeper, j.Id)
	}
	return kept(stub.Record, j), err
}

// kept marks a job as a keeper's.
func kept(r *wire.JobRecord, j *apiv1.Job) *apiv1.Job {
	if j != nil {
		j.Keeper = r.KeeperName
	}
	return j
}

// keptJobs asks each keeper once for this node's jobs.
func (s *jobService) keptJobs(ctx context.Context, records []*wire.JobRecord) map[string]*apiv1.Job {
	ctx, cancel := context.WithTimeout(ctx, 2*keeperDial)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	jobs, asked := map[string]*apiv1.Job{}, map[peer.ID]bool{}
	for _, r := range records {
		if r.Keeper == nil || asked[r.Keeper.Peer()] {
			continue
		}
		asked[r.Keeper.Peer()] = true
		calls.Go(func() {
			list, _ := s.keeperOf(r).Jobs(ctx, nil) // Its jobs are then shown as unreachable.
			mu.Lock()
			defer mu.Unlock()
			for _, j := range list.GetJobs() {
				jobs[j.Id] = j
			}
		})
	}
	calls.Wait()
	return jobs
}

// forward passes on a keeper's stream, which was opened with the given error.
func forward[T any](from *connect.ServerStreamForClient[T], err error, to *connect.ServerStream[T], edit func(*T) error) error {
	if err != nil {
		return err
	}
	defer from.Close()
	for from.Receive() {
		if err := edit(from.Msg()); err != nil {
			return err
		}
		if err := to.Send(from.Msg()); err != nil {
			return err
		}
	}
	if err := from.Err(); err != nil && !connect.IsWireError(err) {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("lost the job's keeper: %w", err))
	}
	return from.Err()
}
