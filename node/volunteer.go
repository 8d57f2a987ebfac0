package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/node/worker"
)

const (
	pausedKey = "paused"
	// The machine is in use when other programs take busyCores, and idle again once they have not for idleAfter.
	busyCores = 0.3
	idleAfter = 2 * time.Minute
	// listEvery is how soon newly installed programs are advertised.
	listEvery = 2 * time.Minute
	diskStep  = 64 << 20
	// The machine is overloaded once other programs have left it under half the cores that it lends for this long.
	overloadedAfter = 2 * time.Minute
)

// volunteer decides, from the volunteer's terms and the state of the machine, what the worker offers now.
type volunteer struct {
	name, site string
	db         *store.Store
	// applying keeps an older decision from overtaking a newer one.
	applying sync.Mutex

	mu              sync.Mutex
	offer           *offer
	paused, battery bool
	meter           discovery.UseMeter
	lastUse, listed time.Time
	// crowded is since when other programs have taken the lent cores; zero if they do not.
	crowded time.Time
	// bandwidth is as it was measured.
	bandwidth int64
	notes     []string
}

func (n *Node) openVolunteer(ctx context.Context) error {
	_, err := n.db.Get(pausedKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	n.volunteer = &volunteer{name: n.cfg.Name, site: n.cfg.Site, db: n.db, paused: err == nil}
	if err := n.setLending(ctx, n.cfg.Lending); err != nil {
		return err
	}
	n.volunteer.observe(false)
	return nil
}

func (n *Node) setLending(ctx context.Context, l Lending) error {
	free, err := n.db.Free()
	if err != nil {
		return err
	}
	resolved, err := l.resolve(ctx, n.cfg.Dir, free)
	if err != nil {
		return err
	}
	if speed := n.cfg.Experiment.Speed; speed > 0 {
		resolved.worker.Ad.Speed = speed
	}
	v := n.volunteer
	v.mu.Lock()
	defer v.mu.Unlock()
	v.offer, v.listed = resolved, time.Now()
	return nil
}

// Lend changes what the node lends, and applies that to the tasks that it is running. After an error, nothing has changed.
func (n *Node) Lend(ctx context.Context, l Lending) error {
	if err := n.setLending(ctx, l); err != nil {
		return err
	}
	n.lend()
	return nil
}

// SetNotes replaces what `status` tells the volunteer about settings that are not in force.
func (n *Node) SetNotes(notes ...string) {
	n.volunteer.mu.Lock()
	defer n.volunteer.mu.Unlock()
	n.volunteer.notes = notes
}

// observe looks at the machine. Working says that tasks are running on it.
func (v *volunteer) observe(working bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.battery = discovery.OnBattery()
	if time.Since(v.listed) > listEvery && v.offer.worker.Ad.Lends.Cpus > 0 {
		v.offer.listPrograms()
		v.listed = time.Now()
	}
	used, lent := v.meter.Cores(working), float64(min(int(v.offer.worker.Ad.Lends.Cpus), v.offer.cores))
	if v.offer.WhenIdle && used > busyCores {
		v.lastUse = time.Now()
	}
	if v.offer.Slurm != "" || float64(v.offer.cores)-used >= lent/2 {
		v.crowded = time.Time{}
	} else if v.crowded.IsZero() {
		v.crowded = time.Now()
	}
}

func (v *volunteer) lending() worker.Lending {
	v.mu.Lock()
	defer v.mu.Unlock()
	o, l := v.offer, v.offer.worker
	l.Ad = proto.CloneOf(l.Ad)
	l.Ad.Name, l.Ad.Site, l.Ad.Paused = v.name, v.site, v.paused
	l.Ad.Overloaded = !v.crowded.IsZero() && time.Since(v.crowded) > overloadedAfter
	if l.Ad.Bandwidth = v.bandwidth; o.Bandwidth > 0 {
		l.Ad.Bandwidth = min(v.bandwidth, int64(o.Bandwidth))
	}
	discovery.SetClock(l.Ad.Policy, time.Now())
	free, _ := v.db.Free() // A disk that cannot be measured counts as full.
	// In coarse steps, so that the ad seldom changes.
	if spare := max(free-store.LendingReserve, 0) / diskStep * diskStep; spare < l.Ad.Lends.Disk {
		l.Ad.FreeDisk = &spare
	}
	switch {
	case free < store.LendingReserve:
		l.Ad.Closed, l.Ad.Failed = "its disk is nearly full", true
	case !o.hours.holds(time.Now()):
		l.Ad.Closed = "it is outside the hours that it lends"
	case v.battery && !o.OnBattery && !o.AlwaysLend:
		l.Ad.Closed = "it is on battery"
	case o.WhenIdle && !v.lastUse.IsZero() && time.Since(v.lastUse) < idleAfter:
		l.Ad.Closed = "its machine is in use"
	}
	return l
}

// lend brings the worker and the node's card up to date.
func (n *Node) lend() {
	v := n.volunteer
	v.applying.Lock()
	defer v.applying.Unlock()
	l := v.lending()
	l.Ad.Guest = n.parts.Host.Guest(n.ID())
	v.mu.Lock()
	battery, kin := v.battery, v.offer.kin
	v.mu.Unlock()
	n.parts.Accounts.SetKin(kin)
	n.parts.Worker.Appraise(l.Ad, n.parts.Accounts.Favours())
	n.parts.Member.SetFitness(l.Ad.Lends, battery)
	n.standAside(l.Ad)
	n.parts.Worker.Lend(l)
}

// controls is the volunteer as the API reaches it.
type controls struct{ n *Node }

func (c controls) SetPaused(paused bool) error {
	v, op := c.n.volunteer, store.Op{Key: pausedKey}
	v.mu.Lock()
	if v.paused = paused; paused {
		op.Value = []byte{}
	}
	v.mu.Unlock()
	c.n.lend()
	return v.db.Write(op)
}

func (c controls) Notes() []string {
	v := c.n.volunteer
	v.mu.Lock()
	defer v.mu.Unlock()
	return append([]string(nil), v.notes...)
}
