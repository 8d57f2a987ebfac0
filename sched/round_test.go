package sched

import (
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/sched/batch"
)

var core = OneCore

func minMin(workers []*Timeline, classes []Class) []Grant {
	return (&Mapping{Policy: func(*batch.Problem, batch.Budget) batch.Plan { return batch.Plan{} }}).Map(workers, classes, []float64{0})
}

func idle(cores ...int64) (workers []*Timeline) {
	for _, n := range cores {
		workers = append(workers, NewTimeline(Resources{CPUs: n}))
	}
	return workers
}

// textbook is Min-Min as it is taught: of all pairs of an unmapped task and a machine, take the one that ends first.
func textbook(seconds [][]float64) []int {
	ready, machine := make([]float64, len(seconds[0])), slices.Repeat([]int{-1}, len(seconds))
	for range seconds {
		task, on, end := 0, 0, math.Inf(1)
		for t, row := range seconds {
			for m, s := range row {
				if machine[t] < 0 && ready[m]+s < end {
					task, on, end = t, m, ready[m]+s
				}
			}
		}
		machine[task], ready[on] = on, end
	}
	return machine
}

func TestAgreesWithTheTextbook(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		machines := rapid.IntRange(1, 6).Draw(t, "machines")
		var classes []Class
		var seconds [][]float64
		var classOf []int
		for c := range rapid.IntRange(1, 8).Draw(t, "classes") {
			class, row := Class{Count: rapid.IntRange(1, 5).Draw(t, "count"), Need: core}, make([]float64, machines)
			for m := range row {
				row[m] = float64(rapid.IntRange(1, 50).Draw(t, "seconds"))
				class.Options = append(class.Options, Option{Worker: m, Seconds: row[m], Horizon: 1e9})
			}
			for range class.Count {
				seconds, classOf = append(seconds, row), append(classOf, c)
			}
			classes = append(classes, class)
		}
		want, got := map[[2]int]int{}, map[[2]int]int{}
		for task, m := range textbook(seconds) {
			want[[2]int{classOf[task], m}]++
		}
		for _, g := range minMin(idle(slices.Repeat([]int64{1}, machines)...), classes) {
			got[[2]int{g.Class, g.Worker}] = g.Count
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestChoices(t *testing.T) {
	on := func(worker int, seconds float64) Option { return Option{Worker: worker, Seconds: seconds} }
	busy := func(seconds float64) []*Timeline {
		workers := idle(1, 1)
		workers[0].Book(core, seconds)
		return workers
	}
	class := func(count int, options ...Option) Class { return Class{Count: count, Need: core, Options: options} }
	liked := Option{Worker: 0, Seconds: 9, Rank: 1}
	for name, c := range map[string]struct {
		workers []*Timeline
		classes []Class
		want    []Grant
	}{
		"the constrained class goes first":   {idle(1, 1), []Class{class(1, on(0, 1), on(1, 2)), class(1, on(0, 9))}, []Grant{{1, 0, 1}, {0, 1, 1}}},
		"the short task goes first":          {idle(1), []Class{class(1, on(0, 9)), class(1, on(0, 1))}, []Grant{{1, 0, 1}}},
		"unless the long one is starved":     {idle(1), []Class{{Count: 2, Need: core, Options: []Option{on(0, 9)}, Starved: true}, class(1, on(0, 1))}, []Grant{{0, 0, 1}}},
		"a fast worker is waited for":        {busy(1), []Class{class(1, on(0, 1), on(1, 9))}, nil},
		"but not for too long":               {busy(9), []Class{class(1, on(0, 1), on(1, 9))}, []Grant{{0, 1, 1}}},
		"transfer counts":                    {idle(1, 1), []Class{class(1, Option{Seconds: 1, Setup: 5}, on(1, 2))}, []Grant{{0, 1, 1}}},
		"rank comes before speed":            {idle(1, 1), []Class{class(1, liked, on(1, 1))}, []Grant{{0, 0, 1}}},
		"a liked worker is not waited for":   {busy(1), []Class{class(1, liked, on(1, 99))}, []Grant{{0, 1, 1}}},
		"the horizon bounds what is sent on": {idle(2), []Class{class(99, Option{Seconds: 1, Horizon: 2.5})}, []Grant{{0, 0, 6}}},
		"instant tasks are bounded too":      {idle(1), []Class{class(1e9, on(0, 0))}, []Grant{{0, 0, maxGrant}}},
		"no worker qualifies":                {idle(1), []Class{class(1)}, nil},
	} {
		if got := minMin(c.workers, c.classes); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func resources(t *rapid.T, most int64) Resources {
	return Resources{rapid.Int64Range(1, most).Draw(t, "cpus"), rapid.Int64Range(0, most).Draw(t, "memory"), rapid.Int64Range(0, most).Draw(t, "disk"), 0}
}

// With no horizon, all that is granted starts at once.
func TestGrantsFit(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var workers []*Timeline
		var room []Resources
		for w := range rapid.IntRange(1, 5).Draw(t, "workers") {
			room = append(room, resources(t, 16))
			workers = append(workers, NewTimeline(room[w]))
		}
		classes := make([]Class, rapid.IntRange(1, 6).Draw(t, "classes"))
		for c := range classes {
			classes[c] = Class{Count: rapid.IntRange(0, 40).Draw(t, "count"), Need: resources(t, 4), Starved: rapid.Bool().Draw(t, "starved"), Owner: c % 2}
			for w := range workers {
				if rapid.Bool().Draw(t, "qualifies") {
					o := Option{Worker: w, Rank: float64(rapid.IntRange(0, 1).Draw(t, "rank")), Seconds: rapid.Float64Range(0.1, 9).Draw(t, "seconds")}
					classes[c].Options = append(classes[c].Options, o)
				}
			}
		}
		possible := slices.ContainsFunc(classes, func(c Class) bool {
			return c.Count > 0 && slices.ContainsFunc(c.Options, func(o Option) bool { return c.Need.Fits(room[o.Worker]) })
		})
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(Mappings()))).Draw(t, "mapping")
		grants := Mappings()[name].Map(workers, classes, []float64{0, 2})
		if possible != (len(grants) > 0) {
			t.Fatalf("a task fits: %v, and the grants are %v", possible, grants)
		}
		for _, g := range grants {
			class := &classes[g.Class]
			for range g.Count {
				room[g.Worker] = room[g.Worker].Minus(class.Need)
			}
			class.Count -= g.Count
			if class.Count < 0 || !(Resources{}).Fits(room[g.Worker]) || !slices.ContainsFunc(class.Options, func(o Option) bool { return o.Worker == g.Worker }) {
				t.Fatalf("%v is more than was asked for or than fits, or its worker does not qualify", g)
			}
		}
	})
}

func TestTimelineStartsTasksInOrderOnceTheyFit(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		capacity := resources(t, 8)
		line, last := NewTimeline(capacity), 0.0
		var booked []release
		for range rapid.IntRange(1, 30).Draw(t, "tasks") {
			need, seconds := resources(t, 4), float64(rapid.IntRange(1, 9).Draw(t, "seconds"))
			want := math.Inf(1)
			for at := last; need.Fits(capacity) && math.IsInf(want, 1); at++ {
				used := need
				for _, b := range booked {
					if b.at > at {
						used = used.Plus(b.need)
					}
				}
				if used.Fits(capacity) {
					want, last, booked = at, at, append(booked, release{at + seconds, need})
				}
			}
			line.Clone().Book(need, 99)
			if got := line.Start(need); got != want {
				t.Fatalf("starts at %v, want %v", got, want)
			}
			line.Book(need, seconds)
		}
	})
}

func TestOffloading(t *testing.T) {
	capacity := []Resources{{CPUs: 8, Memory: 4}, {CPUs: 1, Memory: 9}}
	workers := []*Timeline{NewTimeline(capacity[0]), NewTimeline(capacity[1])}
	workers[0].Book(capacity[0], 5)
	workers[1].Book(capacity[1], 20)
	class := Class{Count: 100, Need: Resources{CPUs: 1, Memory: 2}, Options: []Option{{Worker: 0, Setup: 1, Seconds: 4}, {Worker: 1, Seconds: 2}}}
	backlog := class.Backlog(workers, capacity)
	if want := (Backlog{Count: 100, Next: 10, Rate: 1}); backlog != want {
		t.Fatalf("got %+v, want %+v", backlog, want)
	}
	for elsewhere, want := range map[float64]int{9.9: 100, 10: 99, 30.5: 79, 109: 0, 1e30: 0} {
		if got := backlog.Offloadable(elsewhere); got != want {
			t.Errorf("with %v s elsewhere, %d go, want %d", elsewhere, got, want)
		}
	}
	if got := (Class{Count: 7, Need: core}).Backlog(nil, nil).Offloadable(1e9); got != 7 {
		t.Errorf("%d of 7 tasks that nobody here can run go", got)
	}
}

func TestPickGrid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	if got := PickGrid([]float64{0, -1, math.NaN()}, random); got != -1 {
		t.Errorf("picked %d of no grid with room", got)
	}
	var picks [3]int
	for range 4000 {
		picks[PickGrid([]float64{1, 0, 3}, random)]++
	}
	if picks[0] < 900 || picks[0] > 1100 || picks[1] != 0 {
		t.Errorf("weights 1, 0 and 3 gave %v", picks)
	}
}

func TestOnlyTasksOfSeveralKindsArePlanned(t *testing.T) {
	for seconds, want := range map[float64]bool{100: false, 70: true} {
		planned := false
		m := &Mapping{Frugal: true, Policy: func(*batch.Problem, batch.Budget) batch.Plan {
			planned = true
			return batch.Plan{}
		}}
		runs := Class{Count: 9, Need: core, Options: []Option{{Worker: 0, Seconds: 50}, {Worker: 1, Seconds: 100}}}
		checks := Class{Count: 2, Need: core, Options: []Option{{Worker: 1, Seconds: seconds}}}
		if m.Map(idle(1, 1), []Class{runs, checks}, []float64{0}); planned != want {
			t.Errorf("beside tasks of %v s, planned is %v", seconds, planned)
		}
	}
}

func TestARoundIsBounded(t *testing.T) {
	workers, class := idle(slices.Repeat([]int64{1}, 2*maxRound/maxGrant)...), Class{Count: 1 << 30, Need: core}
	for w := range workers {
		class.Options = append(class.Options, Option{Worker: w, Seconds: 1e-9, Horizon: 1})
	}
	tasks := 0
	for _, g := range minMin(workers, []Class{class}) {
		tasks += g.Count
	}
	if tasks != maxRound {
		t.Errorf("the round has %d tasks", tasks)
	}
}
