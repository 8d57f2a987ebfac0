package peergrid_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// mayImport gives, for each top-level directory, the others that it may import. Any may import its own.
var mayImport = map[string][]string{
	"job":       {},
	"trust":     {},
	"internal":  {},
	"client":    {"job"},
	"sched":     {"job"},
	"overlay":   {"internal"},
	"discovery": {"internal", "job", "overlay", "trust"},
	"node":      {"internal", "job", "overlay", "trust", "client", "sched", "discovery"},
	"testnet":   {"internal", "job", "overlay", "trust", "client", "sched", "discovery", "node"},
	"cmd":       {"internal", "job", "overlay", "trust", "client", "sched", "discovery", "node", "testnet"},
}

// pure packages make decisions, and leave I/O to their callers.
var pure = []string{"sched", "sched/batch", "sched/knapsack", "trust", "overlay/election", "overlay/admission"}

// The source is parsed, not built, so that the files for other systems are held to the rules too.
func TestImportDirections(t *testing.T) {
	const module = "github.com/peergrid/peergrid/"
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata" || name == "examples" || name == "results") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		from, _, _ := strings.Cut(name, "/")
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			to, _, _ := strings.Cut(imported, "/")
			switch {
			case ours && to != from && !slices.Contains(mayImport[from], to):
				t.Errorf("%s imports %s, and %s may import only %v", name, imported, from, mayImport[from])
			case imported == "internal/seeded" || imported == "internal/fuzzed":
				t.Errorf("%s imports %s, which is for tests", name, imported)
			case slices.Contains(pure, path.Dir(name)) && (to == "os" || to == "net" || imported == "internal/store" || imported == "overlay"):
				t.Errorf("%s imports %s, and must do no I/O", name, imported)
			case from == "discovery" && imported == "overlay" && path.Base(name) != "directory.go":
				t.Errorf("%s imports overlay, and only the directory may touch the network", name)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
