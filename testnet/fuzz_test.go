package testnet

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet/lab"
)

// A plan that opens keeps its nodes inside its directory and their commands whole in the compose file, and a fault can name any of them.
func FuzzPlan(f *testing.F) {
	seed, _ := json.Marshal(Plan{Machines: Mixed(3, []int{1, 2}, []string{"a", "b: $c"}, job.GiB), BetweenSites: 20})
	f.Add(seed, "site:a")
	f.Add([]byte(`{"machines": [{"name": "all", "flags": ["--x=\n#"], "side": 1, "delay": 5}, {"name": "b", "id": "all"}]}`), "all")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte, word string) {
		if err := os.WriteFile(filepath.Join(dir, lab.Marker), text, 0o600); err != nil {
			t.Fatal(err)
		}
		n, err := Open(t.Context(), dir, Launcher{})
		if err != nil {
			return
		}
		defer n.Close()
		if word == "super" {
			word = "all" // The other would ask the nodes.
		}
		names, err := n.Select(t.Context(), []string{word, word})
		if (err == nil) != (len(names) > 0) || len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) || n.position(word) >= 0 && len(names) != 1 {
			t.Errorf("%q selects %q, %v", word, names, err)
		}
		var file struct {
			Services map[string]struct{ Command []string }
		}
		n.Compose = &Compose{Project: "p", engineCPUs: 1}
		if err := yaml.Unmarshal(n.composeText(), &file); err != nil {
			t.Fatal(err)
		}
		for i, m := range n.Machines {
			command := file.Services[m.Name].Command
			for k := range command {
				command[k] = strings.ReplaceAll(command[k], "$$", "$")
			}
			if filepath.Dir(filepath.Dir(n.NodeDir(m.Name))) != dir || !slices.Equal(command, m.command(i)) {
				t.Errorf("%q is in %s, and runs %q", m.Name, n.NodeDir(m.Name), command)
			}
		}
	})
}
