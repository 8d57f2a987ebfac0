package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
)

// The scenarios here have no jobs, so the messages of that kind are the searches'.
const searching = scheduling

// outcome is how one search went.
type outcome struct {
	took time.Duration
	// found counts those of the wanted nodes that the answer has. Wanted are the nodes that match, had been up for
	// 30 s when it was asked, and still are when it comes; for a top 10, the best ten of those. Grids is how many they are in.
	found, wanted, grids int
	messages, silent     int
}

// search asks as a member does, waiting for a super-peer if need be.
func (l *life) search(ask *wire.Search, done func(outcome)) {
	start, query := l.now, must(discovery.Compile(ask.Needs))
	var o outcome
	var try func()
	finish := func(answer *wire.Searched) {
		o.took, o.silent = l.now-start, int(answer.SilentGrids)
		l.judge(&o, query, ask, answer, start)
		done(o)
	}
	try = func() {
		retry := func() { l.after(200*time.Millisecond, try) }
		if l.session == nil {
			retry()
			return
		}
		super, answered := l.session.link.peer.life, false
		o.messages += 2
		l.after(8*time.Second, func() {
			if !answered {
				answered = true
				retry()
			}
		})
		super.after(l.latency(l.machine, super.machine), func() {
			if super.term == nil {
				return
			}
			super.term.search(query, ask, &o.messages, func(answer *wire.Searched) {
				l.after(l.latency(super.machine, l.machine), func() {
					if !answered {
						answered = true
						finish(answer)
					}
				})
			})
		})
	}
	try()
}

// search drives the product's Search, as the super-peer's service does.
func (t *term) search(query *discovery.Query, ask *wire.Search, messages *int, done func(*wire.Searched)) {
	l := t.life
	search, over := t.StartSearch(l.now, query, ask), false
	var step func()
	due := t.newTimer(func() {
		over = true
		done(search.Result())
	})
	step = func() {
		if over {
			return
		}
		for _, super := range search.Next(l.now) {
			var answer *wire.Searched
			*messages += 2
			l.call(l.machineAt(super), searching, proto.Size(search.Onward), superpeer.GridTimeout, func(other *life) int {
				if other.term != nil {
					answer = other.term.Answer(l.now, query, search.Onward)
				} else {
					answer = &wire.Searched{NotSuper: true}
					answer.ItsSuper, _ = other.superCard()
				}
				return proto.Size(answer)
			}, func(ok bool) {
				if !ok {
					answer = nil
				}
				t.do(func() {
					search.Answered(l.now, super.Peer(), answer)
					step()
				})
			})
		}
		due.set(search.Due())
	}
	if search.Shard != "" {
		before := l.messages[dht].Count
		t.lookUpShard(search.Shard, func() {
			search.Looked()
			step()
		})
		*messages += int(l.messages[dht].Count - before)
	}
	step()
}

func (w *world) judge(o *outcome, query *discovery.Query, ask *wire.Search, answer *wire.Searched, asked time.Duration) {
	got, grids := map[peer.ID]bool{}, map[string]bool{}
	for _, e := range answer.Entries {
		got[e.Ad.Author()] = true
	}
	var wanted []discovery.Match
	for _, m := range w.machines {
		if m.life == nil || asked-m.life.born < 30*time.Second {
			continue
		}
		if c := (discovery.Candidate{ID: m.id, Ad: m.life.worker.ad}); query.Match(c) {
			wanted, grids[m.grid] = append(wanted, discovery.Match{Candidate: c, Rank: query.Rank(c)}), true
		}
	}
	if ask.Limit > 0 {
		slices.SortFunc(wanted, func(a, b discovery.Match) int { return cmp.Compare(b.Rank, a.Rank) })
		wanted = wanted[:min(len(wanted), int(ask.Limit))]
	}
	o.wanted, o.grids = len(wanted), len(grids)
	for _, m := range wanted {
		if got[m.ID] {
			o.found++
		}
	}
}

// A series is like searches, from nodes drawn at random.
type series []outcome

func (w *world) searches(from, every time.Duration, n int, ask *wire.Search) *series {
	results := new(series)
	for i := range n {
		w.schedule(w.formed+from+time.Duration(i)*every, nil, func() {
			for {
				if m := w.machines[w.random.IntN(len(w.machines))]; m.life != nil && w.now-m.life.born > 30*time.Second {
					m.life.search(ask, func(o outcome) { *results = append(*results, o) })
					return
				}
			}
		})
	}
	return results
}

func (s series) mean(of func(outcome) int) (mean float64) {
	for _, o := range s {
		mean += float64(of(o)) / float64(len(s))
	}
	return mean
}

func (s series) recall() float64 {
	return s.mean(func(o outcome) int { return o.found }) / s.mean(func(o outcome) int { return o.wanted })
}

func (s series) messages() float64 { return s.mean(func(o outcome) int { return o.messages }) }
func (s series) grids() float64    { return s.mean(func(o outcome) int { return o.grids }) }
func (s series) silent() float64   { return s.mean(func(o outcome) int { return o.silent }) }

func (s series) quantile(q float64) time.Duration {
	sorted := slices.SortedFunc(slices.Values(s), func(a, b outcome) int { return cmp.Compare(a.took, b.took) })
	return sorted[int(q*float64(len(s)))].took.Round(time.Millisecond)
}

func (s series) String() string {
	return fmt.Sprintf("%d answers, recall %.2f%%, median %v, 90th percentile %v, %.0f messages for matches in %.0f grids, %.1f grids silent",
		len(s), 100*s.recall(), s.quantile(0.5), s.quantile(0.9), s.messages(), s.grids(), s.silent())
}

type experiment struct{ broad, narrow, top, topAfterDeaths series }

// searchUnderChurn has about so many nodes up, which come and go as SETI@home's did, with 50 ms each way on every link.
func searchUnderChurn(t testing.TB, nodes, maxMembers, n int) experiment {
	const warm, calm = 90 * time.Second, 3 * time.Minute
	w := newWorld(planOf(t, fmt.Sprintf(`
duration: %v
latency: {within_site: 50ms, between_sites: 50ms}
machines:
  - {name: rare, count: 4, sites: 4, labels: {fpga: "yes"}}
  - {name: home, count: %d, sites: 10, cpus: "choice(1, 2, 2, 4, 8)", speed: "lognormal(1, 0.4)", churn: {up: "weibull(0.393, 2.964h)", down: exp(1h), clean: 0.3}}
policies: [{name: default, max_members: %d}]`, warm+calm+30*time.Second, nodes*11/10, maxMembers), 1))
	ask := func(require string, limit int32) *wire.Search {
		return &wire.Search{Needs: &wire.Needs{Require: require, Rank: "speed"}, Limit: limit, WholeNetwork: true}
	}
	every := (calm - 10*time.Second) / time.Duration(n)
	broad, narrow := w.searches(warm, every, n, ask("cpus >= 4 && speed > 1", 0)), w.searches(warm, every, n, ask(`labels.fpga == "yes"`, 0))
	top := w.searches(warm, every, n, ask("cpus >= 2", 10))
	w.schedule(w.formed+warm+calm, nil, func() {
		supers := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.life == nil || m.life.term == nil })
		for _, at := range w.random.Perm(len(supers))[:len(supers)/5] {
			w.kill(supers[at])
		}
	})
	// All within two seconds, before any member has noticed.
	after := w.searches(warm+calm+time.Millisecond, 2*time.Second/time.Duration(n), n, ask("cpus >= 2", 10))
	if r := must(w.play(t.Context())); len(r.Violations) > 0 {
		t.Fatal(r.Violations)
	}
	e := experiment{*broad, *narrow, *top, *after}
	t.Logf("%d nodes in %d grids\nall matches: %v\na rare label: %v\ntop 10: %v\ntop 10 just after a fifth of the super-peers die: %v",
		w.up.n, w.leading.n, e.broad, e.narrow, e.top, e.topAfterDeaths)
	return e
}

func (e experiment) check(t testing.TB) {
	if min(e.broad.recall(), e.narrow.recall()) < 0.99 || e.top.recall() < 0.99 {
		t.Error("the target for recall is 99%")
	}
	if max(e.top.quantile(0.5), e.topAfterDeaths.quantile(0.5)) >= 300*time.Millisecond {
		t.Error("the target for a top 10 is a median under 300 ms")
	}
	if e.topAfterDeaths.silent() < 1 {
		t.Error("the answers do not say that grids were silent")
	}
	// Two for each grid that matches, and a walk of the DHT, with one more for the summary of any grid that it turns up.
	for _, s := range []series{e.broad, e.narrow} {
		if s.messages() > 2.2*s.grids()+80 {
			t.Errorf("%.0f messages are too many for %.0f grids", s.messages(), s.grids())
		}
	}
}

func TestSearchUnderChurn(t *testing.T) { searchUnderChurn(t, 400, 12, 20).check(t) }

func BenchmarkSearch(b *testing.B) {
	for _, nodes := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			for b.Loop() {
				searchUnderChurn(b, nodes, 0, 100).check(b)
			}
		})
	}
}
