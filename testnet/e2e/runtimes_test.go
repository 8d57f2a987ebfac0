//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// shareable makes a directory that a root node's tasks may enter too.
func shareable(t *testing.T) string {
	dir := must(os.MkdirTemp("/var/tmp", "peergrid-share-"))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

func TestAShareBringsItsPrograms(t *testing.T) {
	n, tools := newNetwork(t), shareable(t)
	check(t, os.Mkdir(filepath.Join(tools, "bin"), 0o755))
	check(t, os.WriteFile(filepath.Join(tools, "bin", "greet"), []byte("#!/bin/sh\necho hello; touch $PEERGRID_SHARE_TOOLS/x 2>/dev/null || echo read-only\n"), 0o755))
	owner := n.up("owner", "--cpus", "1")
	n.up("lab", "--cpus", "1", "--share", "tools="+tools)
	if got := owner.run("run", "--use", "tools", "--", "greet"); got != "hello\nread-only" {
		t.Errorf("got %q", got)
	}
	if _, _, err := owner.try("run", on("lab", "--", "ls", tools+"/bin")...); err == nil {
		t.Error("a job that did not ask for the share sees it")
	}
	if _, stderr, _ := owner.try("submit", "--use", "tool", "--", "true"); !strings.Contains(stderr, `"tool" in shares`) || !strings.Contains(stderr, `"tools"`) {
		t.Errorf("a misspelt share: %s", stderr)
	}
}

func TestAPythonSweepInASharedCondaEnvironment(t *testing.T) {
	conda := os.Getenv("SANDBOX_TEST_CONDA")
	if conda == "" {
		t.Skip("needs SANDBOX_TEST_CONDA, a conda environment with numpy and matplotlib")
	}
	n := newNetwork(t)
	check(t, os.CopyFS(n.work, os.DirFS("../../examples/sweep")))
	owner := n.up("owner", "--cpus", "0")
	n.up("lab", "--cpus", "2", "--share", "science="+conda)
	owner.run("run", "--use", "science", "--each", "damping=0.1,0.3,1", "--", "python", "sweep.py", "{damping}")
	plots := map[string]bool{}
	for i := range 3 {
		plot := must(os.ReadFile(filepath.Join(n.work, "results", fmt.Sprint(i+1), "plot.png")))(t)
		if plots[string(plot)] = true; !bytes.HasPrefix(plot, []byte("\x89PNG")) {
			t.Errorf("plot %d is no PNG", i+1)
		}
	}
	if files := must(filepath.Glob(filepath.Join(n.work, "results/*/*")))(t); len(plots) != 3 || len(files) != 3 {
		t.Errorf("%d different plots came back, among %v", len(plots), files)
	}
}

// buildGo compiles a program for the given system into the network's working directory.
func (n *network) buildGo(name, goos, goarch, source string) {
	n.write("main.go", source)
	build := exec.Command("go", "build", "-o", name, "main.go")
	build.Dir, build.Env = n.work, append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		n.t.Fatalf("%v\n%s", err, out)
	}
}

// doubler writes its input twice, or spins.
const doubler = `package main
import "os"
func main() {
	for os.Args[1] == "spin" {}
	data, _ := os.ReadFile(os.Args[1])
	os.WriteFile("twice", append(data, data...), 0o644)
}`

// exercise runs doubler by the given command, and cancels it as it spins.
func (p *peer) exercise(command ...string) {
	t := p.net.t
	p.net.write("in", "ab")
	p.run("run", append(command, "in")...)
	if got := must(os.ReadFile(filepath.Join(p.net.work, "results/1/twice")))(t); string(got) != "abab" {
		t.Errorf("got %q", got)
	}
	id := p.run("submit", append(command, "spin")...)
	p.awaitRunning(id)
	p.run("cancel", id)
	await(t, "the task has stopped", func() bool { return p.status().Running == 0 })
}

func TestAWebAssemblyModule(t *testing.T) {
	n := newNetwork(t)
	n.buildGo("double.wasm", "wasip1", "wasm", doubler)
	node := n.up("node", "--cpus", "1")
	node.exercise("--", "./double.wasm")

	// These use no file, and differ only in whether their one instruction traps.
	const head = "\x00asm\x01\x00\x00\x00\x01\x04\x01\x60\x00\x00\x03\x02\x01\x00\x07\x0a\x01\x06_start\x00\x00\x0a\x05\x01\x03\x00"
	for _, instruction := range []string{"\x01", "\x00", "\x01"} {
		n.write("m.wasm", head+instruction+"\x0b")
		if _, stderr, err := node.try("run", "--array", "1-3", "--", "./m.wasm"); (err != nil) != (instruction == "\x00") {
			t.Errorf("instruction %q gave %v: %s", instruction, err, stderr)
		}
	}
	if _, stderr, _ := node.try("run", "--output", "out", "--", "./m.wasm"); !strings.Contains(stderr, "nothing that matches") {
		t.Errorf("a missing output gave %q", stderr)
	}
}

func TestEachGPUGoesToOneTaskAtATime(t *testing.T) {
	n, bin := newNetwork(t), t.TempDir()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to make stand-in device files")
	}
	check(t, os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte(`#!/bin/sh
case $1 in
-q) echo '<log><gpu><uuid>a</uuid><minor_number>0</minor_number></gpu><gpu><uuid>b</uuid><minor_number>1</minor_number></gpu></log>';;
*) echo '0, a, Large, 49140, 550.54, 8.6'; echo '1, b, Small, 16384, 550.54, 8.9';;
esac`), 0o755))
	standIns := []string{"unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /dev; mkdir /dev/shm
		for d in null:3 zero:5 full:7 random:8 urandom:9 nvidia0:3 nvidia1:3; do mknod -m 666 /dev/${d%:*} c 1 ${d#*:}; done
		PATH=$0:$PATH exec "$@"`, bin}
	owner := n.up("owner", "--cpus", "0")
	n.upIn(standIns, "rig", "--listen", "127.0.0.1:0", "--cpus", "4")
	if found := owner.run("find", `gpus == 2 && gpu_memory == 16*GiB && gpu_compute == 8.6 && gpu_driver == "550.54"`); !strings.Contains(found, "rig") {
		t.Errorf("find: %s", found)
	}
	cards := strings.Split(owner.run("run", "--array", "1-6", "--gpus", "1", "--shell",
		`printf $CUDA_VISIBLE_DEVICES; for i in 0 1; do cat /dev/nvidia$i 2>/dev/null && printf $i; done; echo; sleep 0.3`), "\n")
	tasks := owner.tasks("last")
	for i, card := range cards {
		if card != "a0" && card != "b1" {
			t.Errorf("task %d had %q", i+1, card)
		}
		for k, other := range cards[:i] {
			if a, b := tasks[i], tasks[k]; card == other && a.Started.AsTime().Before(b.Finished.AsTime()) && b.Started.AsTime().Before(a.Finished.AsTime()) {
				t.Errorf("tasks %d and %d had one card at once", k+1, i+1)
			}
		}
	}
}

func TestANetworkNeedsConsent(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	home := i.home(friendly)
	far := i.public()
	owner := n.upIn(far.enter(), "owner", "--cpus", "0", "--listen", ":4700")
	neighbour, inside := home.host(), home.host()
	n.upIn(neighbour.enter(), "neighbour", "--cpus", "0", "--listen", ":4700")
	worker := n.upIn(inside.enter(), "worker", "--cpus", "1", "--listen", ":4700")
	// The nodes' own ports are the servers: each greets whoever connects.
	reach := func(flags ...string) string {
		script := fmt.Sprintf(`for ip in %s %s 127.0.0.1; do head -c 13 2>/dev/null < /dev/tcp/$ip/4700 | grep -qa multistream && printf y || printf n; done 2>/dev/null`, far.IP, neighbour.IP)
		return owner.run("run", append(flags, "--", "bash", "-c", script)...)
	}
	if _, stderr, _ := owner.try("submit", "--network", "--", "true"); !strings.Contains(stderr, "its volunteer allows --network") {
		t.Errorf("without consent: %s", stderr)
	}
	worker.configure("allow-network: internet")
	if got := reach("--network") + " " + reach(); got != "ynn nnn" {
		t.Errorf("with the internet allowed, a job that asks and one that does not reach %s", got)
	}
	worker.replaceSetting("internet", "lan")
	await(t, "the LAN is allowed", func() bool { return strings.Contains(owner.run("find", `network == "lan"`), "worker") })
	if got := reach("--network"); got != "yyy" {
		t.Errorf("with the LAN allowed, it reaches %s", got)
	}
}

// serveImage runs a registry on loopback with one image, which holds one program, and returns the image's name and digest.
func serveImage(t *testing.T, program []byte) (name, digest string) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	check(t, archive.WriteHeader(&tar.Header{Name: "bin/double", Mode: 0o755, Size: int64(len(program))}))
	must(archive.Write(program))(t)
	check(t, archive.Close())
	blobs := map[string][]byte{}
	add := func(data []byte) string {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256(data))
		blobs[digest] = data
		return digest
	}
	config := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":{"Env":["PATH=/bin"]},"rootfs":{"type":"layers","diff_ids":[%q]}}`, runtime.GOARCH, add(layer.Bytes()))
	const kind = "application/vnd.oci.image.manifest.v1+json"
	blobs["1"] = fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":%q,"size":%d},`+
		`"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar","digest":%q,"size":%d}]}`, kind, add(config), len(config), add(layer.Bytes()), layer.Len())
	digest = add(blobs["1"])
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, ok := blobs[filepath.Base(r.URL.Path)]
		if !ok && r.URL.Path != "/v2/" {
			w.WriteHeader(http.StatusNotFound)
		}
		w.Header().Set("Content-Type", kind)
		_, _ = w.Write(data) // The engine reports what it misses.
	}))
	t.Cleanup(registry.Close)
	return registry.Listener.Addr().String() + "/peergrid-test", digest
}

func TestAContainerImage(t *testing.T) {
	if os.Getenv("SANDBOX_TEST_ENGINE") == "" {
		t.Skip("needs a Docker engine that may be filled with test images, and SANDBOX_TEST_ENGINE=1")
	}
	n := newNetwork(t)
	n.buildGo("built", "linux", runtime.GOARCH, doubler)
	image, digest := serveImage(t, must(os.ReadFile(filepath.Join(n.work, "built")))(t))
	owner := n.up("owner", "--cpus", "1")
	if _, stderr, _ := owner.try("submit", "--image", image+":1", "--", "double"); !strings.Contains(stderr, `"container" in runtimes`) {
		t.Errorf("without consent: %s", stderr)
	}
	owner.run("cancel", "last")
	owner.configure("containers: yes")
	owner.exercise("--image", image+":1", "--", "double")
	owner.run("run", "--array", "1-3", "--image", image+":1", "--out-dir", "more", "--", "double", "in")
	for _, task := range owner.tasks("last") {
		if task.Image != image+"@"+digest {
			t.Errorf("task %d ran in %q", task.Index, task.Image)
		}
	}
	if _, stderr, err := owner.try("run", "--array", "1-50", "--image", image+":2", "--", "double"); err == nil || !strings.Contains(stderr, "cannot start the task") {
		t.Errorf("an image that does not exist: %v, %s", err, stderr)
	}
}

func TestASlurmGateway(t *testing.T) {
	if os.Getenv("SANDBOX_TEST_SLURM") == "" {
		t.Skip("needs a Slurm cluster with the partition main, and SANDBOX_TEST_SLURM=1")
	}
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	gateway := n.up("cluster", "--slurm", "main")
	if cpus := gateway.status().Cpus; fmt.Sprint(cpus) != strings.TrimSpace(string(must(exec.Command("sinfo", "-h", "-o", "%c").Output())(t))) {
		t.Errorf("it lends %d cores", cpus)
	}
	n.buildGo("double", "linux", runtime.GOARCH, doubler)
	gateway.exercise("--", "./double")
	id := owner.run("submit", "--array", "1-4", "--checkpoint", "c", "--shell", `ls `+gateway.Dir+`/store 2>/dev/null && exit 1; [ -e c/x ] && exit; trap 'touch c/x; exit 85' TERM; sleep 600 & wait`)
	await(t, "Slurm runs four jobs", func() bool {
		return bytes.Count(must(exec.Command("squeue", "-h", "-o", "%T").Output())(t), []byte("RUNNING")) == 4 && len(marked(t, "sleep 600")) >= 8
	})
	gateway.down()
	gateway.start()
	owner.run("wait", id)
}
