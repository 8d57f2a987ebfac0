package sched

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/job"
)

var none = math.Inf(1)

func wish(t *testing.T, optimize string, deadline, budget float64) Wish {
	u, err := job.ParseUtility(optimize)
	if err != nil {
		t.Fatal(err)
	}
	return Wish{u, deadline, budget}
}

func TestChoose(t *testing.T) {
	vendors := []Vendor{
		{Ready: []float64{0}, Seconds: 10, Cost: 1, Success: 0.7, Availability: 0.5},
		{Ready: []float64{0}, Seconds: 5, Cost: 2, Success: 1, Availability: 1},
		{Ready: []float64{0, 0}, Seconds: 2, Cost: 5, Success: 0.8, Availability: 0.5},
	}
	for name, c := range map[string]struct {
		wish         Wish
		vendors      []int
		finish, cost float64
		met          bool
	}{
		"time":                      {wish(t, "time", none, none), []int{0, 1, 2}, 30, 165, true},
		"cost":                      {wish(t, "cost", none, none), []int{0}, 390, 39, true},
		"reliability":               {wish(t, "reliability", none, none), []int{1}, 195, 78, true},
		"cost under a deadline":     {wish(t, "cost", 200, none), []int{0, 1}, 130, 65, true},
		"time under a budget":       {wish(t, "time", none, 100), []int{0, 1}, 130, 65, true},
		"time that is good enough":  {wish(t, "time=1:3m..10m, cost=0.5", none, none), []int{0, 1}, 130, 65, true},
		"a deadline that is missed": {wish(t, "cost", 20, none), []int{0, 1, 2}, 30, 165, false},
		"a budget that is missed":   {wish(t, "time", none, 10), []int{0}, 390, 39, false},
	} {
		o := c.wish.Choose(vendors, 39)
		if !slices.Equal(o.Vendors, c.vendors) || math.Abs(o.Finish-c.finish) > 0.01 || o.Cost != c.cost || c.wish.Meets(o) != c.met {
			t.Errorf("%s: got %+v", name, o)
		}
	}
}

func TestAQuoteIsWhatMinMinWouldDo(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var vendors []Vendor
		var all []int
		var ends, seconds []float64
		for i := range rapid.IntRange(1, 4).Draw(t, "vendors") {
			v := Vendor{Seconds: float64(rapid.IntRange(1, 9).Draw(t, "seconds")), Cost: 1}
			for range rapid.IntRange(1, 3).Draw(t, "slots") {
				v.Ready = append(v.Ready, float64(rapid.IntRange(0, 20).Draw(t, "ready")))
				ends, seconds = append(ends, v.Ready[len(v.Ready)-1]+v.Seconds), append(seconds, v.Seconds)
			}
			vendors, all = append(vendors, v), append(all, i)
		}
		tasks, finish := rapid.IntRange(1, 50).Draw(t, "tasks"), 0.0
		for range tasks {
			finish = slices.Min(ends)
			ends[slices.Index(ends, finish)] += seconds[slices.Index(ends, finish)]
		}
		if o := spread(vendors, all, tasks); math.Abs(o.Finish-finish) > 0.01 || o.Cost != float64(tasks) {
			t.Fatalf("got %+v, want %d tasks by %v", o, tasks, finish)
		}
	})
}

func TestAllot(t *testing.T) {
	bid := func(value float64, tasks int, deadline, budget float64, levels ...string) Bid {
		return Bid{wish(t, "", deadline, budget), value, tasks, OneCore, 3600, levels}
	}
	easy, firm := job.BestEffort, job.Controlled
	for name, c := range map[string]struct {
		bids []Bid
		want []Bundle
	}{
		"two that fit beat one that is worth more": {[]Bid{bid(3, 8, 3600, none, easy), bid(2, 8, 7200, none, easy), bid(2, 8, 7200, none, easy)}, []Bundle{{}, {easy, 4}, {easy, 4}}},
		"a lost cause gets nothing":                {[]Bid{bid(9, 9, 3600, none, easy), bid(1, 8, 7200, none, easy)}, []Bundle{{}, {easy, 8}}},
		"the firm cores go to the most valued":     {[]Bid{bid(1, 4, 3600, none, easy, firm), bid(2, 4, 3600, none, easy, firm)}, []Bundle{{easy, 4}, {firm, 4}}},
		"unless its budget is too small":           {[]Bid{bid(1, 4, 3600, none, easy, firm), bid(2, 4, 3600, 5, easy, firm)}, []Bundle{{firm, 4}, {easy, 4}}},
	} {
		if got := Allot(c.bids, Resources{CPUs: 8}, 6, Tariff{Floor: 1}); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestPrices(t *testing.T) {
	busy := Tariff{Floor: 2, Surcharge: 1}
	prices := []float64{
		Tariff{Surcharge: 1}.Price(job.Guaranteed, 0, 1e6), busy.Price("", 86400, 60), busy.Price("", 3600, 60), busy.Price("", 0, 86400),
		busy.Price(job.Controlled, 0, 60), busy.Price(job.Guaranteed, 0, 60), busy.Price(job.Guaranteed, 0, 86400),
	}
	if prices[0] != 0 || math.Abs(prices[1]-2) > 1e-6 || !slices.IsSorted(prices) || len(slices.Compact(slices.Clone(prices))) != len(prices) {
		t.Errorf("free, later, soon, now, controlled, guaranteed and long cost %v", prices)
	}
}

// Half a minute's jobs keep coming, enough for one of two workers, and each goes to the cheaper.
func TestPricesSpreadWorkAndSettle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var pressure [2]Pressure
	floors, served, least, most := [2]float64{1, 1.2}, [2]int{}, [2]float64{9, 9}, [2]float64{}
	for step := range 2000 {
		price := func(w int) float64 {
			return Tariff{floors[w], pressure[w].Surcharge}.Price("", 0, 30) + 1e-9*random.Float64()
		}
		cheaper := 0
		if price(1) < price(0) {
			cheaper = 1
		}
		pressure[cheaper].Observe(1, 30*time.Second)
		pressure[1-cheaper].Observe(0, 30*time.Second)
		for w := range 2 {
			if step > 100 {
				least[w], most[w] = min(least[w], pressure[w].Surcharge), max(most[w], pressure[w].Surcharge)
			}
		}
		served[cheaper]++
	}
	if served[1] < 600 || served[1] > 1000 || most[0]-least[0] > pressureStep || most[1]-least[1] > pressureStep {
		t.Errorf("the workers served %v, at surcharges from %v to %v", served, least, most)
	}
}
