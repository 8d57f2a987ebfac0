//go:build linux

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// The ways to fail, besides a gauge that does not level off.
const lost, wrong, stopped = "jobs lost, failed or stuck", "wrong outputs", "nodes that stopped by themselves"

// tally is what a soak has seen.
type tally struct {
	mu      sync.Mutex
	counts  map[string]int
	samples map[string][]sample
	times   []time.Duration
	// slowest names the job with the longest of the times.
	slowest string
}

func newTally() *tally { return &tally{counts: map[string]int{}, samples: map[string][]sample{}} }

func (t *tally) count(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what]++
}

func (t *tally) job(name string, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at, _ := slices.BinarySearch(t.times, took)
	if t.times = slices.Insert(t.times, at, took); at == len(t.times)-1 {
		t.slowest = name
	}
}

func (t *tally) sample(node string, s sample) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples[node] = append(t.samples[node], s)
}

// report prints the verdicts on a soak of that length, whose nodes were at rest from the given time on.
func (t *tally) report(w io.Writer, length, rested time.Duration) (passed bool) {
	passed = true
	mark := func(ok bool) string {
		if passed = passed && ok; ok {
			return ""
		}
		return " FAILED"
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	defer table.Flush()
	var faults []string
	for _, kind := range slices.Sorted(maps.Keys(t.counts)) {
		if kind != lost && kind != wrong && kind != stopped {
			faults = append(faults, fmt.Sprint(kind, " ", t.counts[kind]))
		}
	}
	fmt.Fprintf(table, "\nfaults\t%s\njobs checked\t%d%s\n", strings.Join(faults, ", "), len(t.times), mark(len(t.times) > 0))
	if n := len(t.times); n > 0 {
		fmt.Fprintf(table, "their times\tmedian %.1f s, longest %.0f s (%s)\n", t.times[n/2].Seconds(), t.times[n-1].Seconds(), t.slowest)
	}
	for _, kind := range []string{lost, wrong, stopped} {
		fmt.Fprintf(table, "%s\t%d%s\n", kind, t.counts[kind], mark(t.counts[kind] == 0))
	}
	fmt.Fprint(table, "\nearly, late, at rest")
	for _, g := range gauges {
		fmt.Fprint(table, "\t", g.name)
	}
	for _, s := range seats {
		fmt.Fprint(table, "\n", s.name)
		for g := range gauges {
			if trend := trendOf(t.samples[s.name], g, length, rested); s.mortal && g < len(gauges)-1 {
				fmt.Fprint(table, "\t-")
			} else {
				fmt.Fprintf(table, "\t%.0f, %.0f, %.0f%s", trend.early, trend.late, trend.rest, mark(trend.ok))
			}
		}
	}
	fmt.Fprintln(table)
	return passed
}
