package owner

import (
	"crypto/sha256"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/opinions"
)

// fuzzedOwner drives a core with one job as the service does, for workers and a super-peer that may say anything.
type fuzzedOwner struct {
	*Core
	t      *testing.T
	script *fuzzed.Script
	job    *Job
	now    time.Duration
	asked  *wire.Demand
	// dialled has the links that are wanted, and says which are open.
	dialled    map[peer.ID]bool
	given      map[peer.ID][]*wire.Attempt
	deliveries []*Delivery
	final      map[int32]bool
	over       bool
}

func (o *fuzzedOwner) date() time.Time { return time.Unix(1e9, 0).Add(o.now) }

func (o *fuzzedOwner) carryOut() {
	for again := true; again; {
		e := o.Effects(o.now)
		for _, id := range e.Unlink {
			delete(o.dialled, id)
		}
		for _, id := range e.Link {
			o.dialled[id] = false
		}
		for id, msg := range e.Send {
			wire.Marshal(msg)
			for _, as := range msg.Assignments {
				for _, task := range as.Tasks {
					o.given[id] = append(o.given[id], &wire.Attempt{Job: as.Job, Round: as.Round, Task: task.Position, Number: task.Attempt})
				}
			}
		}
		if o.deliveries = append(o.deliveries, e.Fetch...); e.Demand != nil {
			o.asked = e.Demand
		}
		commit := o.Commit()
		if again = commit != nil; again {
			o.check(commit)
			o.Committed(commit)
		}
	}
	for _, class := range o.asked.GetClasses() {
		if class.Count <= 0 || class.Count > int64(o.job.Record.Tasks) || !(class.Seconds >= 0) || math.IsInf(class.Seconds, 0) {
			o.t.Fatalf("the demand has %v", class)
		}
	}
}

// maxRecord is far past what these workers' results need.
const maxRecord = 20 << 10

func (o *fuzzedOwner) check(commit *Commit) {
	for _, r := range commit.Results {
		id := r.Result.Attempt
		if err := r.Result.Check(); err != nil || id.Task < 0 || id.Task >= o.job.Record.Tasks || o.final[id.Task] && !o.job.Spec.Verifies() || len(r.Node) > 256 {
			o.t.Fatalf("%.500s is stored: %v", r.String(), err)
		}
		o.final[id.Task] = r.Final
	}
	for _, a := range commit.Accounts {
		if r := a.Receipt; min(r.Tasks, r.Nanocredits, r.Breaches) < 0 || !(r.CoreSeconds >= 0 && r.CoreSeconds < 1e15) || proto.Size(a) > maxRecord {
			o.t.Fatalf("%.500s is billed", a.String())
		}
	}
	for _, contact := range commit.Workers {
		if proto.Size(contact) > maxRecord {
			o.t.Fatalf("a contact of %d bytes is stored", proto.Size(contact))
		}
	}
	o.over = o.over || len(commit.Ended) > 0
}

func (o *fuzzedOwner) offer(id peer.ID) {
	if classes := o.asked.GetClasses(); len(classes) > 0 {
		s, class := o.script, fuzzed.Pick(o.script, classes...)
		a := fuzzed.Spoil(s, &wire.Allocation{Id: uint64(o.now), Worker: []byte(id), Owner: []byte(o.self), Count: 2, Resources: class.Needs.Resources})
		offer := &wire.Offer{Class: class.Id, Allocation: &wire.Signed{Payload: wire.Marshal(a)}, Worker: &wire.Contact{Id: []byte(id)}, Name: "w", Speed: 1}
		o.Offers(o.now, []*wire.Offer{fuzzed.Spoil(s, offer)})
	}
}

// speak has a worker open its link, or say how its oldest task is doing.
func (o *fuzzedOwner) speak(id peer.ID) {
	s, msg := o.script, new(wire.FromWorker)
	open, wanted := o.dialled[id]
	switch held := o.given[id]; {
	case !wanted:
		return
	case !open:
		msg.Contact, msg.Holding = &wire.Contact{Id: []byte(id)}, &wire.Holding{Name: "w", Sandbox: "landlock", Queued: held, Tariff: &wire.Tariff{Floor: 1}, Cpus: 2}
	case len(held) == 0:
	case s.N(4) == 3:
		msg.Started = held
	default:
		sum := sha256.Sum256([]byte("out"))
		msg.Results, o.given[id] = []*wire.Result{{
			Attempt: held[0], Outcome: wire.Outcome(1 + fuzzed.Pick(s, 0, 0, 0, 1, 2, 3, 4, 5)), StartedUnixNano: 1, WallNanos: 1e9, CpuNanos: 1e9,
			Stdout: &wire.Blob{Hash: sum[:], Size: 3, Data: fuzzed.Pick(s, []byte("out"), nil)},
		}}, held[1:]
	}
	msg = fuzzed.Spoil(s, msg)
	o.Receive(o.now, o.date(), id, msg)
	if o.dialled[id] = !msg.Leaving && s.N(16) != 15; !o.dialled[id] {
		o.carryOut()
		o.Unlinked(o.now, id, false)
	}
}

func (o *fuzzedOwner) tick(after time.Duration) {
	o.now += after
	o.Tick(o.now)
	o.carryOut()
}

// Whatever is said, a task has one final result, what is stored is sound, and honest workers then finish the job.
func FuzzCore(f *testing.F) {
	fuzzed.Fuzz(f, 24, func(t *testing.T, s *fuzzed.Script) {
		spec := &job.Spec{Command: []string{"x"}, Array: &job.Range{First: 1, Last: 12}, Checkpoint: fuzzed.Pick(s, "", "", "state")}
		spec.Retries, spec.Verify = s.N(2), fuzzed.Pick(s, "", "", "2")
		j, err := NewJob(&wire.JobRecord{Id: "j", Tasks: 12}, spec, nil)
		if err != nil {
			t.Fatal(err)
		}
		self := fuzzed.Keys[0]
		ledger := opinions.NewLedger(self.ID, nil)
		ledger.Random = rand.New(rand.NewPCG(1, 2)).Float64
		o := &fuzzedOwner{
			Core: NewCore(self.ID, ledger, func(peer.ID, string) *wire.Signed { return nil }), t: t, script: s, job: j, now: 1,
			dialled: map[peer.ID]bool{}, given: map[peer.ID][]*wire.Attempt{}, final: map[int32]bool{},
		}
		o.Key = self
		o.SetClock(o.now, o.date())
		o.Add(o.date(), j)
		for o.carryOut(); s.More(); o.carryOut() {
			switch step, id := s.N(8), fuzzed.Keys[1+s.N(3)].ID; {
			case step == 0:
				o.tick(fuzzed.Pick(s, TickEvery, time.Minute))
			case step == 1 && len(o.deliveries) > 0:
				o.Fetched(o.now, o.date(), o.deliveries[0], fuzzed.Pick(s, nil, errors.New("no")))
				o.deliveries = o.deliveries[1:]
			case step <= 2:
				o.offer(id)
			default:
				o.speak(id)
			}
		}
		for _, id := range slices.Sorted(maps.Keys(o.dialled)) {
			o.Unlinked(o.now, id, false)
		}
		// With the script at its end, nothing is spoilt.
		for round := 0; round < 200 && !o.over; round++ {
			for _, id := range []peer.ID{"honest a", "honest b", "honest c", "honest d"} {
				o.offer(id)
				for range 3 {
					o.carryOut()
					o.speak(id)
				}
			}
			o.tick(TickEvery)
		}
		if r := j.Record; !o.over || !r.Cancelled && r.Done+r.Failed != r.Tasks || j.out != 0 || j.running != 0 {
			t.Errorf("the job is left as %.500s, with %d tries out and %d running; the demand is %.500s", r.String(), j.out, j.running, o.asked.String())
		}
	})
}
