package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !cmd.Hidden && !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("the help of %q has no example of it", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(rootCommand(&app{console: newConsole(io.Discard, io.Discard)}))
}

func TestVersionNeedsNoDirectory(t *testing.T) {
	for _, variable := range []string{"HOME", "XDG_STATE_HOME", "PEERGRID_DIR"} {
		t.Setenv(variable, "")
	}
	var out strings.Builder
	var got struct{ Version, Go string }
	if status := execute(t.Context(), []string{"version", "--json"}, &out, &out); status != 0 {
		t.Fatal(status, out.String())
	}
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got.Version == "" || got.Go != runtime.Version() {
		t.Error(out.String(), err)
	}
}

func TestSavedCapsAreReadBack(t *testing.T) {
	a := &app{dir: t.TempDir()}
	path := filepath.Join(a.dir, node.ConfigFile)
	if err := os.WriteFile(path, []byte("cpus: 2 # mine\nsite: lab\nwhen_idle: yes\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	from := node.Lending{CPUs: new(2), WhenIdle: true}
	to := node.Lending{CPUs: new(0), Memory: job.GiB, Disk: job.GiB + 1, Hours: []string{"Mon,Tue 18:00-08:00", "Sun"}}
	t.Setenv("PEERGRID_CPUS", "2")
	if err := a.saveCaps(from, to); err == nil || !strings.Contains(err.Error(), "PEERGRID_CPUS") {
		t.Errorf("with a variable that would undo the change: %v", err)
	}
	t.Setenv("PEERGRID_CPUS", "")
	if err := a.saveCaps(from, to); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	got, err := a.readSettings()
	if err != nil || !reflect.DeepEqual(caps(got.Lending), caps(to)) || got.Disk != to.Disk || got.Site != "lab" || !strings.Contains(string(text), "# mine") {
		t.Errorf("%s%+v, %v", text, got, err)
	}
}
