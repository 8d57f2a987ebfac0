//go:build linux

package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// steady is a soak of 20 minutes in which nothing went wrong. A gauge is 100 give or take 30, plus its drift.
func steady(drift func(node string, gauge int, at time.Duration) float64) *tally {
	t, random := newTally(), rand.New(rand.NewPCG(1, 2))
	t.job("one", time.Second)
	for _, s := range seats {
		for at := time.Duration(0); at < 22*time.Minute; at += sampleEvery {
			taken := sample{at: at}
			for g := range gauges {
				taken.values[g] = 70 + 60*random.Float64() + drift(s.name, g, at)
			}
			t.sample(s.name, taken)
		}
	}
	return t
}

func TestEachVerdictCanFail(t *testing.T) {
	expect := func(what string, seen *tally, failures int) {
		t.Helper()
		var text strings.Builder
		if passed := seen.report(&text, 20*time.Minute, 21*time.Minute); passed != (failures == 0) || strings.Count(text.String(), "FAILED") != failures {
			t.Errorf("with %s, passed is %t:%s", what, passed, &text)
		}
	}
	none := func(string, int, time.Duration) float64 { return 0 }
	expect("nothing wrong", steady(none), 0)
	expect("caches that fill", steady(func(_ string, _ int, at time.Duration) float64 { return 100 * min(at.Minutes(), 5) }), 0)
	for _, way := range []string{lost, wrong, stopped} {
		seen := steady(none)
		seen.count(way)
		expect(way, seen, 1)
	}
	for leaking, g := range gauges {
		expect("a leak of "+g.name, steady(func(node string, gauge int, at time.Duration) float64 {
			return map[bool]float64{true: 7 * at.Minutes()}[node == "owner-a" && gauge == leaking]
		}), 1)
	}
	idle, silent := steady(none), steady(none)
	idle.times, silent.samples["super-a"] = nil, nil
	expect("no job", idle, 1)
	expect("a node that never answered", silent, len(gauges))
}

func TestAnyChangeToAnOutcomeShows(t *testing.T) {
	dir, want := t.TempDir(), outcome{}
	want.add(stdout, []byte("printed"))
	for _, name := range []string{"changed", "gone", "same"} {
		want.add(name, []byte("a"), []byte("b"))
	}
	for name, content := range map[string]string{"changed": "ba", "new": "", "same": "ab"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got, err := readOutcome(dir, []byte("printed twice"))
	if differences := want.differences(got); err != nil || !slices.Equal(differences, []string{"changed differs", "gone is missing", "new is extra", "stdout differs"}) {
		t.Error(differences, err)
	}
}

func TestEveryRoleGetsEveryFault(t *testing.T) {
	const length = 20 * time.Minute
	for seed := range uint64(20) {
		plan, dealt, free := deal(seed, length), map[[2]string]bool{}, map[int]time.Duration{}
		for _, f := range plan {
			for _, i := range f.struck() {
				if f.at < free[i] || f.at+f.length > length || f.kind == kill && !seats[i].mortal {
					t.Errorf("seed %d has, at %s, %s", seed, f.at, f)
				}
				free[i], dealt[[2]string{f.kind, seats[i].role}] = f.at+f.length, true
			}
		}
		if len(dealt) != 6*3 || !reflect.DeepEqual(plan, deal(seed, length)) {
			t.Errorf("seed %d deals only %v, or not the same twice", seed, dealt)
		}
	}
}

func TestFilesThatOutstayTheirJobsCount(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"jobs/a/file", "work/cache/b/file", "outbox/c/file"} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, noise(rand.New(rand.NewPCG(1, 2)), 1<<20), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if busy, resting := overhead(dir, false), overhead(dir, true); busy>>20 != 1 || resting>>20 != 2 {
		t.Errorf("%d bytes count under load, and %d at rest", busy, resting)
	}
}
