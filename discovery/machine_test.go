//go:build unix

package discovery

import (
	"os"
	"testing"
	"testing/fstest"
)

// fakeRoot makes a tree from pairs of a name and a line.
func fakeRoot(t *testing.T, pairs ...string) string {
	files, root := fstest.MapFS{}, t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		files[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1] + "\n")}
	}
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestCgroupLimitsCount(t *testing.T) {
	const self, fs = "proc/self/cgroup", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files []string
		want  Machine
	}{
		"none":          {nil, Machine{16, 1000}},
		"unlimited":     {[]string{self, "0::/a", fs + "a/cpu.max", "max 100000", fs + "a/memory.max", "max"}, Machine{16, 1000}},
		"an ancestor's": {[]string{self, "0::/a/b", fs + "a/cpu.max", "250000 100000", fs + "a/memory.max", "300", fs + "a/b/memory.max", "500"}, Machine{2, 300}},
		"half a core":   {[]string{self, "0::/", fs + "cpu.max", "50000 100000", fs + "memory.max", "9999"}, Machine{1, 1000}},
		"a spaced name": {[]string{self, "0::/my jobs", fs + "my jobs/memory.max", "300"}, Machine{16, 300}},
		"version 1, in a container": {[]string{
			self, "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x", fs + "memory/memory.limit_in_bytes", "200",
			fs + "cpu,cpuacct/cpu.cfs_quota_us", "400000", fs + "cpu,cpuacct/cpu.cfs_period_us", "100000",
		}, Machine{4, 200}},
		"version 1, unlimited": {[]string{self, "3:cpu:/", fs + "cpu/cpu.cfs_quota_us", "-1", fs + "cpu/cpu.cfs_period_us", "100000"}, Machine{16, 1000}},
	} {
		if got := (Machine{16, 1000}).within(fakeRoot(t, c.files...)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestOnBattery(t *testing.T) {
	const supply = "sys/class/power_supply/x/"
	for _, c := range []struct {
		kind, scope, status string
		want                bool
	}{
		{"Battery", "", "Discharging", true}, {"Battery", "", "Not charging", false}, {"Battery", "Device", "Discharging", false}, {"Mains", "", "", false},
	} {
		if onBattery(fakeRoot(t, supply+"type", c.kind, supply+"scope", c.scope, supply+"status", c.status)) != c.want {
			t.Errorf("wrong about %+v", c)
		}
	}
}
