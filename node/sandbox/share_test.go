//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func testShares(t *testing.T, f *fixture) {
	// They lie below /tmp, where a task otherwise has a folder of its own.
	base := t.TempDir()
	tools, data := Share{Name: "my-tools", Path: base + "/link"}, Share{Name: "data", Path: base + "/da,ta é", Writable: true}
	must(t, os.MkdirAll(base+"/tools/bin", 0o755))
	must(t, os.Symlink("tools", tools.Path))
	must(t, os.Mkdir(data.Path, 0o755))
	f.give(base + "/tools")
	f.give(data.Path)
	f.write(tools.Path+"/bin/date", "#!/bin/sh\necho shared", 0o755)
	f.write(tools.Path+"/bin/notes", "text", 0o644)
	f.write(base+"/secret", "secret", 0o755)
	must(t, os.Symlink(base+"/secret", tools.Path+"/bin/outside"))
	must(t, os.Symlink("date", tools.Path+"/bin/inside"))
	if got := tools.Programs(); !slices.Equal(got, []string{"date", "inside"}) {
		t.Errorf("the programs are %q", got)
	}

	f = f.open(t, func(cfg *Config) { cfg.Shares = []Share{tools, data} })
	f.prints(tools.Path, f.act("getenv", "PEERGRID_SHARE_MY_TOOLS"))
	f.prints("text", f.act("cat", tools.Path+"/bin/notes"))
	f.prints("", f.act("write", "1", data.Path+"/result"))
	f.prints("", f.act("temp"))
	if len(readFile(data.Path+"/result")) != 1<<20 {
		t.Error("the writable share does not hold the result")
	}
	if f.tier != None {
		for _, argv := range [][]string{f.act("write", "1", tools.Path+"/new"), f.act("cat", base+"/secret"), f.act("cat", tools.Path+"/bin/outside")} {
			if r := f.run(Task{Argv: argv}); r.Cause != Exited || r.Code == 0 {
				t.Errorf("%q gave %+v", argv, r.Exit)
			}
		}
	}
	f.needsProcesses()
	f.prints("shared", []string{"date"})
	f.prints("600", sh(`chmod 600 "$1"; stat -c %a "$1"`, data.Path+"/result"))
}

func TestBadShares(t *testing.T) {
	base := t.TempDir()
	for _, dir := range []string{"users/me/env", "node/work", "data/inner"} {
		must(t, os.MkdirAll(base+"/"+dir, 0o755))
	}
	t.Setenv("HOME", base+"/users/me")
	hide := []string{base + "/node"}
	for want, shares := range map[string][]Share{
		"absolute":     {{Name: "a", Path: "data"}},
		"no such file": {{Name: "a", Path: base + "/missing"}},
		"system":       {{Name: "a", Path: "/"}},
		"home":         {{Name: "a", Path: base + "/users"}},
		"private":      {{Name: "a", Path: base + "/node/work"}},
		"rename":       {{Name: "a-b", Path: base + "/data"}, {Name: "A_b", Path: base + "/data"}},
		"lies in":      {{Name: "a", Path: base + "/data", Writable: true}, {Name: "b", Path: base + "/data/inner"}},
	} {
		if err := CheckShares(shares, hide); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", shares, err, want)
		}
	}
	must(t, CheckShares([]Share{{Name: "a", Path: base + "/users/me/env"}}, hide))
}

func testConda(t *testing.T, f *fixture) {
	f.needsProcesses()
	env := Share{Name: "science", Path: os.Getenv("SANDBOX_TEST_CONDA")}
	if env.Path == "" || f.box.cfg.Runtime == Container {
		t.Skip("it needs the host's libraries, and SANDBOX_TEST_CONDA to name an environment with numpy and matplotlib")
	}
	f = f.open(t, func(cfg *Config) { cfg.Shares = []Share{env} })
	f.write(f.job+"/a/model.py", "import numpy\ndef curve(n): return numpy.arange(n) ** 2", 0o644)
	f.write(f.job+"/a/plot.py", `import sys, model, matplotlib.pyplot as p
p.plot(model.curve(4)); p.savefig("plot.png"); print(sys.prefix, model.curve(4).sum())`, 0o644)
	r := f.run(Task{Argv: []string{"python", "plot.py"}, Memory: 1 << 30, Processes: 256, Disk: 1 << 30, CPUs: 1})
	if r.stdout != env.Path+" 14\n" || !strings.HasPrefix(readFile(f.job+"/a/plot.png"), "\x89PNG") || !slices.Contains(env.Programs(), "python") {
		t.Errorf("got %+v", r)
	}
}

// standInGPUs puts a stand-in for nvidia-smi on PATH.
func standInGPUs(t *testing.T, script string) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/nvidia-smi", []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("PATH", dir)
}

func TestProbeGPUs(t *testing.T) {
	standInGPUs(t, `case $1 in
-q) echo '<?xml version="1.0" ?><!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd"><nvidia_smi_log>
	<gpu id="1"><uuid>GPU-a</uuid><minor_number>1</minor_number></gpu>
	<gpu id="2"><uuid>GPU-b</uuid><minor_number>N/A</minor_number></gpu></nvidia_smi_log>';;
*) echo '0, GPU-a, NVIDIA RTX A6000, 49140, 550.54.15, 8.6'; echo '1, GPU-b, NVIDIA GB10, [N/A], 550.54.15, 12.1';;
esac`)
	want := []GPU{
		{0, "GPU-a", "NVIDIA RTX A6000", 49140 << 20, "550.54.15", "8.6", "/dev/nvidia1"},
		{1, "GPU-b", "NVIDIA GB10", 0, "550.54.15", "12.1", ""},
	}
	if got, err := ProbeGPUs(t.Context()); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	standInGPUs(t, "echo the driver is not loaded; exit 9")
	if _, err := ProbeGPUs(t.Context()); err == nil || !strings.Contains(err.Error(), "not loaded") {
		t.Errorf("a broken driver gave %v", err)
	}
	t.Setenv("PATH", t.TempDir())
	if got, err := ProbeGPUs(t.Context()); got != nil || err != nil {
		t.Errorf("a machine without cards gave %+v, %v", got, err)
	}
}

func testGPUs(t *testing.T, f *fixture) {
	f.needsProcesses()
	f.needsConfinement()
	if f.box.cfg.Runtime == Slurm {
		t.Skip("the test cluster has no cards")
	}
	dev := t.TempDir()
	for _, name := range []string{"nvidia0", "nvidia1", "nvidiactl"} {
		// Each is the null device under another name.
		if err := unix.Mknod(dev+"/"+name, unix.S_IFCHR, int(unix.Mkdev(1, 3))); err != nil {
			t.Skipf("making stand-in devices needs root: %v", err)
		}
		must(t, os.Chmod(dev+"/"+name, 0o666))
	}
	f = f.open(t, func(cfg *Config) {
		cfg.GPUs = []GPU{{Index: 0, UUID: "GPU-a", Device: dev + "/nvidia1"}, {Index: 1, UUID: "GPU-b", Device: dev + "/nvidia0"}}
	})
	inner := "/dev"
	if f.tier == Landlock {
		inner = dev
	}
	for _, c := range []struct {
		gpus []int
		want string
	}{{[]int{0}, "GPU-a 1 ctl"}, {nil, ""}, {[]int{1}, "GPU-b 0 ctl"}, {[]int{0, 1}, "GPU-a,GPU-b 0 1 ctl"}} {
		r := f.run(Task{GPUs: c.gpus, Argv: sh(`echo $CUDA_VISIBLE_DEVICES $(for n in 0 1 ctl; do [ -c "$1/nvidia$n" ] && (: <>"$1/nvidia$n") && echo $n; done)`, inner)})
		if r.stdout != c.want+"\n" {
			t.Errorf("the cards %v gave %+v", c.gpus, r)
		}
	}
	if _, err := f.box.Run(t.Context(), Task{Dir: "a", Argv: []string{"true"}, GPUs: []int{2}}); !strings.Contains(fmt.Sprint(err), "no GPU 2") {
		t.Errorf("a missing card gave %v", err)
	}
}
