package report

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/peergrid/peergrid/testnet/scenario"
)

// Series is the runs that differ only in their seed.
type Series struct {
	// Name is the policy's, with the scenario and the player if those differ between series.
	Name string
	Runs []scenario.Result
}

// Group sorts results into series, in the order in which they first appear.
func Group(results []scenario.Result) (all []Series) {
	differ := func(field func(scenario.Result) string) bool {
		return slices.ContainsFunc(results, func(r scenario.Result) bool { return field(r) != field(results[0]) })
	}
	scenarios, players := differ(func(r scenario.Result) string { return r.Scenario }), differ(func(r scenario.Result) string { return r.Player })
	for _, r := range results {
		name := r.Policy
		if scenarios {
			name = r.Scenario + ": " + name
		}
		if players {
			name += " (" + r.Player + ")"
		}
		i := slices.IndexFunc(all, func(s Series) bool { return s.Name == name })
		if i < 0 {
			i, all = len(all), append(all, Series{Name: name})
		}
		all[i].Runs = append(all[i].Runs, r)
	}
	return all
}

// Metric estimates one of scenario.Result's metrics.
func (s Series) Metric(name string) Estimate {
	return s.estimate(func(r scenario.Result) (float64, bool) { return r.Measured(name) })
}

func (s Series) estimate(value func(scenario.Result) (float64, bool)) Estimate {
	var values []float64
	for _, r := range s.Runs {
		if v, ok := value(r); ok {
			values = append(values, v)
		}
	}
	return estimate(values)
}

// Estimate is the mean of N values. Mean ± Margin is its 95% confidence interval, which needs two values.
type Estimate struct {
	Mean, Margin float64
	N            int
}

// student has the 97.5th percentile of Student's t distribution, for 1 degree of freedom and up.
var student = []float64{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228}

func estimate(values []float64) Estimate {
	e, n := Estimate{N: len(values)}, float64(len(values))
	if e.N == 0 {
		return e
	}
	if slices.Min(values) == slices.Max(values) {
		e.Mean = values[0]
		return e
	}
	var squares float64
	for _, v := range values {
		e.Mean += v / n
	}
	for _, v := range values {
		squares += (v - e.Mean) * (v - e.Mean)
	}
	// Past the table, the first terms of the series about the normal distribution are good to three digits.
	free := n - 1
	t := 1.96 + 2.3723/free + 2.8226/(free*free)
	if e.N-2 < len(student) {
		t = student[e.N-2]
	}
	e.Margin = t * math.Sqrt(squares/free/n)
	return e
}

// String gives "12.3 ± 0.4", the mean alone if the values agree, or "-" if there are none.
func (e Estimate) String() string {
	switch {
	case e.N == 0:
		return "-"
	case e.Margin == 0:
		return number(e.Mean)
	}
	// The margin is rounded up, to no more decimals than the mean has.
	scale := math.Pow(10, max(0, 2-math.Floor(math.Log10(max(math.Abs(e.Mean), e.Margin)))))
	return number(e.Mean) + " ± " + number(math.Ceil(e.Margin*scale-1e-9)/scale)
}

// number keeps three digits, or all those before the point.
func number(v float64) string {
	if math.Abs(v) >= 100 {
		return humanize.Commaf(math.Round(v))
	}
	if text := strconv.FormatFloat(v, 'g', 3, 64); !strings.Contains(text, "e") {
		return text
	}
	return "0"
}
