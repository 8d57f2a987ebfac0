package testnet

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet/lab"
)

func TestConditionsAddFaultsToLatency(t *testing.T) {
	const ms = time.Millisecond
	plan := Plan{Machines: Mixed(4, []int{1}, []string{"a", "b"}, job.GiB), BetweenSites: 20 * ms}
	plan.Machines[1].Delay, plan.Machines[2].Delay, plan.Machines[3].Side = 5*ms, 100*ms, 1
	for position, want := range []map[uint16]lab.Path{
		{2: {Delay: 5 * ms}, 3: {Delay: 120 * ms}, 4: {Cut: true, Delay: 20 * ms}},
		{1: {Delay: 5 * ms}, 3: {Delay: 120 * ms}, 4: {Cut: true, Delay: 25 * ms}},
	} {
		if got := plan.conditions(position).From; !maps.Equal(got, want) {
			t.Errorf("node%d gets %v, want %v", position+1, got, want)
		}
	}
}

func TestTheComposeFileKeepsTextAsText(t *testing.T) {
	plan := Plan{Machines: Mixed(2, []int{0, 8}, []string{"a: [b], $HOME # c"}, job.GiB), Compose: &Compose{Project: "p", engineCPUs: 4}}
	plan.Machines[1].Name = "007"
	var file struct {
		Services map[string]struct {
			Image   string
			CPUs    int
			Command []string
		}
	}
	if err := yaml.Unmarshal(plan.composeText(), &file); err != nil {
		t.Fatal(err)
	}
	for name, cpus := range map[string]int{"node1": 1, "007": 4} {
		if s := file.Services[name]; s.Image != "p" || s.CPUs != cpus || !slices.Contains(s.Command, "--site=a: [b], $$HOME # c") {
			t.Errorf("%s is %+v", name, s)
		}
	}
}

func TestABinaryForAnotherSystemIsRefused(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "peergrid")
	if err := os.WriteFile(binary, []byte("\xcf\xfa\xed\xfe, as on a Mac"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := (&Compose{Binary: binary}).checkBinary("aarch64"); err == nil || !strings.Contains(err.Error(), "GOARCH=arm64") {
		t.Errorf("the error is %v", err)
	}
}
