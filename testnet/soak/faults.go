//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/peergrid/peergrid/overlay"
)

const (
	kill, freeze, cut, split, fill, clock = "kill", "freeze", "cut off", "cut off with its site", "full disk", "clock"

	// A fault starts about every faultEvery, and lasts up to longestFault. So two or three are often in force.
	faultEvery, longestFault = 10 * time.Second, 40 * time.Second
)

// A fault is done to a node for a while.
type fault struct {
	kind       string
	seat       int
	at, length time.Duration
	// skew is how far the clock jumps, to jump back at the end. left is the room that a full disk has.
	skew time.Duration
	left int64
}

func (f fault) String() string {
	text := fmt.Sprintf("%s: %s for %s", seats[f.seat].name, f.kind, f.length)
	switch f.kind {
	case clock:
		return fmt.Sprintf("%s, by %s", text, f.skew)
	case fill:
		return fmt.Sprintf("%s, with %d MiB left", text, f.left>>20)
	}
	return text
}

// struck gives the seats that the fault is done to.
func (f fault) struck() (all []int) {
	for i, s := range seats {
		if i == f.seat || f.kind == split && s.site == seats[f.seat].site {
			all = append(all, i)
		}
	}
	return all
}

// deal plans the faults from a deck that holds each kind for each node, shuffled anew when it runs out. No node has two at once.
func deal(seed uint64, length time.Duration) (plan []fault) {
	random := rand.New(rand.NewPCG(seed, 0))
	var deck []fault
	free := make([]time.Duration, len(seats))
	for at := faultEvery; at < length; at += faultEvery {
		if len(deck) == 0 {
			for i, s := range seats {
				for _, kind := range []string{kill, kill, freeze, cut, split, fill, clock} {
					if (kind != kill || s.mortal) && (kind != split || s.role == super) {
						deck = append(deck, fault{kind: kind, seat: i})
					}
				}
			}
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		next := slices.IndexFunc(deck, func(f fault) bool { return !slices.ContainsFunc(f.struck(), func(i int) bool { return free[i] > at }) })
		if next < 0 {
			continue
		}
		f := deck[next]
		deck = slices.Delete(deck, next, next+1)
		f.at, f.length = at, min(time.Duration(1+random.Int64N(int64(longestFault/time.Second)))*time.Second, length-at)
		f.skew = []time.Duration{90 * time.Second, 3 * time.Hour, 400 * 24 * time.Hour}[random.IntN(3)] * time.Duration(1-2*random.IntN(2))
		// These lie below each of the store's reserves.
		f.left = []int64{0, 0, 48 << 20, 100 << 20}[random.IntN(4)]
		for _, i := range f.struck() {
			free[i] = at + f.length + faultEvery/2
		}
		plan = append(plan, f)
	}
	return plan
}

// strike deals the faults, each at its time, and returns once all are undone.
func (s *soak) strike(ctx context.Context, plan []fault) {
	var faults sync.WaitGroup
	defer faults.Wait()
	for _, f := range plan {
		if !overlay.Sleep(ctx, f.at-time.Since(s.began)) {
			return
		}
		faults.Go(func() {
			s.say("%s", f)
			s.tally.count(f.kind)
			undo, err := s.apply(f)
			overlay.Sleep(ctx, f.length)
			if err = errors.Join(err, undo(), s.machines[f.seat].start(ctx)); err != nil && ctx.Err() == nil {
				s.fail(stopped, "%s: %v", f, err)
			}
		})
	}
}

func (s *soak) apply(f fault) (undo func() error, _ error) {
	m := s.machines[f.seat]
	switch f.kind {
	case kill:
		return func() error { return nil }, m.kill()
	case freeze:
		return func() error { return m.signal(syscall.SIGCONT) }, m.signal(syscall.SIGSTOP)
	case fill:
		return func() error { return os.Remove(m.filler()) }, m.fill(f.left)
	case clock:
		return func() error { return m.setClock(0) }, m.setClock(f.skew)
	}
	// They go to a bridge of their own, so that packets are lost with no word to either side.
	move := func(bridge string) (err error) {
		for _, i := range f.struck() {
			err = errors.Join(err, s.core.Sh("ip link set %s master %s", s.machines[i].space.Port, bridge))
		}
		return err
	}
	island := fmt.Sprint("island", f.seat)
	return func() error { return errors.Join(move("lan"), s.core.Sh("ip link delete %s", island)) },
		errors.Join(s.core.Sh("ip link add %s type bridge; ip link set %[1]s up", island), move(island))
}
