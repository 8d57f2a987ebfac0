package adfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
)

func count(t *testing.T, text, require string) int {
	t.Helper()
	ads, err := Read(strings.NewReader(text), ontology.Shipped())
	q, bad := discovery.Compile(&wire.Needs{Require: require})
	if err != nil || bad != nil {
		t.Fatal(text, err, bad)
	}
	n, _ := discovery.Fixed(ads).Search(q, discovery.Asker{}, 0)
	return n
}

func TestEveryFormGivesTheSameAds(t *testing.T) {
	a, b := `{"name": "a", "arch": "amd64", "cpus": 8, "memory": 17179869184, "software": ["go", "R"], "labels": {"floor": "3"}}`, `{"name": "b", "cpus": null}`
	for _, text := range []string{
		"[" + a + ",\n" + b + "]", a + "\n" + b, "\ufeff\r\n" + a + "\r\n\r\n" + b + "\r\n", "[" + a + "]\n[" + b + "]", `{"matches": 2, "nodes": [` + a + "," + b + "]}",
		`{"Name": "a", "ARCH": "x86_64", "CPUs": "8", "memory": "16 GB", "software": "go, R", "labels": {"floor": 3}}` + b,
		`{"MyType": "Machine", "Name": "a", "Arch": "X86_64", "Cpus": 8, "Memory": 16384, "floor": 3, "Disk": "\/Expr(a + b)\/"}` + b,
	} {
		for require, want := range map[string]int{
			"": 2, `name == "a" && arch == "amd64" && cpus == 8 && memory == 16*GiB && labels.floor == "3"`: 1, "cpus < 8": 0, "!(cpus == 8)": 0, "disk >= 0": 0, "!has(labels.floor)": 1,
		} {
			if got := count(t, text, require); got != want {
				t.Errorf("%s matches %d of %s", require, got, text)
			}
		}
	}
}

func TestBadFilesNameTheLineAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"[{\"cpus\": 1},\n{\"name\": \"b\", \"cpus\": \"many\"}]": `line 2: ad 2 ("b"): cpus is "many", and not a number`,
		"{\"cpus\": 1}\n\n{\"cpus\": 1,}":                         "line 3: not a JSON array",
		`[{"cpus": 1},`:                                           "ends too soon",
		`[{"cpus": 1}`:                                            "ends too soon",
		"name,cpus\na,1":                                          "line 1: not a JSON array",
		"[1]":                                                     "an ad is an object",
		`{"machines": []}`:                                        "none of its keys",
		`{"cpus": 1, "CPUs": 2}`:                                  "twice",
		`{"arch": "arm64", "features": ["avx2"]}`:                 "`arch == \"arm64\"` excludes `\"avx2\" in features`",
	} {
		if _, err := Read(strings.NewReader(text), ontology.Shipped()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

// The counts are of the file's own keys: OpSysName, has_avx2, Memory and so on.
func TestARealHTCondorPool(t *testing.T) {
	if os.Getenv("PEERGRID_DATA") == "" {
		t.Skip("PEERGRID_DATA does not name a folder with the public data")
	}
	data, err := os.ReadFile(filepath.Join(os.Getenv("PEERGRID_DATA"), "ads", "htcondor-pool.json"))
	if err != nil {
		t.Fatal(err)
	}
	for require, want := range map[string]int{
		`os == "linux" && os.isA("unix") && arch == "amd64"`: 143, `os.isA("debian-like")`: 8, `os.isA("redhat-like")`: 135, `arch.isA("avx2")`: 127, `arch.isA("avx512")`: 31,
		"memory == 512*MiB": 25, "disk == 2*GiB": 23, `gpu.isA("cuda") && gpu_memory > 10*GiB`: 2, `state == "available"`: 16, `labels.SlotType == "Static"`: 11,
	} {
		if got := count(t, string(data), require); got != want {
			t.Errorf("%s: got %d, want %d", require, got, want)
		}
	}
}
