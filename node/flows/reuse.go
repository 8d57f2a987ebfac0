package flows

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
)

const (
	// stepsKey lists the jobs of all stored flows' steps, by the step's identity and then newest first.
	stepsKey = "steps/"
	// listedKey and a step's id lead to its key in that list.
	listedKey = "listed/"
	// maxEarlier is how many of a step's last runs are searched for a result.
	maxEarlier = 16
)

func identityKey(identity []byte) string { return stepsKey + hex.EncodeToString(identity) + "/" }

func (p *plan) listings(submitter []byte, order *wire.Version) (ops []store.Op) {
	for _, st := range p.steps {
		key := fmt.Sprintf("%s%016x%016x/%s", identityKey(st.identity(submitter)), ^order.Incarnation, ^order.Seq, st.id)
		ops = append(ops, store.Op{Key: listedKey + st.id, Value: []byte(key)}, store.Op{Key: key, Value: []byte(st.id)})
	}
	return ops
}

// unlist takes a flow's steps off the list, and has the workers drop their files.
func (s *Service) unlist(flow string) error {
	var ops []store.Op
	err := s.db.Scan(listedKey+flow, func(key string, listing []byte) error {
		ops = append(ops, store.Op{Key: string(listing)}, store.Op{Key: key})
		s.Release(key[len(listedKey):])
		return nil
	})
	if err != nil {
		return err
	}
	return s.db.Write(ops...)
}

// floating reports whether the step's image is named by a tag, which may since have been given to another.
func (st *step) floating() bool { return st.Spec.Image != "" && !strings.Contains(st.Spec.Image, "@") }

// earlier finds results among the earlier runs of a step.
type earlier struct {
	// jobs are the runs, newest first. The first so many have been read into places.
	jobs   []string
	read   int
	places map[shortKey]Ref
}

type shortKey [12]byte

func (r *run) findEarlier(st *step) (*earlier, error) {
	e := &earlier{places: map[shortKey]Ref{}}
	if r.record.Flow.Fresh || st.NoReuse || st.floating() {
		return e, nil
	}
	err := r.db.Scan(identityKey(st.identity(r.record.Submitter)), func(_ string, id []byte) error {
		if len(e.jobs) == maxEarlier {
			return io.EOF
		}
		if string(id) != st.id {
			e.jobs = append(e.jobs, string(id))
		}
		return nil
	})
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return e, err
}

func succeeded(stored *wire.TaskRecord) bool {
	return stored.GetFinal() && stored.Result.Outcome == wire.Outcome_OUTCOME_DONE
}

// reusable leaves out a result that stands on a guest's word alone.
func reusable(stored *wire.TaskRecord) bool {
	return succeeded(stored) && len(stored.Check.GetBackers()) == 0
}

// standsFor reports whether a result made under the limits of a retry will do for a step with those of its file.
// Its key has the file's, whatever it ran under.
func standsFor(retried, wanted job.Limits) bool {
	return max(retried.CPUs, 1) == max(wanted.CPUs, 1) && retried.GPUs == wanted.GPUs && retried.Require == wanted.Require &&
		retried.Safety == wanted.Safety && retried.MinTrust >= wanted.MinTrust
}

// readNext notes the results of one more run. One that is being removed, or cannot be read, only costs a rerun.
func (r *run) readNext(st *step, e *earlier) {
	id, at := e.jobs[e.read], int32(e.read)
	e.read++
	flow, number, _ := owner.SplitStep(id)
	status, err := r.owner.Status(flow)
	if err != nil {
		return
	}
	if changed := status.Flow.Limits[number]; changed != nil {
		var limits job.Limits
		if json.Unmarshal(changed, &limits) != nil || !standsFor(limits, st.Spec.Limits) {
			return
		}
	}
	_ = r.owner.Results(id, func(stored *wire.TaskRecord) error {
		result := stored.Result
		if reusable(stored) && len(result.Key) >= len(shortKey{}) {
			if _, newer := e.places[shortKey(result.Key)]; !newer {
				e.places[shortKey(result.Key)] = Ref{at, result.Attempt.Task}
			}
		}
		return nil
	})
}

// reuse makes an earlier flow's result with the given key this flow's own, or returns nil.
func (r *run) reuse(st *step, position int32, key []byte) *wire.TaskRecord {
	e := st.earlier
	place, found := e.places[shortKey(key)]
	for ; !found && e.read < len(e.jobs); place, found = e.places[shortKey(key)] {
		r.readNext(st, e)
	}
	if !found {
		return nil
	}
	from := e.jobs[place.Step]
	stored, _ := r.owner.Result(from, place.Task)
	if !reusable(stored) || !bytes.Equal(stored.Result.Key, key) || r.owner.Pass(from, st.id, stored.Result.Blobs()) != nil {
		return nil
	}
	stored.Reused, _, _ = owner.SplitStep(from)
	stored.Result.Attempt, stored.FailedOn = r.attempt(st, position, stored.Result.Attempt.Number), nil
	if !r.bringHome(st, stored.Result) {
		return nil
	}
	return stored
}

// bringHome fetches the outputs that were left on a worker when they were not final, and reports whether all came.
func (r *run) bringHome(st *step, result *wire.Result) bool {
	held := slices.DeleteFunc(wire.BlobsOf(filesOf(st.spec, st.home, result)), func(b *wire.Blob) bool { return !b.Held() })
	if len(held) == 0 {
		return true
	}
	// Before the node has started, it reaches no worker.
	if !r.started {
		return false
	}
	r.mu.Unlock()
	lost, err := r.owner.Pull(r.wanted, st.id, held)
	r.mu.Lock()
	for _, b := range held {
		b.Holder = nil
	}
	return err == nil && len(lost) == 0
}
