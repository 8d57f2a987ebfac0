package discovery_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/adfile"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
)

func manyAds(n int) []byte {
	var lines bytes.Buffer
	r := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...any) any { return choices[r.IntN(len(choices))] }
	for i := range n {
		_ = json.NewEncoder(&lines).Encode(map[string]any{
			"name": fmt.Sprintf("node-%d.example", i), "os": pick("linux", "linux", "linux", "darwin", "windows"), "arch": pick("amd64", "amd64", "arm64"),
			"cpus": 1 << r.IntN(8), "memory": (1 + r.Int64N(512)) << 29, "disk": r.Int64N(1 << 40), "gpus": pick(0, 0, 0, 1, 4), "speed": 0.5 + 3*r.Float64(),
			"site": fmt.Sprint("site", r.IntN(200)), "labels": map[string]any{"room": fmt.Sprint("b", r.IntN(30))},
			"software": pick([]string{"python3"}, []string{"gcc", "python3"}, []string{"R", "java"}),
		})
	}
	return lines.Bytes()
}

// BenchmarkAgainstClassAds counts the matches among 100,000 ads and ranks the top 10. It compares with HTCondor's library
// if CLASSAD_PYTHON names a Python that has classad2.
func BenchmarkAgainstClassAds(b *testing.B) {
	queries := []struct{ name, target, require, classAd, rank string }{
		{"five clauses", "at most 5 ms, and 20x", `os == "linux" && arch == "amd64" && cpus >= 8 && memory >= 16*GiB && speed > 1.5`,
			`os == "linux" && arch == "amd64" && cpus >= 8 && memory >= 17179869184 && speed > 1.5`, "speed * cpus"},
		{"five, with labels and lists", "at most 5 ms, and 20x", `cpus >= 4 && disk > 100*GiB && gpus >= 1 && labels.room != "b12" && "python3" in software`,
			`cpus >= 4 && disk > 107374182400 && gpus >= 1 && labels.room != "b12" && member("python3", software)`, "memory"},
		{"arithmetic", "2x", "cpus * speed > memory / GiB + gpus % 3", "cpus * speed > memory / 1073741824.0 + gpus % 3", "speed"},
		{"a pattern", "2x", `name.matches("7[0-4]9")`, `regexp("7[0-4]9", name)`, "speed"},
		{"left to CEL", "2x", `size(name + site) + cpus > 140`, `size(strcat(name, site)) + cpus > 140`, "speed"},
	}
	data, file := manyAds(100_000), filepath.Join(b.TempDir(), "ads.jsonl")
	ads, err := adfile.Read(bytes.NewReader(data), ontology.Shipped())
	if err != nil {
		b.Fatal(err)
	}
	index := discovery.Fixed(ads)
	var theirs *bytes.Reader
	if python := os.Getenv("CLASSAD_PYTHON"); python != "" {
		arguments := []string{"testdata/classads.py", file}
		for _, q := range queries {
			arguments = append(arguments, q.classAd, q.rank)
		}
		if err := os.WriteFile(file, data, 0o600); err != nil {
			b.Fatal(err)
		}
		out, err := exec.Command(python, arguments...).Output()
		if err != nil {
			b.Fatal(err)
		}
		theirs = bytes.NewReader(out)
	}
	for _, c := range queries {
		b.Run(c.name, func(b *testing.B) {
			q, err := discovery.Compile(&wire.Needs{Require: c.require, Rank: c.rank})
			if err != nil {
				b.Fatal(err)
			}
			runtime.GC()
			var times []float64
			var count int
			for b.Loop() {
				start := time.Now()
				count, _ = index.Search(q, discovery.Asker{}, 10)
				times = append(times, time.Since(start).Seconds()*1000)
			}
			first := times[0]
			slices.Sort(times)
			median, report := times[len(times)/2], ""
			if theirs != nil {
				var theirCount int
				var ms float64
				if _, err := fmt.Fscan(theirs, &theirCount, &ms); err != nil || theirCount != count {
					b.Fatalf("ClassAds find %d matches, and we %d: %v", theirCount, count, err)
				}
				report = fmt.Sprintf("; ClassAds %.0f ms, %.1fx", ms, ms/median)
			}
			b.Logf("%d matches in %.2f ms, the first time %.2f ms%s; the target is %s", count, median, first, report, c.target)
		})
	}
}
