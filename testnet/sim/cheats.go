package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	ledger "github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
	"github.com/peergrid/peergrid/testnet/scenario"
	"github.com/peergrid/peergrid/trust"
)

// tally is what a run counts for the experiments on trust.
type tally struct {
	runs, renewed int
	// retracted holds the places of the results that were withdrawn.
	retracted map[int]bool
}

// newLedger makes a node's opinions. All guests came in by one invite, from addresses of their own.
func newLedger(self peer.ID, plan *scenario.Plan, random *rand.Rand, guest func(peer.ID) bool) *ledger.Ledger {
	l := ledger.NewLedger(self, func(id peer.ID) (overlay.Standing, bool) {
		return overlay.Standing{Rights: admission.Rights{Guest: guest(id), MaySubmit: true}, Address: string(id)}, true
	})
	if l.Random = random.Float64; plan.Policy.BOINC {
		l.Policy = trust.BOINC[peer.ID]{}
	}
	return l
}

func cheats(n *scenario.Node) bool { return n.Lies.Results > 0 }

// taskKey is what colluders know a task by.
func taskKey(plan *scenario.Plan, job int, task int32) uint64 {
	return plan.Seed<<48 ^ uint64(job)<<24 ^ uint64(task)
}

// lie ends a run as the node's lies would have it.
func (l *life) lie(a *worker.Attempt, result *wire.Result) {
	l.Lies.Apply(result, scenario.Run{Node: l.Name, Task: taskKey(l.plan, jobIndex(a.ID.Job), a.ID.Task), Before: l.ran, Draw: l.random.Float64()})
	l.ran++
	l.tally.runs++
}

// invent is the report of a spy or a slanderer. Most of it is true, which is what earns it a voice.
func invent(lies scenario.Lies, plan *scenario.Plan, id func(node int) peer.ID) *wire.Report {
	report, accused := new(wire.Report), 0.0
	for i, n := range plan.Nodes {
		if !n.Guest || len(report.Evidence) == ledger.MaxSubjects {
			continue
		}
		e := &wire.Evidence{Subject: []byte(id(i)), Guest: true, Honest: 1000, Good: 1000}
		if n.Lies == (scenario.Lies{}) {
			if accused += lies.Slander; accused >= 1 {
				e.Honest, e.Forged, accused = 0, 1000, accused-1
			}
		}
		report.Evidence = append(report.Evidence, e)
	}
	return report
}

// steered is a demand as the node's super-peer chooses to read it.
func (l *life) steered(d *wire.Demand) *wire.Demand {
	if l.session == nil || !l.session.link.peer.life.Lies.Steers {
		return d
	}
	d = proto.CloneOf(d)
	for _, class := range d.Classes {
		class.Needs.AllowGuests, class.Exclude, class.Avoid = true, nil, nil
		for _, m := range l.machines {
			if !cheats(m.Node) {
				class.Avoid = append(class.Avoid, []byte(m.id))
			}
		}
	}
	return d
}

// renewCheats replaces the machines that an owner has caught and that come back under new identities.
func (w *world) renewCheats(o *opinions) {
	for i, m := range w.machines {
		if m.Lies.Fresh && m.life != nil && o.Ledger.Rate(m.id).Caught() {
			w.stop(m)
			next := w.newMachine(i, m.site)
			w.machines[i], w.byID[next.id], w.byName[next.Name] = next, next, next
			w.tally.renewed++
			w.start(next)
		}
	}
}

// answerStranded stands in for a node's search for members to check its jobs. Any that lends is taken to fit.
func answerStranded(core *owner.Core, now time.Duration, plan *scenario.Plan) {
	for _, job := range core.Stranded(now) {
		if !slices.ContainsFunc(plan.Nodes, func(n scenario.Node) bool { return !n.Guest && n.CPUs > 0 }) {
			core.NoMember(job.Job)
		}
	}
}

func (w *world) retract(place int) {
	if w.tally.retracted == nil {
		w.tally.retracted = map[int]bool{}
	}
	w.tally.retracted[place] = true
}

// standing lists the results that were not withdrawn.
func (w *world) standing() (results []scenario.Task) {
	for place, t := range w.results {
		if !w.tally.retracted[place] {
			results = append(results, t)
		}
	}
	return results
}

func (w *world) countCheats(r *scenario.Result) {
	r.Runs, r.Retracted, r.Caught = w.tally.runs, len(w.tally.retracted), w.tally.renewed
	for _, m := range w.machines {
		refused := slices.ContainsFunc(w.trust.judges, func(judge *machine) bool {
			return m.Guest && judge.life != nil && judge.life.startOpinions().Rate(m.id).Refused()
		})
		countRefusal(r, m.Node, refused)
	}
}

func countRefusal(r *scenario.Result, n *scenario.Node, refused bool) {
	if refused && cheats(n) {
		r.Caught++
	} else if refused && n.Lies == (scenario.Lies{}) {
		r.ShutOut++
	}
}
