package api

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

func TestAMemberFillsAtMostHalfOfAKeeper(t *testing.T) {
	var records []*wire.JobRecord
	start := func() *quota {
		return &quota{
			maxJobs: 3, coming: map[peer.ID]holding{},
			records: func() ([]*wire.JobRecord, error) { return records, nil },
			free: func() (int64, error) {
				free := int64(1000)
				for _, r := range records {
					free -= r.KeptBytes
				}
				return free, nil
			},
		}
	}
	q := start()
	submit := func(member peer.ID, size int64, want string) {
		t.Helper()
		in := &intake{
			Submission: &owner.Submission{Record: &wire.JobRecord{Submitter: []byte(member)}},
			add:        func(*wire.Input, io.Reader, int64) error { return nil },
		}
		done, err := q.meter(member, in, 10)
		if err == nil {
			defer done()
			err = in.add(&wire.Input{File: new(wire.File)}, nil, size)
		}
		switch {
		case err == nil && want == "":
			records = append(records, in.Record)
		case err == nil || want == "" || connect.CodeOf(err) != connect.CodeResourceExhausted || !strings.Contains(err.Error(), want):
			t.Fatalf("%d bytes from %s: %v, want %q", size, string(member), err, want)
		}
	}
	submit("a", 1<<63-1, "leave free")
	submit("a", 400, "")
	submit("a", 200, "leave free")
	q = start()
	submit("a", 200, "leave free")
	submit("b", 200, "")
	records = records[1:] // a removes its job.
	submit("a", 200, "")
	submit("a", 0, "")
	submit("a", 0, "")
	submit("a", 0, "at most 3 jobs")
}

func TestAMemberThatStallsHoldsUpOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served, release := make(chan struct{}, 2*maxMemberCalls), make(chan struct{})
		stall := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if served <- struct{}{}; submitter(r.Context()) == "staller" {
				<-release
			}
		})
		k := &keeping{takesJobs: true, submit: stall, rest: stall, callers: map[peer.ID]*caller{}}
		call := func(member peer.ID, procedure string) int {
			w := httptest.NewRecorder()
			k.ServeHTTP(w, httptest.NewRequestWithContext(context.WithValue(t.Context(), submitterKey{}, member), "POST", procedure, nil))
			return w.Code
		}
		var calls sync.WaitGroup
		for range maxMemberCalls {
			calls.Go(func() { call("staller", apiv1.JobServiceSubmitProcedure) })
		}
		if synctest.Wait(); len(served) != maxMemberSubmits {
			t.Errorf("%d submissions are read at once", len(served))
		}
		if code := call("staller", apiv1.JobServiceJobsProcedure); code != http.StatusTooManyRequests {
			t.Errorf("one call too many gets the status %d", code)
		}
		if code := call("other", apiv1.JobServiceSubmitProcedure); code != http.StatusOK {
			t.Errorf("another member gets the status %d", code)
		}
		close(release)
		if calls.Wait(); len(served) != maxMemberCalls+1 || len(k.callers) > 0 {
			t.Errorf("%d calls were served, and %d members are remembered", len(served), len(k.callers))
		}
	})
}
