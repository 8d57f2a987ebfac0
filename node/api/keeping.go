package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// What one member can have under way on another node. Further calls are refused, and further submissions wait their turn.
const (
	maxMemberCalls   = 256
	maxMemberSubmits = 4
	maxMemberRequest = 64 * job.KiB
)

type submitterKey struct{}

// submitter is the member that a call comes from, or "" for one on the socket.
func submitter(ctx context.Context) peer.ID {
	id, _ := ctx.Value(submitterKey{}).(peer.ID)
	return id
}

func withSubmitter(ctx context.Context, conn net.Conn) context.Context {
	id, _ := peer.Decode(conn.RemoteAddr().String()) // It is an id that libp2p has checked.
	return context.WithValue(ctx, submitterKey{}, id)
}

// keeping is the keeper's side: it serves members their jobs, and lets none of them crowd out the others.
type keeping struct {
	takesJobs    bool
	submit, rest http.Handler

	mu      sync.Mutex
	callers map[peer.ID]*caller
}

type caller struct {
	calls   int
	submits chan struct{}
}

func newKeeping(jobs *jobService) *keeping {
	rest := http.NewServeMux()
	rest.Handle(apiv1.NewJobServiceHandler(jobs, readingUpTo(maxMemberRequest)))
	rest.Handle(apiv1.NewBrowseServiceHandler(&browseService{*jobs}, readingUpTo(maxMemberRequest)))
	_, submit := apiv1.NewJobServiceHandler(jobs, readingUpTo(maxSubmitPart))
	return &keeping{takesJobs: jobs.Keeper, submit: submit, rest: rest, callers: map[peer.ID]*caller{}}
}

func (k *keeping) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	refuse := func(code connect.Code, err error) {
		_ = connect.NewErrorWriter().Write(w, r, connect.NewError(code, err)) // The member has gone.
	}
	id := submitter(r.Context())
	c, calls := k.count(id, 1)
	defer k.count(id, -1)
	switch {
	case calls > maxMemberCalls:
		refuse(connect.CodeResourceExhausted, fmt.Errorf("a keeper serves one member at most %d calls at a time", maxMemberCalls))
	case r.URL.Path != apiv1.JobServiceSubmitProcedure:
		k.rest.ServeHTTP(w, r)
	case !k.takesJobs:
		refuse(connect.CodeFailedPrecondition, errors.New("that node does not keep others' jobs: its operator can start it with --keeper"))
	default:
		select {
		case c.submits <- struct{}{}:
			defer func() { <-c.submits }()
			k.submit.ServeHTTP(w, r)
		case <-r.Context().Done():
			refuse(connect.CodeUnavailable, r.Context().Err())
		}
	}
}

// count changes the number of a member's calls, and gives the new one.
func (k *keeping) count(id peer.ID, change int) (*caller, int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.callers[id]
	if c == nil {
		c = &caller{submits: make(chan struct{}, maxMemberSubmits)}
		k.callers[id] = c
	}
	if c.calls += change; c.calls == 0 {
		delete(k.callers, id)
	}
	return c, c.calls
}
