package sched

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
)

func lasting(seconds ...float64) (options []Option) {
	for worker, s := range seconds {
		options = append(options, Option{Worker: worker, Seconds: s})
	}
	return options
}

func TestWhoGoesFirst(t *testing.T) {
	// half is a worker of two cores, one of them busy for 10 s.
	half := func(holds ...Hold) []*Timeline {
		workers := idle(2)
		workers[0].Book(core, 10)
		workers[0].holds = holds
		return workers
	}
	wide := Class{Count: 1, Need: Resources{CPUs: 2}, Options: lasting(5), Starved: true}
	reserved := Hold{Need: Resources{CPUs: 2}, From: 20, Until: 30, Reserved: true}
	for name, c := range map[string]struct {
		workers []*Timeline
		classes []Class
		use     []float64
		want    []Grant
	}{
		"owners share":                   {idle(8), []Class{{Count: 99, Options: lasting(1)}, {Count: 99, Options: lasting(9), Owner: 1}}, []float64{0, 0}, []Grant{{0, 0, 4}, {1, 0, 4}}},
		"past use counts":                {idle(8), []Class{{Count: 99, Options: lasting(1)}, {Count: 99, Options: lasting(9), Owner: 1}}, []float64{4, 0}, []Grant{{1, 0, 6}, {0, 0, 2}}},
		"an unused share goes to others": {idle(8), []Class{{Count: 99, Options: lasting(1)}, {Count: 1, Options: lasting(9), Owner: 1}}, []float64{50, 0}, []Grant{{1, 0, 1}, {0, 0, 7}}},
		"priority is within an owner's share": {idle(4), []Class{
			{Count: 9, Options: lasting(1)}, {Count: 9, Options: lasting(9), Priority: 1}, {Count: 9, Options: lasting(9), Priority: -5, Owner: 1},
		}, []float64{0, 0}, []Grant{{1, 0, 2}, {2, 0, 2}}},
		"a level comes before shares":          {idle(2), []Class{{Count: 9, Options: lasting(1)}, {Count: 9, Options: lasting(9), Owner: 1, Level: 1}}, []float64{0, 50}, []Grant{{1, 0, 2}}},
		"a worker starts with what it likes":   {idle(2), []Class{{Count: 9, Options: lasting(1)}, {Count: 1, Options: []Option{{Seconds: 9, Liking: 1}}}}, []float64{0}, []Grant{{1, 0, 1}, {0, 0, 1}}},
		"the critical path goes first":         {idle(1), []Class{{Count: 1, Options: lasting(1)}, {Count: 1, Options: lasting(9), Urgency: 1}}, []float64{0}, []Grant{{1, 0, 1}}},
		"a wide task keeps its place":          {half(), []Class{wide, {Count: 9, Options: lasting(11)}}, []float64{0}, nil},
		"also against a guess":                 {half(), []Class{wide, {Count: 9, Options: lasting(1), Guessed: true}}, []float64{0}, nil},
		"the gap before it is filled":          {half(), []Class{wide, {Count: 9, Options: lasting(10)}}, []float64{0}, []Grant{{1, 0, 1}}},
		"firm work keeps out of a reservation": {half(reserved), []Class{{Count: 1, Options: lasting(21), Firm: true}}, []float64{0}, nil},
		"unless it ends before":                {half(reserved), []Class{{Count: 1, Options: lasting(20), Firm: true}}, []float64{0}, []Grant{{0, 0, 1}}},
		"best effort does not":                 {half(reserved), []Class{{Count: 1, Options: lasting(21)}}, []float64{0}, []Grant{{0, 0, 1}}},
		"a copy goes only where it is in time": {idle(1, 1), []Class{{Count: 2, Options: lasting(9, 4), Within: 5}}, []float64{0}, []Grant{{0, 1, 1}}},
		"a worker that may leave is second choice": {idle(1, 1), []Class{{Count: 1, Options: []Option{
			{Worker: 0, Seconds: 3500, Risk: 3500 * Risk(0, 3500)}, {Worker: 1, Seconds: 3600, Risk: 3600 * Risk(86400, 3600)},
		}}}, []float64{0}, []Grant{{0, 1, 1}}},
		// Min-Min gives the fast worker to the short task, and ends at 11.
		"the plan beats Min-Min": {idle(1, 1), []Class{{Count: 1, Options: lasting(1, 3)}, {Count: 1, Options: lasting(10, 30)}}, []float64{0}, []Grant{{0, 1, 1}, {1, 0, 1}}},
	} {
		for i := range c.classes {
			c.classes[i].Need.CPUs = max(1, c.classes[i].Need.CPUs)
		}
		if got := Default().Map(c.workers, c.classes, c.use); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestACalendarAdmitsWhatFitsAtEveryMoment(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		capacity := resources(t, 8)
		var calendar Calendar
		var held [40]Resources
		for range 20 {
			from, length, need := rapid.IntRange(0, 29).Draw(t, "from"), rapid.IntRange(1, 10).Draw(t, "length"), resources(t, 4)
			span, next := held[from:from+length], Hold{Need: need, From: float64(from), Until: float64(from + length)}
			want := !slices.ContainsFunc(span, func(r Resources) bool { return !r.Plus(need).Fits(capacity) })
			if calendar.Admits(next, capacity) != want {
				t.Fatalf("%v beside %v: want %v", next, calendar, want)
			}
			if want {
				calendar = append(calendar, next)
				for i := range span {
					span[i] = span[i].Plus(need)
				}
			}
		}
	})
}

func TestAWideTaskStartsAmongEndlessSmallOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ends := []float64{1, 2, 3, 4}
	for now := 0.0; now < 100; now = slices.Min(ends) {
		ends = slices.DeleteFunc(ends, func(end float64) bool { return end <= now })
		workers, small := idle(4), 1+4*random.Float64()
		for _, end := range ends {
			workers[0].Book(core, end-now)
		}
		classes := []Class{{Count: 1, Need: Resources{CPUs: 4}, Options: lasting(50), Starved: true}, {Count: 99, Need: core, Options: lasting(small)}}
		for _, g := range Default().Map(workers, classes, []float64{0}) {
			if g.Class == 0 {
				if now != 4 {
					t.Errorf("it started at %v, and the worker was clear at 4", now)
				}
				return
			}
			ends = append(ends, slices.Repeat([]float64{now + small}, g.Count)...)
		}
	}
	t.Error("it never started")
}
