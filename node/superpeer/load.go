package superpeer

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// maxBooked bounds the tasks that a worker's load is taken to show.
const maxBooked = 4 * wire.MaxCPUs

func sane(n, limit float64) float64 {
	if !(n > 0) { // Also NaN.
		return 0
	}
	return min(n, limit)
}

const maxSeconds = 365 * 24 * 3600

func cores(bookings []*wire.Booking) (n int32) {
	for _, b := range bookings {
		n = min(n+b.Count*b.Resources.Cpus, 1<<30)
	}
	return n
}

func (m *member) setLoad(load *wire.Load) {
	booked := int32(0)
	bad := func(b *wire.Booking) bool {
		b.Count, b.Seconds = min(b.Count, maxBooked-booked), sane(b.Seconds, maxSeconds)
		booked += max(0, b.Count)
		return b.Count <= 0 || !b.Resources.Valid()
	}
	m.load = &wire.Load{Running: slices.DeleteFunc(load.Running, bad), Queued: slices.DeleteFunc(load.Queued, bad)}
	m.load.Reserved = slices.DeleteFunc(load.Reserved[:min(len(load.Reserved), wire.MaxReservations)], func(w *wire.Window) bool {
		r := w.Resources.Amount()
		return min(r.CPUs, r.Memory, r.Disk, r.GPUs) < 0
	})
	if m.loadAt = nil; len(load.Use) > 0 {
		m.use, m.useAt = load.Use[:min(len(load.Use), wire.MaxUses)], nil
	}
	m.timeline = nil
}

// booked counts the cores of all that the worker has or will soon get.
func (m *member) booked() int32 { return cores(m.bookings()) }

// bookings lists all that the worker has or will soon get, in order.
func (m *member) bookings() []*wire.Booking {
	all := slices.Concat(m.load.GetRunning(), m.load.GetQueued())
	for _, p := range m.pending {
		if !p.doubted {
			all = append(all, p.booking)
		}
	}
	return all
}

// stamp dates what members have said since the last time.
func (c *Core) stamp(now time.Duration) {
	for _, m := range c.unstamped {
		m.loadAt, m.useAt = cmp.Or(m.loadAt, &now), cmp.Or(m.useAt, &now)
	}
	c.unstamped = c.unstamped[:0]
	c.countWaste(now)
}

// predict lays out the worker's bookings, or only those that cannot be evicted, and its reservations.
func (m *member) predict(now time.Duration, capacity sched.Resources, onlyFirm bool) *sched.Timeline {
	line := sched.NewTimeline(capacity)
	for i, b := range m.bookings() {
		seconds := b.Seconds
		if i < len(m.load.GetRunning()) {
			seconds = max(seconds-(now-*m.loadAt).Seconds(), seconds/20)
		}
		for range b.Count {
			if b.Firm || !onlyFirm {
				line.Book(b.Resources.Amount(), max(seconds, taskOverhead))
			}
		}
	}
	for _, w := range m.load.GetReserved() {
		age := (now - *m.loadAt).Seconds()
		line.Hold(sched.Hold{Need: w.Resources.Amount(), From: sane(w.From-age, maxSeconds), Until: sane(w.Until-age, maxSeconds), Reserved: true})
	}
	return line
}

// uses is what each of the owners has had of the workers lately, plus what it has now, against the share that their favour gives it.
func (b *roster) uses(now time.Duration, owners map[peer.ID]int) (use, favours []float64) {
	use, favours = make([]float64, len(owners)), make([]float64, len(owners))
	cores := 0.0
	for i := 0; i < len(b.workers) && len(owners) > 1; i++ {
		m, capacity := b.workers[i], b.capacity[i]
		cores += float64(capacity.CPUs)
		for _, u := range m.use {
			if at, ok := owners[peer.ID(u.Owner)]; ok {
				favours[at] += sane(u.Favour, 1) * float64(capacity.CPUs)
				use[at] += sane(u.Cores, float64(capacity.CPUs)) * math.Exp(-float64(now-*m.useAt)/float64(sched.UseMemory))
			}
		}
		for _, booking := range m.bookings() {
			if at, ok := owners[peer.ID(booking.Owner)]; ok {
				use[at] += float64(booking.Count) * sched.Resources(booking.Resources.Amount()).Weight(capacity, booking.Seconds)
			}
		}
	}
	for at := range use {
		favours[at] = min(1, favours[at]/max(1, cores))
		use[at] /= 1 + favours[at]
	}
	return use, favours
}

// controlledShare is how much of a grid's cores may be firm before controlled work has to wait.
const controlledShare = 0.75

// admissible is how many more cores controlled work may have. It is never 0 on a grid with no firm work, however wide the task.
func (b *roster) admissible(width int64) int64 {
	var all, firm float64
	for i, m := range b.workers {
		var held float64
		for _, booking := range m.bookings() {
			if booking.Firm {
				held += float64(booking.Count * booking.Resources.Cpus)
			}
		}
		cores := float64(b.capacity[i].CPUs)
		all, firm = all+cores, firm+min(held, cores)
	}
	if firm == 0 {
		return max(width, int64(math.Ceil(controlledShare*all)))
	}
	return int64(max(0, math.Ceil(controlledShare*all)-firm))
}
