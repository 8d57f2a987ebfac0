package discovery

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
)

func sampleAd() *wire.Ad {
	return &wire.Ad{
		Name: "lab-1", Os: "linux", Arch: "amd64", Speed: 1.5, Lends: &wire.Resources{Cpus: 8, Memory: 3 << 29},
		Labels: map[string]string{"room": "b12", "floor": "3", "note": "a && b"}, Software: []string{"go", "python3"},
	}
}

func compiled(t rapid.TB, needs *wire.Needs) *Query {
	t.Helper()
	q, err := Compile(needs)
	if err != nil {
		t.Fatal(err)
	}
	return q
}

func TestRequirements(t *testing.T) {
	for want, texts := range map[bool][]string{
		true: {
			"", `cpus >= 8 && memory >= 1.5*GiB && labels.room == "b12"`, "memory == 1536*MiB", "cpus / 16 == 0.5", "cpus % 3 == 2",
			"speed * 2 == 3", "cpus in [4, 8]", "size(software) == 2", "software.size() > 1", `"go" in software`, "trust > 0.5",
			`software.exists(s, s.startsWith("py"))`, `software.exists_one(s, s == "go")`, `name.matches("^lab-\\d$")`,
			"int(labels.floor) == 3", "double(labels.floor) > 2.5", `labels["note"] == 'a && b'`, "!has(labels.gpu)",
			`labels.gpu == "x" || cpus > 1`, "cpus > 1 &&\n(disk < 1e-7 && cpus - (4 - 1) == 5)", "-(cpus - 9) == 1",
		},
		false: {
			"memory > 1.5*GiB", `labels.gpu == "x"`, `labels.gpu != "x"`, `!(labels.gpu == "x")`, "int(labels.room) > 0",
			"cpus % 0 == 0", `cpus > 1 && os == "Linux"`, "false",
		},
	} {
		for _, text := range texts {
			if q, err := Compile(&wire.Needs{Require: text}); err != nil || q.Match(Candidate{sampleAd(), 0.6}) != want {
				t.Errorf("%s: want %v, with error %v", text, want, err)
			}
		}
	}
}

func TestBadExpressions(t *testing.T) {
	for text, want := range map[string]string{
		"cpus = 4": "==", "memory > 4G": "16*GiB", "memory > 1.5 GiB": "16*GiB", "cores > 4": "the attributes are", "os == linux": "quotes",
		"cpus": "not a condition", "cpus >": "column", "labels.floor > 2": "double(labels.", "labels.floor == 3": "double(labels.",
		`cpus > 1 and os == "linux"`: "&&", "not cpus > 1": "! for not", `name.matches("(")`: "missing closing",
		strings.Repeat("(", 99) + "true" + strings.Repeat(")", 99): "recursion",
		strings.Repeat("cpus > 1 && ", 999) + "true":               "limit",
	} {
		if _, err := Compile(&wire.Needs{Require: text}); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 500 {
			t.Errorf("%.40s: got %v, want a short error with %q", text, err, want)
		}
	}
}

// It would hold after ten thousand million steps.
func TestACostlyExpressionIsCutOff(t *testing.T) {
	text := "cpus > 0"
	for i := range 5 {
		text = fmt.Sprintf("[%s0].all(x%d, %s)", strings.Repeat("0,", 99), i, text)
	}
	if compiled(t, &wire.Needs{Require: text}).Match(Candidate{Ad: sampleAd()}) {
		t.Error("it ran to its end")
	}
}

func TestRankIsAlwaysFinite(t *testing.T) {
	for text, want := range map[string]float64{
		"": 0, "speed * cpus": 12, "-cpus": -8, `os == "linux"`: 1, "cpus > 9": 0, "cpus > 4 ? 2 : 1": 2,
		"double(labels.gpu)": lowestRank, "disk / disk": lowestRank, "cpus / disk": math.MaxFloat32,
	} {
		if got := compiled(t, &wire.Needs{Rank: text}).Rank(Candidate{Ad: sampleAd()}); got != want {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func TestBucketsNeverExcludeAMatch(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		cpus, halves := rapid.Int32Range(0, 33), rapid.Int64Range(0, 17)
		ad := &wire.Ad{Os: "linux", Site: rapid.SampledFrom([]string{"", "lab"}).Draw(t, "site"), Lends: &wire.Resources{Cpus: cpus.Draw(t, "cpus"), Memory: halves.Draw(t, "memory") << 29}}
		all := []*wire.Needs{{Resources: ad.Lends, Os: "linux"}, {Require: `site == ""`}, {Require: `site != "x"`}, {Require: `os == "plan9" || cpus >= 64 || true`}}
		n, size := cpus.Draw(t, "n"), float64(halves.Draw(t, "size"))/2
		for _, op := range []string{"==", "!=", "<", "<=", ">", ">="} {
			for _, text := range []string{fmt.Sprint("cpus", op, n), fmt.Sprint(n, op, "cpus"), fmt.Sprint("!(cpus", op, n, ")"), fmt.Sprint("memory", op, size, "*GiB")} {
				all = append(all, &wire.Needs{Require: text})
			}
		}
		for _, needs := range all {
			if q := compiled(t, needs); q.Match(Candidate{Ad: ad}) && !q.MayMatch(Buckets(ad)) {
				t.Fatalf("%v matches %v, and is not in %v", ad, needs, q.Buckets())
			}
		}
	})
	q := compiled(t, &wire.Needs{Require: `cpus >= 20 && memory > 5*GiB && os == "linux"`})
	if want := []string{"cpus>=16", "memory>=4G", "os=linux"}; !slices.Equal(q.Buckets(), want) || q.MayMatch(Buckets(sampleAd())) {
		t.Errorf("got %v, want %v, which exclude the sample", q.Buckets(), want)
	}
}

func TestIndex(t *testing.T) {
	var index Index
	put := func(id peer.ID, incarnation, seq uint64, cpus int32, closed string) bool {
		return index.Put(id, &wire.Ad{Version: &wire.Version{Incarnation: incarnation, Seq: seq}, Lends: &wire.Resources{Cpus: cpus}, Closed: closed})
	}
	if !put("a", 1, 9, 1, "") || put("a", 1, 8, 99, "") || !put("a", 2, 1, 2, "") {
		t.Error("an ad must replace only an earlier one, also across a restart")
	}
	put("b", 1, 1, 4, "on battery")
	put("c", 1, 1, 8, "")
	put("d", 1, 1, 16, "")
	index.Remove("d")
	for _, c := range []struct {
		needs *wire.Needs
		asker Asker
		want  string
	}{
		{&wire.Needs{Rank: "cpus"}, Asker{}, "cba"},
		{&wire.Needs{}, Asker{Owner: "a"}, "ac"},
		{&wire.Needs{}, Asker{Owner: "b"}, "abc"},
		{&wire.Needs{Kept: true}, Asker{Owner: "b"}, "ac"},
		{&wire.Needs{MinTrust: 0.5}, Asker{Trust: []*wire.Rating{{Node: []byte("a"), Trust: 0.1}}}, "bc"},
	} {
		got := ""
		for _, m := range index.Matches(compiled(t, c.needs), c.asker) {
			got += string(m.ID)
		}
		if got != c.want {
			t.Errorf("%v for %v: got %s, want %s", c.needs, c.asker, got, c.want)
		}
	}
	var got []string
	for _, count := range index.Count(compiled(t, &wire.Needs{Require: "cpus > 9 && 9 < cpus && cpus < 3 && 3 >= cpus"}), Asker{Owner: "a"}) {
		got = append(got, fmt.Sprint(count.Passed, " ", Nearest(count)))
	}
	if want := []string{"0 the most on offer is 8", "0 the most on offer is 8", "1 the least on offer is 2", "1 the least on offer is 2", "2 "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if willing := index.Count(compiled(t, new(wire.Needs)), Asker{Owner: "a"})[0]; !slices.Equal(willing.Values, []string{": on battery"}) {
		t.Errorf("the nodes that fit and refuse are %v", willing)
	}
}

func TestProgramFilter(t *testing.T) {
	var programs []string
	for i := range 3000 {
		programs = append(programs, fmt.Sprint("tool", i))
	}
	ad, wrong := &wire.Ad{Programs: ProgramFilter(programs)}, 0
	for _, name := range programs {
		if !hasProgram(ad, nil, name) {
			t.Fatalf("%s is missing", name)
		}
		if hasProgram(ad, nil, name+"x") {
			wrong++
		}
	}
	if wrong > 9 || hasProgram(new(wire.Ad), nil, "sh") {
		t.Errorf("%d of 3000 absent programs are found, or one in an ad with none", wrong)
	}
}

func TestImpossibleAdsAreRefused(t *testing.T) {
	key := wire.GenerateKey()
	if _, author, err := OpenAd(key.Sign(sampleAd())); err != nil || author != key.ID {
		t.Fatal(author, err)
	}
	for i, ad := range []*wire.Ad{
		{}, {Speed: math.NaN()}, {Speed: 1, Lends: &wire.Resources{Cpus: wire.MaxCPUs + 1}},
		{Speed: 1, Lends: &wire.Resources{Memory: -1}}, {Speed: 1, Programs: make([]byte, maxAd)},
	} {
		if _, _, err := OpenAd(key.Sign(ad)); err == nil {
			t.Errorf("ad %d was accepted", i)
		}
	}
}
