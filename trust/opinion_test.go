package trust

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
)

func near(a, b, within float64) bool { return math.Abs(a-b) <= within }

func alike(a, b Opinion, within float64) bool {
	return near(a.Belief, b.Belief, within) && near(a.Disbelief, b.Disbelief, within) &&
		near(a.Uncertainty, b.Uncertainty, within) && near(a.BaseRate, b.BaseRate, within)
}

func TestPublishedVectors(t *testing.T) {
	if os.Getenv("PEERGRID_DATA") == "" {
		t.Skip("PEERGRID_DATA does not name the folder of public data")
	}
	data, err := os.ReadFile(filepath.Join(os.Getenv("PEERGRID_DATA"), "trust", "vectors.json"))
	if err != nil {
		t.Fatal(err)
	}
	var vectors []struct {
		Op       string
		Inputs   [][4]float64
		Expected [4]float64
	}
	if err := json.Unmarshal(data, &vectors); err != nil || len(vectors) == 0 {
		t.Fatal("no vectors:", err)
	}
	opinion := func(v [4]float64) Opinion { return Opinion{v[0], v[1], v[2], v[3]} }
	for _, v := range vectors {
		var in []Opinion
		for _, input := range v.Inputs {
			in = append(in, opinion(input))
		}
		got := in[len(in)-1]
		switch {
		case v.Op == "cumulative":
			got = Cumulative(in...)
		case strings.HasPrefix(v.Op, "averaging"):
			got = Average(in...)
		case strings.Contains(v.Op, "discount"):
			for _, adviser := range in[:len(in)-1] {
				got = got.Discount(adviser.Expected())
			}
		default:
			t.Fatalf("no operator for %q", v.Op)
		}
		// They are given to three decimals.
		if !alike(got, opinion(v.Expected), 0.0005+1e-9) {
			t.Errorf("%s of %v is %v, want %v", v.Op, v.Inputs, got, v.Expected)
		}
	}
	t.Logf("%d vectors", len(vectors))
}

func evidence(t *rapid.T) Evidence {
	return Evidence{float64(rapid.IntRange(0, 1e5).Draw(t, "good")) / 10, float64(rapid.IntRange(0, 1e5).Draw(t, "bad")) / 10}
}

func TestOpinionLaws(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		rate := rapid.Float64Range(0, 1).Draw(t, "rate")
		e, f := evidence(t), evidence(t)
		a, b, c, vacuous := e.Opinion(rate), f.Opinion(rate), evidence(t).Opinion(rate), Opinion{0, 0, 1, rate}
		p, q := rapid.Float64Range(0, 1).Draw(t, "p"), rapid.Float64Range(0, 1).Draw(t, "q")
		k, certain := a.Uncertainty+b.Uncertainty-a.Uncertainty*b.Uncertainty, Opinion{p, 1 - p, 0, rate}
		for law, sides := range map[string][2]Opinion{
			"evidence comes back":            {a.Evidence().Opinion(rate), a},
			"cumulation adds evidence":       {Cumulative(a, b), e.Plus(f).Opinion(rate)},
			"cumulation commutes":            {Cumulative(a, b), Cumulative(b, a)},
			"cumulation associates":          {Cumulative(Cumulative(a, b), c), Cumulative(a, Cumulative(b, c))},
			"cumulation folds":               {Cumulative(a, b, c), Cumulative(Cumulative(a, b), c)},
			"ignorance adds nothing":         {Cumulative(a, vacuous), a},
			"averaging is idempotent":        {Average(a, a, a), a},
			"averaging commutes":             {Average(a, b, c), Average(c, a, b)},
			"averaging takes the mean":       {Average(a, b), e.Plus(f).Times(0.5).Opinion(rate)},
			"certainty outweighs evidence":   {Cumulative(a, certain), Average(certain, b)},
			"discounts compose":              {a.Discount(p).Discount(q), a.Discount(p * q)},
			"full trust discounts nothing":   {a.Discount(1), a},
			"no trust leaves ignorance":      {a.Discount(0), vacuous},
			"ageing composes":                {e.Aged(p).Aged(q).Opinion(rate), e.Aged(p + q).Opinion(rate)},
			"ageing distributes over fusion": {e.Plus(f).Aged(p).Opinion(rate), Cumulative(e.Aged(p).Opinion(rate), f.Aged(p).Opinion(rate))},
			"cumulation has its closed form": {Cumulative(a, b), {
				(a.Belief*b.Uncertainty + b.Belief*a.Uncertainty) / k, (a.Disbelief*b.Uncertainty + b.Disbelief*a.Uncertainty) / k, a.Uncertainty * b.Uncertainty / k, rate,
			}},
		} {
			if o := sides[0]; !alike(o, sides[1], 1e-9) || !near(o.Belief+o.Disbelief+o.Uncertainty, 1, 1e-9) {
				t.Fatalf("%s: %+v and %+v", law, o, sides[1])
			}
		}
		if !near(e.Opinion(0.5).Expected(), (e.Good+1)/(e.Good+e.Bad+2), 1e-9) {
			t.Fatalf("%+v does not follow the rule of succession", e)
		}
		if least := a.Uncertainty - 1e-9; a.Discount(p).Uncertainty < least || e.Aged(p).Opinion(rate).Uncertainty < least || Cumulative(a, b).Uncertainty > least+2e-9 {
			t.Fatalf("the uncertainty of %+v moved the wrong way", a)
		}
	})
}
