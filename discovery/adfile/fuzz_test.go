package adfile

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
)

// What is read can be searched, and printed as JSON.
func FuzzRead(f *testing.F) {
	f.Add(`[{"Name": "a", "arch": "x86_64", "cpus": 8, "memory": "16 GB", "software": "go, R", "guest": "true", "labels": {"floor": 3}}, {}]`)
	f.Add("\ufeff" + `{"nodes": [{"os": "linux", "distro": "ubuntu", "features": ["avx2"]}]} {"cpus": null}`)
	f.Add(`{"MyType": "Machine", "Name": "a", "Cpus": 8, "Memory": "16384", "has_avx2": true, "Disk": "\/Expr(a + b)\/"}`)
	f.Add(`{"MyType": "Machine", "Memory": "NaN"}`)
	f.Add(`{"MyType": "Machine", "Memory": 1e308}`)
	q, err := discovery.Compile(&wire.Needs{Require: `os.isA("linux") && "go" in software && cpus > 4 && !guest && labels.floor == "3"`, Rank: "memory"})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ads, err := Read(strings.NewReader(text), ontology.Shipped())
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		index := discovery.Fixed(ads)
		index.Search(q, discovery.Asker{}, 3)
		index.Analyse(q, discovery.Asker{})
		for _, ad := range ads {
			if err := json.NewEncoder(new(bytes.Buffer)).Encode(ad.Given); err != nil || ad.Ad.Lends.Memory < 0 {
				t.Fatalf("%v: %v", ad.Given, err)
			}
		}
	})
}
