package main

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/sched/batch"
	"github.com/peergrid/peergrid/sched/dag"
)

// Saving a flag into a config.yaml that is accepted changes that setting and no other.
func FuzzSettings(f *testing.F) {
	f.Add("cpus: 2 # half\nlabels: {room: b12}\nwhen_idle: yes\nhours: [Sat-Sun]\nmemory: 1.5G\n", "a: b")
	f.Add("---\n# cpus: 4\n", "no")
	f.Add("\ufeff# a remark\r\n", "#")
	f.Add("name: &n x\nsite: *n\n", "y")
	f.Fuzz(func(t *testing.T, text, name string) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, node.ConfigFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		given, saved := newNodeFlags(), newNodeFlags()
		if err := given.Set("name", name); err != nil {
			t.Fatal(err)
		}
		file, err := loadSettings(given.FlagSet, dir)
		if err != nil || printable(name) != name || file.save() != nil {
			return
		}
		_, err = loadSettings(saved.FlagSet, dir)
		if err != nil || !reflect.DeepEqual(given.cfg, saved.cfg) || given.cpus != saved.cpus || !reflect.DeepEqual(given.labels, saved.labels) {
			written, _ := os.ReadFile(file.path)
			t.Fatalf("%q: %v", written, err)
		}
	})
}

// However the bytes are cut into writes, a terminal gets the same, and no sequence but colours and erasing.
func FuzzGuard(f *testing.F) {
	f.Add([]byte("a\x1b[1;31mb\x1b]52;c;x\a\xc2\x9b2J\x1b[K"), uint(3))
	allowed, control := regexp.MustCompile(`\x1b\[[0-9;:]*[mK]`), regexp.MustCompile(`[\x00-\x07\x0b\x0c\x0e-\x1f\x{80}-\x{9f}]`)
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		var whole, parted bytes.Buffer
		_, _ = (&guard{to: &whole}).Write(data)
		g, at := &guard{to: &parted}, cut%uint(len(data)+1)
		_, _ = g.Write(data[:at])
		_, _ = g.Write(data[at:])
		if whole.String() != parted.String() || control.Match(allowed.ReplaceAll(whole.Bytes(), []byte("-"))) {
			t.Fatalf("%q, and in two writes %q", &whole, &parted)
		}
		if text := printable(string(data)); strings.ContainsFunc(text, unicode.IsControl) {
			t.Fatalf("%q is not printable", text)
		}
	})
}

func FuzzPlanMachines(f *testing.F) {
	f.Add("16x1, 4x2.5,1e3", "100M/s")
	f.Fuzz(func(t *testing.T, speeds, bandwidth string) {
		in := &planInput{workflow: &dag.Workflow{Tasks: []dag.Task{{Seconds: 1}}}}
		if in.scaleTimes(speeds) == nil {
			for _, seconds := range in.seconds[0] {
				if !(seconds > 0) || math.IsInf(seconds, 0) || in.machines() > batch.MaxMachines {
					t.Fatalf("a task takes %v on one of %d machines", seconds, in.machines())
				}
			}
		}
		if rate, err := parseBandwidth(bandwidth); err == nil && bandwidth != "" && !(rate > 0) {
			t.Fatalf("the rate is %v", rate)
		}
	})
}
