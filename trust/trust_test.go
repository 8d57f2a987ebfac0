package trust

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
)

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-6*max(1, a, b) }

func evidence(t *rapid.T) Evidence {
	return Evidence{rapid.Float64Range(0, 1e4).Draw(t, "good"), rapid.Float64Range(0, 1e4).Draw(t, "bad")}
}

func TestOpinionLaws(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		e, other := evidence(t), evidence(t)
		a, b := e.Opinion(), other.Opinion()
		if !near(a.Expected(), (e.Good+1)/(e.Good+e.Bad+2)) {
			t.Fatalf("%+v is not the rule of succession for %+v", a, e)
		}
		if back := a.Evidence(); !near(back.Good, e.Good) || !near(back.Bad, e.Bad) {
			t.Fatalf("%+v came back as %+v", e, back)
		}
		k := a.Uncertainty + b.Uncertainty - a.Uncertainty*b.Uncertainty
		if fused := e.Plus(other).Opinion(); !near(fused.Belief, (a.Belief*b.Uncertainty+b.Belief*a.Uncertainty)/k) {
			t.Fatalf("%+v is not the cumulative fusion of %+v and %+v", fused, a, b)
		}
		heard := a.Discount(rapid.Float64Range(0, 1).Draw(t, "p"))
		if !near(heard.Belief+heard.Disbelief+heard.Uncertainty, 1) || heard.Uncertainty < a.Uncertainty-1e-9 {
			t.Fatalf("%+v was discounted to %+v", a, heard)
		}
	})
}

func TestOneAdviserHasLimitedSay(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		book := NewBook("me")
		book.Observe("adviser", evidence(t))
		book.Observe("worker", Evidence{Good: 100})
		for range 3 {
			book.Hear("adviser", map[string]Evidence{"worker": {rapid.Float64().Draw(t, "good"), rapid.Float64().Draw(t, "bad")}})
		}
		if r := book.Rate("worker"); !(r.Expected() >= 101.0/120-1e-9 && r.Expected() < 1) || r.Advisers > 1 {
			t.Fatalf("advice weighed more than 18 outcomes: %+v", r)
		}
	})
}

func TestAdviceWeighsAsItsAdviserIsTrusted(t *testing.T) {
	book := NewBook("me")
	book.Observe("friend", Evidence{Good: 50})
	book.Observe("liar", Evidence{Bad: 50})
	last := 1.0
	for _, adviser := range []string{"friend", "stranger", "liar"} {
		book.Hear(adviser, map[string]Evidence{adviser + "'s pick": {Good: 500}})
		got := book.Rate(adviser + "'s pick").Expected()
		if got >= last || got <= BaseRate {
			t.Errorf("the %s's praise gave %v, after %v", adviser, got, last)
		}
		last = got
	}
	if len(book.Own()) != 2 || len(book.Ratings()) != 6 {
		t.Errorf("would report %v, and rates %v", book.Own(), book.Ratings())
	}
}

func TestWhatIsNotHeard(t *testing.T) {
	book := NewBook(0)
	book.Observe(0, Evidence{Bad: 9})
	book.Hear(1, map[int]Evidence{0: {Bad: 9}, 1: {Good: 9}, 2: {Good: math.NaN()}, 3: {Bad: -1}, 4: {Good: math.Inf(1)}})
	for id, want := range []float64{1, BaseRate, BaseRate, BaseRate, BaseRate} {
		if got := book.Rate(id).Expected(); got != want {
			t.Errorf("trust in %d is %v, want %v", id, got, want)
		}
	}
	for id := range maxAdvisers {
		book.Hear(id+1, nil)
	}
	if book.Hear(0, nil) || book.Hear(-1, nil) || !book.Hear(1, nil) {
		t.Error("a full book must hear its advisers and no one else")
	}
}

func TestALongGoodPastIsOutweighed(t *testing.T) {
	book := NewBook("me")
	book.Observe("new", Evidence{Bad: 1})
	book.Observe("old", Evidence{Good: 1e9})
	for range 2 * memory {
		book.Observe("old", Evidence{Bad: 1})
	}
	if book.Rate("new").Distrusted() || !book.Rate("old").Distrusted() {
		t.Errorf("got %+v", book.Ratings())
	}
}
