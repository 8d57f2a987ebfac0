package owner

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/trust"
)

var withGuests = job.Safety{AllowGuests: true}

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	for seed := range uint64(20) {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) }) {
			return
		}
	}
}

func TestColludingLiarsAreCaughtBeforeAnyResultIsDelivered(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := newCourt(t, seed, 200, withGuests, "member", "guest1", "guest2", "liar1", "liar2")
		c.finishRight()
		c.blamesOnly("liar1", "liar2")
		if slices.Contains(c.delivered, "forged") || !c.told("liar1 forged") || c.runs() > 270 {
			t.Errorf("%d runs; notices: %q", c.runs(), c.job.Record.Notices)
		}
	})
}

func TestAnOwnerCanCrashAtAnyTime(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := newCourt(t, seed, 100, withGuests, "member", "guest1", "guest2", "liar")
		c.run = func(worker string, task *wire.Task) string {
			if worker == "liar" && len(c.sent[worker]) > int(seed) {
				return "forged"
			}
			return rightly(task)
		}
		for range 30 {
			if !c.play(1 + c.random.IntN(3)) {
				c.boot()
			}
		}
		c.finishRight()
	})
}

func TestACheckLooksLikeTheFirstRun(t *testing.T) {
	c := newCourt(t, 1, 100, withGuests, "member", "guest1", "guest2")
	c.finishRight()
	first := map[int32]*wire.Task{}
	for _, tasks := range c.sent {
		for _, task := range tasks {
			if other := first[task.Position]; other != nil && !proto.Equal(task, other) {
				t.Fatalf("one worker got %v, and another %v", task, other)
			}
			first[task.Position] = task
		}
	}
	if c.runs() < 112 {
		t.Errorf("only %d runs", c.runs())
	}
}

func TestATurncoatsDeliveredResultsAreMadeAgain(t *testing.T) {
	c := newCourt(t, 1, 900, withGuests, "member", "guest", "liar")
	c.ledger.Random = func() float64 { return 0.99 } // No spot check happens to find it sooner.
	c.run = func(worker string, task *wire.Task) string {
		if worker == "liar" && (task.Position > 600 || task.Position > 100 && task.Position < 130) {
			return "forged"
		}
		return rightly(task)
	}
	c.finishRight()
	c.blamesOnly("liar")
	if !slices.Contains(c.delivered, "forged") || !c.told("may have been shown or saved already") {
		t.Errorf("notices: %q", c.job.Record.Notices)
	}
	c.ledger.Age(3 * trust.HalfLife)
	next := newCourt(t, 1, 300, withGuests, c.names...)
	next.ledger, next.run = c.ledger, func(_ string, task *wire.Task) string { return rightly(task) }
	if next.finishRight(); !c.ledger.Scrutiny("liar").Proven() {
		t.Errorf("it has not earned its way back: %+v", c.ledger.Rate("liar"))
	}
}

func TestNobodyIsBlamedForATaskThatVaries(t *testing.T) {
	for name, output := range map[string]func(c *court, worker string) string{
		"always":  func(c *court, _ string) string { return fmt.Sprint(c.random.Uint64()) },
		"by node": func(_ *court, worker string) string { return worker },
		"by coin": func(c *court, _ string) string { return fmt.Sprint(c.random.IntN(2)) },
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				c := newCourt(t, seed, 100, withGuests, "member", "guest1", "guest2", "guest3", "guest4", "guest5", "guest6", "guest7", "guest8")
				c.run = func(worker string, _ *wire.Task) string { return output(c, worker) }
				c.finish()
				if c.blamesOnly(); !c.told("is not reproducible") || c.job.Record.Done != 100 {
					t.Errorf("%v", c.job.Record)
				}
			})
		})
	}
}

func TestFailures(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := newCourt(t, seed, 50, withGuests, "member", "guest", "liar")
		c.run = func(worker string, task *wire.Task) string {
			if worker == "liar" {
				return "fail"
			}
			return rightly(task)
		}
		c.finishRight()
		if c.blamesOnly(); c.ledger.Rate("liar").Evidence[trust.Reliability].Bad == 0 {
			t.Error("feigned failures were not held against it")
		}

		c = newCourt(t, seed, 50, withGuests, "member", "guest", "liar")
		c.spec.Retries = int(seed % 3)
		c.run = func(worker string, _ *wire.Task) string {
			if worker == "liar" {
				return "forged"
			}
			return "fail"
		}
		if c.finish(); c.job.Record.Failed != 50 || c.ledger.Rate("guest").Evidence[trust.Reliability].Bad > 0 {
			t.Errorf("a task that fails everywhere gave %v, and %+v", c.job.Record, c.ledger.Rate("guest"))
		}
	})
}

func TestAGuestsCheckpointTaintsTheResult(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := newCourt(t, seed, 30, withGuests, "member", "guest", "liar")
		c.spec.Checkpoint = "state"
		spoilt := map[int32]bool{}
		c.run = func(worker string, task *wire.Task) string {
			if task.Checkpoint == nil {
				spoilt[task.Position] = worker == "liar"
				return "save"
			} else if spoilt[task.Position] {
				return "forged"
			}
			return rightly(task)
		}
		if c.finishRight(); c.ledger.Rate("guest").Refused() {
			t.Error("a guest was blamed for another's checkpoint")
		}
	})
}

func TestAFixedNumberOfCopies(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := newCourt(t, seed, 20, job.Safety{Verify: "3"}, "a", "b", "c", "d")
		if c.finishRight(); c.runs() != 60 || c.stored[0].Check.Agreed != 3 {
			t.Errorf("%d runs, and %v", c.runs(), c.stored[0])
		}
		for _, way := range []string{"2", job.VerifyAdaptive} {
			c = newCourt(t, seed, 40, job.Safety{Verify: way}, "a", "b", "faulty")
			c.run = func(worker string, task *wire.Task) string {
				if worker == "faulty" {
					return "garbled"
				}
				return rightly(task)
			}
			c.finishRight()
			c.blamesOnly()
		}
	})
}

func TestWithoutAMember(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := newCourt(t, seed, 40, withGuests, "guest1", "guest2", "liar")
		if c.finishRight(); !c.told("may be in league") || c.ledger.Scrutiny("guest1").Proven() || c.ledger.Rate("guest1").Refused() {
			t.Errorf("guests of one invite made %+v of each other; notices: %q", c.ledger.Rate("guest1"), c.job.Record.Notices)
		}
	})
	c := newCourt(t, 1, 3, withGuests, "liar")
	if c.play(100) || len(c.delivered) > 0 || !c.told("wait for another node") {
		t.Errorf("a lone guest's results gave %v", c.job.Record)
	}
	c.names = append(c.names, "member")
	c.finishRight()

	c = newCourt(t, 1, 3, withGuests, "guest", "liar")
	if c.finish(); c.job.Record.Failed != 3 {
		t.Errorf("one guest's word against another's gave %v", c.job.Record)
	}
}

func TestTheOwnerChecksEachAllocation(t *testing.T) {
	for name, test := range map[string]struct {
		safety  job.Safety
		secrets bool
		refused string
	}{
		"a guest":        {refused: "guest"},
		"with secrets":   {withGuests, true, "guest"},
		"a low level":    {job.Safety{AllowGuests: true, Security: "high"}, false, "guest"},
		"a blocked node": {refused: "blocked"},
	} {
		c := newCourt(t, 1, 300, test.safety, "member", test.refused)
		c.careless = true
		c.ledger.Rule("blocked", "", false, trust.Blocked)
		if c.boot(); test.secrets {
			c.job.terms.Secrets = []*wire.File{{Path: []byte("key")}}
		}
		if c.finishRight(); len(c.sent[test.refused]) > 0 || c.ledger.Rate("super").Evidence[trust.Leading].Bad == 0 {
			t.Errorf("%s: it got %d tasks, and the super-peer is rated %+v", name, len(c.sent[test.refused]), c.ledger.Rate("super"))
		}
	}
	c := newCourt(t, 1, 300, withGuests, "member", "guest", "liar")
	if c.finishRight(); c.ledger.Rate("super").Evidence[trust.Leading].Bad > 0 {
		t.Error("an honest super-peer was blamed")
	}
}

func TestWhatADigestCovers(t *testing.T) {
	result := func(change func(*wire.Result)) [32]byte {
		r := &wire.Result{Outcome: wire.Outcome_OUTCOME_DONE, Outputs: []*wire.File{
			{Path: []byte("a"), Blob: &wire.Blob{Hash: []byte("x"), Size: 1}}, {Path: []byte("b"), Link: []byte("a")},
		}}
		change(r)
		return digestOf(r)
	}
	plain := result(func(*wire.Result) {})
	if plain != result(func(r *wire.Result) {
		r.Stdout, r.Stderr, r.WallNanos, r.Outputs[0].ModifiedUnixNano = &wire.Blob{Hash: []byte("empty")}, &wire.Blob{Size: 9}, 5, 5
		slices.Reverse(r.Outputs)
	}) {
		t.Error("times, order or stderr count")
	}
	for i, change := range []func(*wire.Result){
		func(r *wire.Result) { r.Stdout = &wire.Blob{Hash: []byte("x"), Size: 1} },
		func(r *wire.Result) { r.Outputs[0].Blob.Hash = []byte("y") },
		func(r *wire.Result) { r.Outputs[0].Mode = 0o755 },
		func(r *wire.Result) { r.Outputs[1].Link = []byte("c") },
		func(r *wire.Result) { r.Outputs = r.Outputs[:1] },
	} {
		if result(change) == plain {
			t.Errorf("change %d does not count", i)
		}
	}
}
