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
		Name: "lab-1", Os: "linux", Distro: "ubuntu", Arch: "amd64", Microarch: "x86-64-v3", Speed: 1.5, Lends: &wire.Resources{Cpus: 8, Memory: 3 << 29},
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
			`os == "Linux" && arch == "x86_64" && arch in ["aarch64", "X64"] && arch != "i686"`, `os.isA("unix") && os.isA("debian-like") && !os.isA("bsd")`,
			`arch.isA("avx2") && arch.isA("64-bit")`, `suits("simd") && !suits("big-memory")`, `software.exists(s, s.isA("python"))`, `labels.note != 'suits("mpi")'`,
		},
		false: {
			"memory > 1.5*GiB", `labels.gpu == "x"`, `labels.gpu != "x"`, `!(labels.gpu == "x")`, "int(labels.room) > 0",
			"cpus % 0 == 0", `cpus > 1 && name == "Lab-1"`, "false", `os.isA("windows")`, `os.isA("centos")`, `arch.isA("avx512")`, `gpu.isA("cuda")`,
			`suits("deep-learning")`, "bandwidth > 0", "!(bandwidth > 0)", `os == "unix"`,
		},
	} {
		for _, text := range texts {
			if q, err := Compile(&wire.Needs{Require: text}); err != nil || q.Match(Candidate{Ad: sampleAd(), Trust: 0.6}) != want {
				t.Errorf("%s: want %v, with error %v", text, want, err)
			}
		}
	}
}

func TestBadExpressions(t *testing.T) {
	for text, want := range map[string]string{
		"cpus = 4": "==", "memory > 4G": "16*GiB", "memory > 1.5 GiB": "16*GiB", "colour > 4": "the attributes are", "os == linux": "quotes",
		"cores > 4": "did you mean cpus?", "memroy > 4": "did you mean memory?", "memory > 4*GB": "did you mean GiB?", `os.isA("unxi")`: `did you mean "unix"?`,
		`suits("mpj")`: `did you mean "mpi"?`, `os.isA("cuda")`: "a class of gpu", "os.isA(name)": "in quotes",
		"cpus": "not a condition", "cpus >": "column", "labels.floor > 2": "double(labels.", "labels.floor == 3": "double(labels.",
		`cpus > 1 and os == "linux"`: "&&", "not cpus > 1": "! for not", `name.matches("(")`: "missing closing",
		strings.Repeat("(", 99) + "true" + strings.Repeat(")", 99): "recursion",
		strings.Repeat("cpus > 1 && ", 999) + "true":               "limit",
	} {
		if _, err := Compile(&wire.Needs{Require: text}); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 900 {
			t.Errorf("%.40s: got %v, want a short error with %q", text, err, want)
		}
	}
}

func costly() map[string]string {
	loops, shared, doubled := "cpus > 0", "[1]", "[name]"
	for i := range 5 {
		loops = fmt.Sprintf("[%s0].all(x%d, %s)", strings.Repeat("0,", 99), i, loops)
		shared += ".map(a, [a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a])"
		doubled += ".map(s, s + s + s + s + s + s + s + s + s + s + s + s + s + s + s + s)"
	}
	return map[string]string{
		"nested loops": loops, "shared lists": shared + " == " + shared, "growing text": doubled + `[0] == ""`,
		"a long pattern": `name.matches("` + strings.Repeat("(a?){1000}", 300) + `")`, "a computed pattern": "name.matches(site)",
		"many loops": strings.Repeat(`software.all(a, runtimes.all(b, true)) && `, 60) + "true",
		"megabytes":  strings.Repeat("cpus > 1 || ", 300_000) + "true", "deep": strings.Repeat("[", 2000) + strings.Repeat("]", 2000),
		"many rules": strings.Repeat(`suits("mpi") || `, 200) + "true",
	}
}

func TestCostlyExpressionsAreRefused(t *testing.T) {
	for name, text := range costly() {
		if _, err := Compile(&wire.Needs{Require: text}); err == nil {
			t.Errorf("the requirement with %s was accepted", name)
		}
		if _, err := Compile(&wire.Needs{Rank: text}); err == nil {
			t.Errorf("the rank with %s was accepted", name)
		}
	}
	if _, err := Compile(&wire.Needs{Require: `suits("a")`, Ontology: `rules: {a: 'suits("a") && suits("a")'}`}); err == nil {
		t.Error("a rule that uses itself was accepted")
	}
}

func BenchmarkRefusal(b *testing.B) {
	for name, text := range costly() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := Compile(&wire.Needs{Require: text}); err == nil {
					b.Fatal("it was accepted")
				}
			}
		})
	}
}

func TestContradictions(t *testing.T) {
	for _, pair := range [][2]string{
		{`os == "windows"`, `os.isA("unix")`}, {"cpus > 8", "cpus < 4"}, {"cpus > 4", "4 >= cpus"}, {"memory == 1 * GiB", "memory > 2 * GiB"},
		{`labels.room == "a"`, `labels["room"] in ["b", "c"]`}, {`os.isA("ubuntu")`, `!os.isA("linux")`}, {`gpu.isA("a100")`, `gpu.isA("rocm")`},
		{`arch == "x86_64"`, `arch != "amd64"`}, {"guest", "!guest"}, {`"go" in software`, `!("go" in software)`}, {"cpus < 2 || cpus > 8", "cpus == 4"},
		{`arch == "arm64"`, `arch.isA("avx2")`}, {`os == "linux"`, `!os.isA("unix")`},
	} {
		_, err := Compile(&wire.Needs{Require: "(" + pair[0] + ") && speed > 1 && " + pair[1]})
		if err == nil || !strings.Contains(err.Error(), "`"+pair[0]+"` contradicts `"+pair[1]+"`") {
			t.Errorf("%s: got %v", pair, err)
		}
	}
	if _, err := Compile(&wire.Needs{Resources: &wire.Resources{Cpus: 8}, Require: "cpus < 4"}); err == nil || !strings.Contains(err.Error(), "`cpus >= 8`") {
		t.Errorf("--cpus 8 with cpus < 4: got %v", err)
	}
	for _, text := range []string{"cpus >= 4 && cpus <= 4", `os == "linux" && os.isA("ubuntu")`, `os.isA("linux") && !os.isA("ubuntu")`, `"a" in software && "b" in software`} {
		compiled(t, &wire.Needs{Require: text})
	}
	_, _, err := OpenAd(wire.GenerateKey().Sign(&wire.Ad{Speed: 1, Os: "windows", Distro: "ubuntu"}))
	if err == nil || !strings.Contains(err.Error(), "`os == \"windows\"` excludes `distro == \"ubuntu\"`") {
		t.Errorf("an ad of Ubuntu on Windows: got %v", err)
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
			if q := compiled(t, needs); q.Match(Candidate{Ad: ad}) && !q.mayMatch(Buckets(ad)) {
				t.Fatalf("%v matches %v, and is not in %v", ad, needs, q.Buckets())
			}
		}
	})
	q := compiled(t, &wire.Needs{Require: `cpus >= 20 && memory > 5*GiB && os == "linux"`})
	if want := []string{"cpus>=16", "memory>=4G", "os=linux"}; !slices.Equal(q.Buckets(), want) || q.mayMatch(Buckets(sampleAd())) {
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
		{Speed: 1, Software: make([]string, 65)}, {Speed: 1, Labels: map[string]string{"a": strings.Repeat("x", 257)}},
	} {
		if _, _, err := OpenAd(key.Sign(ad)); err == nil {
			t.Errorf("ad %d was accepted", i)
		}
	}
}
