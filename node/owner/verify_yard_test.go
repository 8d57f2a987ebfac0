package owner

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
)

// court runs one job on a core, with workers that each run a task in a round. A worker's name says what it is: a guest's
// starts with "guest" or "liar".
type court struct {
	*testing.T
	*Core
	ledger *opinions.Ledger
	random *rand.Rand
	now    time.Duration
	spec   *job.Spec
	job    *Job
	names  []string
	// run gives a task's stdout. "fail" makes it fail, and "save" leave a checkpoint.
	run func(worker string, task *wire.Task) string
	// careless has the super-peer ignore whom the demand rules out.
	careless bool

	demand  *wire.Demand
	holding map[string][]*wire.Task
	// sent is every task that each worker was given, and stored what is on the disk.
	sent   map[string][]*wire.Task
	stored map[int32]*wire.TaskRecord
	// delivered is every final result that the user could have seen.
	delivered []string
	ended     bool
}

func guestly(name string) bool {
	return strings.HasPrefix(name, "guest") || strings.HasPrefix(name, "liar")
}

func rightly(task *wire.Task) string { return fmt.Sprint("result ", task.Position) }

func newCourt(t *testing.T, seed uint64, tasks int, safety job.Safety, names ...string) *court {
	c := &court{T: t, random: rand.New(rand.NewPCG(seed, 0)), names: names, sent: map[string][]*wire.Task{}, stored: map[int32]*wire.TaskRecord{}}
	c.ledger = opinions.NewLedger("owner", func(id peer.ID) (overlay.Standing, bool) {
		return overlay.Standing{Rights: admission.Rights{Guest: guestly(string(id))}}, true
	})
	c.ledger.Random = c.random.Float64
	c.run = func(worker string, task *wire.Task) string {
		if strings.HasPrefix(worker, "liar") {
			return "forged"
		}
		return rightly(task)
	}
	c.spec = &job.Spec{Command: []string{"x", "{attempt}"}, Array: &job.Range{First: 1, Last: int64(tasks)}}
	c.spec.Safety = safety
	return c
}

// boot starts the owner, with what is on its disk.
func (c *court) boot() {
	err := c.spec.Validate()
	if err == nil {
		c.job, err = NewJob(&wire.JobRecord{Id: "j", Tasks: int32(c.spec.Count())}, c.spec, nil)
	}
	if err != nil {
		c.Fatal(err)
	}
	for _, position := range slices.Sorted(maps.Keys(c.stored)) {
		c.job.Restore(proto.CloneOf(c.stored[position]))
	}
	c.Core, c.holding = NewCore("owner", c.ledger, func(peer.ID, string) *wire.Signed { return nil }), map[string][]*wire.Task{}
	c.Add(time.Time{}, c.job)
}

func (c *court) carryOut() {
	for again := true; again; {
		e := c.Effects(c.now)
		for _, id := range e.Link {
			c.Receive(c.now, time.Unix(1, 0), id, &wire.FromWorker{Holding: &wire.Holding{Name: string(id), Sandbox: "landlock"}})
		}
		for id, msg := range e.Send {
			name := string(id)
			for _, settled := range msg.Settled {
				c.holding[name] = slices.DeleteFunc(c.holding[name], func(t *wire.Task) bool { return t.Position == settled.Task && t.Attempt == settled.Number })
			}
			for _, as := range msg.Assignments {
				c.holding[name], c.sent[name] = append(c.holding[name], as.Tasks...), append(c.sent[name], as.Tasks...)
			}
		}
		c.demand = cmp.Or(e.Demand, c.demand)
		commit := c.Commit()
		if again = commit != nil || len(e.Link) > 0; commit == nil {
			continue
		}
		for _, r := range commit.Results {
			if c.stored[r.Result.Attempt.Task] = proto.CloneOf(r); r.Final {
				c.delivered = append(c.delivered, string(r.Result.Stdout.GetData()))
			}
		}
		c.ended = c.ended || len(commit.Ended) > 0
		c.Committed(commit)
	}
}

func (c *court) round() {
	c.carryOut()
	for _, i := range c.random.Perm(len(c.names)) {
		name := c.names[i]
		for _, class := range c.demand.Classes {
			allowed := !slices.Contains(wire.PeerIDs(class.Exclude), peer.ID(name)) && (class.Needs.AllowGuests || !guestly(name))
			if len(c.holding[name]) == 0 && (allowed || c.careless) {
				a := &wire.Allocation{Id: c.random.Uint64(), Worker: []byte(name), Owner: []byte("owner"), Count: 1}
				c.Offers(c.now, []*wire.Offer{{Class: class.Id, Allocation: wire.SimulatedKey("super").Sign(a), Worker: &wire.Contact{Id: []byte(name)}}})
				c.carryOut()
			}
		}
	}
	c.now += TickEvery
	for _, name := range c.names {
		for _, task := range slices.Clone(c.holding[name]) {
			stdout := []byte(c.run(name, task))
			sum := sha256.Sum256(stdout)
			r := &wire.Result{Attempt: &wire.Attempt{Job: "j", Task: task.Position, Number: task.Attempt}, Stdout: &wire.Blob{Hash: sum[:], Size: int64(len(stdout)), Data: stdout}}
			r.Outcome = cmp.Or(map[string]wire.Outcome{"fail": wire.Outcome_OUTCOME_FAILED, "save": wire.Outcome_OUTCOME_CHECKPOINT}[string(stdout)], wire.Outcome_OUTCOME_DONE)
			c.Receive(c.now, time.Unix(1, 0), peer.ID(name), &wire.FromWorker{Results: []*wire.Result{r}})
			c.carryOut()
		}
	}
	c.Tick(c.now)
	for _, s := range c.Stranded(c.now) {
		if !slices.ContainsFunc(c.names, func(name string) bool { return !guestly(name) }) {
			c.NoMember(s.Job)
		}
	}
	c.carryOut()
}

// play runs up to so many rounds, and reports whether the job has ended.
func (c *court) play(rounds int) bool {
	if c.Core == nil {
		c.boot()
	}
	for ; rounds > 0 && !c.ended; rounds-- {
		c.round()
	}
	return c.ended
}

func (c *court) finish() {
	c.Helper()
	if !c.play(5000) {
		c.Fatalf("the job has not ended: %v, and the demand is %v", c.job.Record, c.demand)
	}
	if j := c.job; j.open != 0 || j.unchecked != 0 || j.out != 0 || len(j.tasks) != 0 {
		c.Errorf("left over: %d checks, %d results, %d tries and %d tasks", j.open, j.unchecked, j.out, len(j.tasks))
	}
}

func (c *court) finishRight() {
	c.Helper()
	c.finish()
	for position := range int32(c.spec.Count()) {
		if r := c.stored[position]; !r.GetFinal() || string(r.Result.Stdout.GetData()) != rightly(&wire.Task{Position: position}) {
			c.Fatalf("task %d ended as %v; notices: %q", position, r, c.job.Record.Notices)
		}
	}
}

func (c *court) told(text string) bool {
	return slices.ContainsFunc(c.job.Record.Notices, func(notice string) bool { return strings.Contains(notice, text) })
}

func (c *court) runs() (n int) {
	for _, tasks := range c.sent {
		n += len(tasks)
	}
	return n
}

// blamesOnly checks who has evidence of forgery against them.
func (c *court) blamesOnly(names ...string) {
	c.Helper()
	for _, name := range c.names {
		if r := c.ledger.Rate(peer.ID(name)); (r.Evidence[0].Bad > 0) != slices.Contains(names, name) {
			c.Errorf("%s is rated %+v; notices: %q", name, r, c.job.Record.Notices)
		}
	}
}
