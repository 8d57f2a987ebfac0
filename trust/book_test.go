package trust

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
)

func guest(good, bad float64) Record { return Record{true, [Advice]Evidence{Honesty: {good, bad}}} }

func member(good, bad float64) Record {
	return Record{false, [Advice]Evidence{Reliability: {good, bad}}}
}

func TestOneAdviserHasLimitedSay(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		book := NewBook("me")
		book.Rule("adviser", Pinned)
		book.Put("worker", member(100, 0))
		for range 3 {
			book.Hear("adviser", false, map[string]Record{"worker": member(rapid.Float64().Draw(t, "good"), rapid.Float64().Draw(t, "bad"))})
		}
		if r := book.Rate("worker"); !(r.Trust() >= 101.0/120-1e-9 && r.Trust() < 1) || r.Advisers > 1 {
			t.Fatalf("advice weighed more than 18 outcomes: %+v", r)
		}
	})
}

func TestWhatIsNotHeard(t *testing.T) {
	book := NewBook(0)
	book.Observe(0, Reliability, Evidence{Bad: 9})
	book.Hear(1, false, map[int]Record{0: member(0, 9), 1: member(9, 0), 2: member(math.NaN(), 0), 3: member(0, -1), 4: member(math.Inf(1), 0)})
	for id, want := range []float64{1, BaseRate, BaseRate, BaseRate, BaseRate} {
		if got := book.Rate(id).Trust(); got != want {
			t.Errorf("trust in %d is %v, want %v", id, got, want)
		}
	}
	book.Hear(1, false, map[int]Record{2: member(9, 0)})
	if len(book.Own()) > 0 || book.Rate(2).Trust() <= BaseRate {
		t.Errorf("would pass on hearsay, %v, or did not hear it", book.Own())
	}
}

func TestGuestsHaveNoVoiceUntilTheyEarnOneAndThenLittle(t *testing.T) {
	book, report := NewBook("me"), map[string]Record{"victim": guest(0, 1000), "cheat": guest(1000, 0), "member": guest(0, 1000)}
	book.Meet("victim", true)
	book.Meet("cheat", true)
	book.Meet("member", false)
	for i := range 20 {
		report[fmt.Sprint("known", i)] = guest(1000, 0)
	}
	for i := range 1000 {
		book.Put(fmt.Sprint("spy", i), guest(1000, 0)) // Serving well is no help.
		book.Hear(fmt.Sprint("spy", i), true, report)
	}
	if r := book.Rate("victim"); r.Advisers > 0 || len(book.Advisers()) != maxGuestAdvisers {
		t.Errorf("strangers were heard: %+v", r)
	}
	for i := range 20 {
		book.Put(fmt.Sprint("known", i), guest(10, 0))
	}
	if r := book.Rate("victim"); r.Advised[Honesty].Bad == 0 || r.Refused() {
		t.Errorf("guests who have been right so far made %+v of it", r)
	}
	if s := (Adaptive[string]{book}).Scrutiny("cheat"); s.Owed < quota-2 || book.Rate("member").Trust() != BaseRate {
		t.Errorf("their praise gave %+v, and their slander of a member %+v", s, book.Rate("member"))
	}
}

func TestAMembersWordShutsOutAFewAndNotACrowd(t *testing.T) {
	book := NewBook("me")
	book.Hear("friend", false, map[string]Record{"cheat": guest(0, lie)})
	if !book.Rate("cheat").Refused() {
		t.Errorf("a member's warning gave %+v", book.Rate("cheat"))
	}
	crowd := map[string]Record{}
	for i := range 100 {
		crowd[fmt.Sprint(i)] = guest(0, 1000)
	}
	book.Hear("slanderer", false, crowd)
	if book.Rate("0").Refused() {
		t.Errorf("slander gave %+v", book.Rate("0"))
	}
	for i := range 10 {
		book.Put(fmt.Sprint(i), guest(quota, 0))
	}
	if said := book.Testimonies("99"); said[0].Say > 0.2 || book.Rate("0").Refused() {
		t.Errorf("once found out, it has %+v", said)
	}
	if book.Rule("friend", Blocked); book.Rate("cheat").Refused() {
		t.Error("a blocked node was heard")
	}
}

func TestANewIdentityGainsNothing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		book := NewBook("me")
		book.Put("old", Record{true, [Advice]Evidence{evidence(t), evidence(t)}})
		book.Meet("new", true)
		old, fresh := book.Rate("old").Trust(), book.Rate("new").Trust()
		if fresh > old || LevelOf(fresh, "namespaces", true) != Low || (Adaptive[string]{book}).Scrutiny("new").Proven() {
			t.Fatalf("a new guest is trusted to %v, and an old one to %v", fresh, old)
		}
	})
}

func TestALieOutweighsAnyPastAndFades(t *testing.T) {
	book := NewBook("me")
	book.Put("cheat", guest(memory, 0))
	book.Hear("friend", false, map[string]Record{"cheat": guest(memory, 0)})
	book.Convict("cheat")
	if book.Age(HalfLife); !book.Rate("cheat").Refused() {
		t.Errorf("after a week: %+v", book.Rate("cheat"))
	}
	book.Forget("friend")
	if book.Age(HalfLife + HalfLife/7); book.Rate("cheat").Refused() || (Adaptive[string]{book}).Scrutiny("cheat").Owed <= quota {
		t.Errorf("after 15 days: %+v", book.Rate("cheat"))
	}
}

func TestFewerChecksAsBeliefGrowsAndMoreAfterACatch(t *testing.T) {
	policy, last := Adaptive[string]{NewBook("me")}, Scrutiny{Owed: math.MaxInt, Rate: 1}
	agreed := []Vote[string]{{Worker: "a"}, {Worker: "member", Rank: Member}}
	for range 30 {
		s := policy.Scrutiny("a")
		if s.Owed > last.Owed || s.Rate > last.Rate || s.Rate == 0 {
			t.Fatalf("%+v followed %+v", s, last)
		}
		last = s
		policy.Learn(agreed, Verdict{Decided: true})
	}
	policy.Put("b", guest(10, 0))
	policy.Learn([]Vote[string]{{Worker: "b", Digest: [32]byte{1}}, agreed[1]}, Verdict{Decided: true, Winner: 1, Proof: true})
	if s := policy.Scrutiny("a"); !last.Proven() || s.Rate < 10*last.Rate {
		t.Errorf("%+v before a catch, and %+v after", last, s)
	}
}

func TestABookStaysBounded(t *testing.T) {
	book := NewBook(-1)
	book.Put(0, member(1, 0))
	book.Put(1, guest(quota, 0))
	book.Hear(0, false, nil)
	for id := 2; id < 3*maxRecords; id++ {
		book.Put(id, guest(0, lie))
		book.Hear(id, true, nil)
	}
	if own := book.Own(); len(own) > maxRecords || own[0] != member(1, 0) || own[1] != guest(quota, 0) || book.Advisers()[0] != 0 {
		t.Errorf("a flood of guests left %d records, and the advisers %v", len(own), book.Advisers())
	}
}

func TestLevels(t *testing.T) {
	for want, node := range map[Level]struct {
		trust   float64
		sandbox string
		guest   bool
	}{Low: {0.2, "namespaces", false}, Medium: {1, "namespaces", true}, High: {1, "landlock", false}, Top: {0.95, "namespaces", false}} {
		if got := LevelOf(node.trust, node.sandbox, node.guest); got != want {
			t.Errorf("%+v has level %d, want %d", node, got, want)
		}
	}
}

// A book keeps running totals and weighs on demand, which must come to what a book that is told all at once makes of it.
func TestAnOpinionDoesNotDependOnWhenItWasAskedFor(t *testing.T) {
	const nodes = 8
	random := rand.New(rand.NewPCG(1, 1))
	draw := func() Evidence { return Evidence{3 * random.Float64(), 3 * random.Float64() * random.Float64()} }
	for range 100 {
		b, guest := NewBook(0), func(id int) bool { return id > nodes/2 }
		for range 60 {
			switch id := random.IntN(nodes); random.IntN(8) {
			case 0:
				report := map[int]Record{}
				for range 4 {
					subject := random.IntN(2 * nodes)
					report[subject] = Record{guest(subject), [Advice]Evidence{draw().Times(9), draw(), {Bad: 5}}}
				}
				b.Hear(id, guest(id), report)
			case 1:
				b.Age(HalfLife / 4)
			case 2:
				b.Observe(id, Honesty, Evidence{Bad: 1.1})
			default:
				b.Meet(id, guest(id))
				b.Observe(id, Aspect(random.IntN(3)), draw())
			}
			fresh := NewBook(0)
			for id, r := range b.Own() {
				fresh.Put(id, r)
			}
			for _, a := range b.advisers {
				fresh.Hear(a.id, a.guest, a.report)
			}
			if id := random.IntN(2 * nodes); b.Rate(id) != fresh.Rate(id) || !slices.Equal(b.Known(), fresh.Known()) {
				t.Fatalf("%d is rated %v among %v, and afresh %v among %v", id, b.Rate(id), b.Known(), fresh.Rate(id), fresh.Known())
			}
		}
	}
}
