package sim

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// machine is a node's hardware, identity and disk: all that outlasts a crash.
type machine struct {
	// coreSeconds is what its tasks have run for.
	coreSeconds float64
	// ran counts the tasks that it has finished under its present identity.
	ran int
	*scenario.Node
	index, site int
	id          peer.ID
	key         wire.Key
	contact     *wire.Contact

	// life is nil while no node runs. Off says that the machine itself does not answer then.
	life *life
	off  bool
	// orphans are the far ends of the links that it had when it crashed.
	orphans []*end
	// side is the same for machines that no partition separates.
	side  uint64
	delay time.Duration
	// grid is the one that it was last in.
	grid   string
	record record

	incarnation uint64
	known       []*wire.Contact
	book        *wire.Book
	jobs        jobStore
	kept        map[keptKey]*wire.KeptResult
	// unsubmitted are the jobs that came while the node was down.
	unsubmitted []int
}

// memoryPerCore is for a machine whose memory the scenario leaves open.
const memoryPerCore = 2 * job.GiB

func (w *world) newMachine(index, site int) *machine {
	m := &machine{Node: &w.plan.Nodes[index], index: index, site: site, id: newID(w.random), off: true}
	m.key, m.contact = wire.SimulatedKey(m.id), &wire.Contact{Id: []byte(m.id), Addrs: [][]byte{make([]byte, 8)}, Reach: wire.Reach_REACH_OPEN}
	m.contact.Relays = []*wire.Contact{proto.CloneOf(m.contact)}
	return m
}

// newID is as long as a real one, so that messages are too.
func newID(random *rand.Rand) peer.ID {
	id := []byte{0, 36, 8, 1, 18, 32}
	for range 4 {
		id = binary.BigEndian.AppendUint64(id, random.Uint64())
	}
	return peer.ID(id)
}

func (m *machine) lends() *wire.Resources {
	return &wire.Resources{Cpus: int32(m.CPUs), Memory: int64(cmp.Or(m.Memory, job.Size(m.CPUs)*memoryPerCore)), Disk: int64(20 * job.GiB)}
}

// life is one run of a node, from its start until it stops or crashes.
type life struct {
	*world
	*machine
	born     time.Duration
	versions *wire.Versions

	dead bool
	// pauses counts the faults that hold it frozen, and missed is what happened meanwhile.
	pauses int
	missed []func()

	ends []*end
	// talked says when each connection was last used.
	talked map[*life]time.Duration

	seat
	term     *term
	worker   lender
	owner    *submitter
	opinions *opinions
}

func (l *life) after(d time.Duration, do func()) { l.schedule(l.now+d, l, do) }

func (w *world) start(m *machine) {
	if m.life != nil {
		return
	}
	m.incarnation++
	l := &life{world: w, machine: m, born: w.now, talked: map[*life]time.Duration{}}
	l.versions, m.life = &wire.Versions{Incarnation: uint64(epoch.UnixNano()) + m.incarnation}, l
	w.up.add(w.now, 1)
	// QUIC answers the next heartbeat of a forgotten connection with a reset.
	for _, e := range m.orphans {
		if !e.closed && l.reaches(e.life) {
			e.life.after(w.jitter(overlay.Beat), func() { e.fail(false) })
		}
	}
	m.orphans = nil
	l.startWorker()
	if len(m.jobs.open) > 0 {
		l.startOwner()
	}
	if m.book != nil || m.Lies.Invents() {
		l.startOpinions()
	}
	l.join()
	if len(m.unsubmitted) > 0 {
		l.after(0, l.submitHeld)
	}
}

// kill ends a node at once. Its peers hear only silence.
func (w *world) kill(m *machine) {
	l := m.life
	if l == nil {
		return
	}
	l.countRuns()
	l.dead, m.life, m.off = true, nil, true
	w.up.add(w.now, -1)
	if l.term != nil {
		w.leading.add(w.now, -1)
	}
	l.stopRoute()
	m.orphans = nil
	for _, e := range slices.Clone(l.ends) {
		m.orphans = append(m.orphans, e.peer)
		e.drop()
	}
	// Others may remember the life for long.
	l.missed, l.talked, l.owner, l.opinions, l.worker = nil, nil, nil, nil, lender{}
}

// stop ends a node as `down` does. Its machine stays up, and refuses calls.
func (w *world) stop(m *machine) {
	l := m.life
	if l == nil {
		return
	}
	if l.pauses == 0 {
		l.leave()
		l.closeWorker()
		for _, e := range slices.Clone(l.ends) {
			e.close()
		}
	}
	w.kill(m)
	m.off = false
}

func (l *life) pause(by int) {
	if l == nil || l.dead {
		return
	}
	if l.pauses += by; l.pauses == 0 {
		// Silence is counted in the node's own beats, so it starts afresh.
		for _, e := range l.ends {
			e.doubt = nil
		}
		missed := l.missed
		l.missed = nil
		for _, do := range missed {
			do()
		}
	}
	l.recheck()
}

// apply plays a fault or a step of churn, and sets the event that undoes it.
func (w *world) apply(e scenario.Event) {
	cut := w.random.Uint64()
	for _, index := range e.Nodes {
		m := w.machines[index]
		if e.Super && m.life != nil && m.life.session != nil {
			m = m.life.session.link.peer.life.machine
		}
		l, undo := m.life, func() { w.start(m) }
		switch e.Action {
		case scenario.Kill:
			w.kill(m)
		case scenario.Stop:
			w.stop(m)
		case scenario.Start:
			w.start(m)
		case scenario.Restart:
			w.kill(m)
			w.start(m)
		case scenario.Pause:
			l.pause(1)
			undo = func() { l.pause(-1) }
		case scenario.Partition:
			undo = func() {
				m.side ^= cut
				w.schedule(w.now, nil, func() { // Once all the nodes have moved.
					if m.life != nil {
						m.life.recheck()
					}
				})
			}
			undo()
		case scenario.Delay:
			m.delay += e.By
			undo = func() { m.delay -= e.By }
		}
		if e.For > 0 {
			w.schedule(w.now+e.For, nil, undo)
		}
	}
}
