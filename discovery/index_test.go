package discovery

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
)

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomAd(r *rand.Rand, i int) *wire.Ad {
	system := oneOf(r, [2]string{"linux", "ubuntu"}, [2]string{"linux", "centos"}, [2]string{"linux"}, [2]string{"darwin"}, [2]string{"windows"})
	arch := oneOf(r, [2]string{"amd64", "x86-64-v4"}, [2]string{"amd64", "x86-64-v2"}, [2]string{"amd64"}, [2]string{"arm64"})
	ad := &wire.Ad{
		Version: &wire.Version{Seq: 1}, Name: fmt.Sprint(oneOf(r, "lab-", "pc"), i), Site: oneOf(r, "", "a", "b"), Os: system[0], Distro: system[1], Arch: arch[0], Microarch: arch[1],
		Speed: oneOf(r, 0.5, 1, 2.5), Bandwidth: oneOf[int64](r, 0, 1<<20), Guest: r.IntN(4) == 0, Labels: map[string]string{},
		Lends:    &wire.Resources{Cpus: oneOf[int32](r, 0, 1, 2, 3, 8, 64), Memory: oneOf[int64](r, 0, 1, 3, 32) << 29, Gpus: r.Int32N(2)},
		Software: oneOf(r, nil, []string{"go"}, []string{"go", "python3"}, []string{"mpirun"}),
	}
	if ad.Lends.Gpus > 0 {
		ad.Gpu = &wire.GPU{Name: oneOf(r, "NVIDIA A100-SXM4-40GB", "AMD Radeon", "NVIDIA"), Memory: 16 << 30}
	}
	for _, key := range []string{"room", "floor"} {
		if r.IntN(3) > 0 {
			ad.Labels[key] = oneOf(r, "a", "b", "", "2", "3.5")
		}
	}
	return ad
}

// A grammar writes random expressions. In its forms, B, N and S stand for a condition, a number and a text, and in lower case for a simple one.
var grammar = map[byte][]string{
	'B': {
		"(@B && @B)", "(@B || @B)", "!(@B)", "(@B ? @B : @B)", "@N @o @N", "@N @o @N", "@S @o @S", "(@B) == (@B)", "@N in [@n, @N]", "@S in [@s, @S]", "@S in software", "@S in labels",
		"@S.startsWith(@S)", "@S.contains(@t)", "software.exists(x@u, @B || x@u == @S)", "labels.all(x@u, labels[x@u] != @S)", "@b", "@b", "@b",
	},
	'N': {"(@N + @N)", "(@N - @N)", "@N * @N", "(@N / @N)", "(@N % @N)", "-(@N)", "(@B ? @N : @N)", "size(@S)", "double(@S)", "int(@N)", "int(@S)", "[@N, @N][@k]", "@n", "@n"},
	'S': {"(@S + @S)", "(@B ? @S : @S)", "string(@N)", "labels[@S]", "software[0]", "@s", "@s", "@s"},
	'b': {
		"@a @o @k", "@k @o @a", "!(@a @o @k)", "@a in [@k, @k]", "@c == @t", "@t != @c", "@c in [@t, @t]", "@c @o @t", "@t in software", "!(@t in software)", "guest", "!guest", "guest == false", "true",
		"has(labels.room)", "!has(labels.floor)", "os.isA(@O)", "!os.isA(@O)", `arch.isA("avx2")`, `!arch.isA("x86")`, `gpu.isA("cuda")`, `!gpu.isA("a100")`, "@c.isA(@O)", `suits("mpi")`,
		`@c.matches("^l.*[1-3x]$")`, "@c.endsWith(@t)", `software == ["go"]`, `size(labels) > 1`, "@a in []", "@c in []", `@c in [@t, @k]`, `dyn(@a) == @t`,
	},
	'n': {"@a", "@a", "@k", "size(software)"},
	'a': {"cpus", "cpus", "memory", "gpus", "speed", "trust", "level", "bandwidth", "free_cpus"},
	'k': {"0", "1", "2", "3", "8", "0.5", "-1", "1.5*GiB", "1e300", "(0.0 / 0.0)"},
	's': {"@c", "@t"},
	'c': {"os", "os", "arch", "name", "site", "distro", "state", "labels.room", `labels["floor"]`, "labels.none"},
	't': {`"linux"`, `"macos"`, `"windows"`, `"x86_64"`, `"a"`, `"2"`, `""`, `"go"`, `"room"`, `"lab-1"`},
	'O': {`"unix"`, `"linux"`, `"ubuntu"`, `"redhat-like"`, `"windows"`, `"os"`},
	'o': {"<", "<=", ">", ">=", "==", "!="},
}

func write(r *rand.Rand, symbol byte, depth int) string {
	if depth <= 0 && strings.IndexByte("BNS", symbol) >= 0 {
		symbol += 'a' - 'A'
	}
	parts := strings.Split(oneOf(r, grammar[symbol]...), "@")
	for i, part := range parts[1:] {
		if parts[i+1] = fmt.Sprint(depth); part[0] != 'u' {
			parts[i+1] = write(r, part[0], depth-1)
		}
		parts[i+1] += part[1:]
	}
	return strings.Join(parts, "")
}

// The reference is CEL's own interpreter, on one ad at a time and on the requirement in one piece.
func TestTheIndexEqualsEvaluatingEveryAd(t *testing.T) {
	tried, mixed := 0, 0
	seeded.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		fromFile := r.IntN(2) == 0
		index, asker, rows := new(Index), Asker{FreeCPUs: func(id peer.ID) int32 { return int32(id[2] % 3) }}, make([]Candidate, oneOf(r, 1, 3, 64, 150))
		for i := range rows {
			c := &rows[i]
			c.ID, c.Ad, c.Trust = peer.ID(fmt.Sprintf("%03d", i)), randomAd(r, i), oneOf(r, 0.1, 0.5, 0.95)
			c.FreeCPUs, asker.Trust = asker.FreeCPUs(c.ID), append(asker.Trust, &wire.Rating{Node: []byte(c.ID), Trust: c.Trust})
			if index.Put(c.ID, c.Ad); fromFile {
				given := map[string]any{}
				for _, name := range attributeNames {
					if name == labels || r.IntN(6) > 0 {
						given[name] = c.Value(name)
					}
				}
				c.Given = given
			}
		}
		summary := &wire.Summary{Digest: index.Digest()}
		for _, c := range rows {
			summary.Buckets = append(summary.Buckets, Buckets(c.Ad)...)
		}
		if fromFile {
			index = Fixed(rows)
		}
		for range 12 {
			needs := &wire.Needs{Require: write(r, 'B', r.IntN(4)), Rank: oneOf(r, "", write(r, 'N', r.IntN(3)), write(r, 'B', 1))}
			if r.IntN(2) == 0 {
				needs.Require += " && " + write(r, 'b', 0)
			}
			whole, err := Language.Compile(needs.Require, expr.Flag, ontology.Shipped())
			if err != nil {
				continue
			}
			q, err := Compile(needs)
			var want []Match
			for _, c := range rows {
				if whole.Value(c.Value) == true {
					want = append(want, Match{Candidate: c})
				}
			}
			if err != nil {
				if strings.Contains(err.Error(), "contradicts") && want != nil {
					t.Fatalf("%v, and yet %v meets %s", err, want[0], needs.Require)
				}
				continue
			}
			for i := range want {
				want[i].Rank = q.Rank(want[i].Candidate)
			}
			slices.SortStableFunc(want, func(a, b Match) int { return cmp.Compare(b.Rank, a.Rank) })
			if tried++; len(want) > 0 && len(want) < len(rows) {
				mixed++
			}
			if !fromFile {
				index.Matches(q, Asker{}) // What one asker saw must not show to the next.
			}
			limit := oneOf(r, 0, 1, 10, len(rows))
			count, got := index.Search(q, asker, limit)
			if count != len(want) || !slices.EqualFunc(got, want[:min(limit, len(want))], func(a, b Match) bool { return a.ID == b.ID && a.Rank == b.Rank }) {
				t.Fatalf("%v: got %d of\n%.600s\nwant %d of\n%.600s", needs, count, fmt.Sprint(got), len(want), fmt.Sprint(want))
			}
			if !fromFile && want != nil && !q.MayHold(summary) {
				t.Fatalf("%v matches %v, and the summary %v rules it out", want[0].Ad, needs, summary)
			}
		}
	})
	if mixed < tried/5 || tried < 500 {
		t.Errorf("only %d of %d expressions told ads apart", mixed, tried)
	}
}

var attributeNames = func() (names []string) {
	for name := range attributes {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}()

func TestASummaryRulesOutGrids(t *testing.T) {
	var index Index
	index.Put("a", sampleAd())
	summary := &wire.Summary{Buckets: Buckets(sampleAd()), Digest: index.Digest()}
	for _, text := range []string{`labels.room == "c3"`, `labels.gpu != "x"`, `"blastn" in software`, `os.isA("bsd")`, `gpu.isA("cuda")`, `cpus >= 16 || os == "windows"`} {
		if compiled(t, &wire.Needs{Require: text}).MayHold(summary) {
			t.Errorf("%s is not ruled out by %v", text, summary)
		}
	}
	for i := range 500 {
		index.Put(peer.ID(fmt.Sprint(i)), &wire.Ad{Labels: map[string]string{"serial": fmt.Sprint(i), fmt.Sprint("x", i): "y"}})
	}
	summary.Digest = index.Digest()
	for _, text := range []string{`labels.serial == "499"`, `labels.x99 == "y"`} {
		if !compiled(t, &wire.Needs{Require: text}).MayHold(summary) || len(wire.Marshal(summary)) > 2*maxDigest {
			t.Errorf("%s is ruled out by a summary of %d bytes", text, len(wire.Marshal(summary)))
		}
	}
}

func TestNoKeyOfTheDHTHasManyProviders(t *testing.T) {
	for _, grids := range []int{1, 31, 105, 1000, 4096} {
		providers := map[string]int{}
		for i := range grids {
			s := &Summary{Summary: &wire.Summary{ShardBits: ShardBits(grids - 1)}, Signed: &wire.Signed{Signer: fmt.Append(nil, i)}}
			for _, key := range s.Keys() {
				if providers[key]++; providers[key] > 2*gridsPerShard {
					t.Fatalf("with %d grids, the key %s has %d providers", grids, key, providers[key])
				}
			}
		}
		if providers[EveryGrid] == 0 {
			t.Errorf("a newcomer finds none of %d grids", grids)
		}
	}
}
