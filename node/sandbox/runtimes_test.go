//go:build linux && (amd64 || arm64)

package sandbox

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"golang.org/x/sys/unix"
)

// common holds what is made once for all tests.
var common string

func TestMain(m *testing.M) {
	if common = os.Getenv("SANDBOX_TEST_COMMON"); common == "" {
		var err error
		if common, err = os.MkdirTemp("", "sandbox"); err != nil {
			panic(err)
		}
		defer os.RemoveAll(common)
	}
	m.Run()
}

var actor = sync.OnceValues(func() ([]byte, error) {
	if _, err := os.Stat(common + "/actor.wasm"); err != nil {
		build := exec.Command("go", "build", "-o", common+"/actor.wasm", "./testdata/actor")
		build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
		if _, err := outputOf(build); err != nil {
			return nil, err
		}
	}
	return os.ReadFile(common + "/actor.wasm")
})

// testImage is pulled from a registry on loopback that serves busybox and nothing else.
var testImage = sync.OnceValues(func() (Config, error) {
	cfg := Config{Image: os.Getenv("SANDBOX_TEST_IMAGE")}
	var err error
	if cfg.Engine, err = ProbeEngine(context.Background()); err != nil || cfg.Image != "" {
		return cfg, err
	}
	busybox := readFile("/bin/busybox")
	names, err := brisk("/bin/busybox", "--list")
	var layer, packed bytes.Buffer
	files := tar.NewWriter(&layer)
	err = errors.Join(err, files.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(busybox))}))
	_, _ = files.Write([]byte(busybox))
	for name := range strings.FieldsSeq(strings.Replace(names, "busybox\n", "", 1)) {
		err = errors.Join(err, files.WriteHeader(&tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	err = errors.Join(err, files.Close())
	zip := gzip.NewWriter(&packed)
	_, _ = zip.Write(layer.Bytes())
	if err = errors.Join(err, zip.Close()); err != nil {
		return cfg, err
	}
	blobs := map[string]string{}
	add := func(kind, content string) string {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
		blobs[digest] = content
		return fmt.Sprintf(`{"mediaType":"application/vnd.oci.image.%s","size":%d,"digest":%q}`, kind, len(content), digest)
	}
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"config":{"Env":["PATH=/bin"]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
		runtime.GOARCH, sha256.Sum256(layer.Bytes()))
	manifest := fmt.Sprintf(`{"schemaVersion":2,"config":%s,"layers":[%s]}`, add("config.v1+json", config), add("layer.v1.tar+gzip", packed.String()))
	add("", manifest)
	blobs["v1"] = manifest
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(blobs[r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:]]))
	}))
	defer registry.Close()
	name := registry.Listener.Addr().String() + "/peergrid-test"
	cfg.Image, err = cfg.Engine.Pull(context.Background(), name+":v1")
	if want := fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(manifest))); err == nil && cfg.Image != want {
		err = fmt.Errorf("the image is pinned as %s, not %s", cfg.Image, want)
	}
	return cfg, err
})

// configure adds what the variant's runtime needs. Docker and Slurm are used only when asked for,
// since they may be someone's real ones.
func (v variant) configure(t testing.TB, cfg *Config) starter {
	cfg.Runtime = v.runtime
	switch v.runtime {
	case WASI:
		cfg.Cache = common + "/cache"
		return startWASI
	case Container:
		if os.Getenv("SANDBOX_TEST_ENGINE") == "" {
			t.Skip("it needs a container engine, a static /bin/busybox and SANDBOX_TEST_ENGINE=1")
		}
		image, err := testImage()
		must(t, err)
		cfg.Engine, cfg.Image = image.Engine, image.Image
		return startContainer
	}
	if os.Getenv("SANDBOX_TEST_SLURM") == "" {
		t.Skip("it needs a Slurm cluster and SANDBOX_TEST_SLURM=1")
	}
	var err error
	cfg.Partition, err = ProbePartition(t.Context(), "")
	must(t, err)
	if p := cfg.Partition; p.Nodes < 1 || p.CPUs < p.NodeCPUs || p.NodeCPUs < 1 || p.NodeMemory < 1<<20 {
		t.Fatalf("the partition is %+v", p)
	}
	return startSlurm
}

func testBasics(t *testing.T, f *fixture) {
	if r := f.run(Task{Argv: f.act("exit", "3")}); r.Cause != Exited || r.Code != 3 || r.stdout != "out\n" || r.stderr != "err\n" {
		t.Errorf("got %+v", r)
	}
	const odd = "--a 'b' \"c\"\n$HOME é"
	f.prints(odd, f.act("echo", odd))
	if r := f.run(Task{Argv: f.act("getenv", "V"), Env: []string{"V=first", "V=" + odd}}); r.stdout != odd {
		t.Errorf("got %+v", r)
	}
	f.prints("", f.act("temp"))
	f.prints("", f.act("temp"))
	if r := f.run(Task{Argv: []string{"missing"}}); r.Code != 127 {
		t.Errorf("a missing program gave %+v", r)
	}
	if r := f.run(Task{Argv: f.act("grow"), Memory: 64 << 20}); r.Cause != OutOfMemory {
		t.Errorf("256 MiB gave %+v", r.Exit)
	}
	f.needsConfinement()
	f.write(f.state+"/key", "secret", 0o644)
	must(t, os.Symlink("../../key", f.job+"/a/link"))
	for _, argv := range [][]string{f.act("cat", f.state+"/key"), f.act("cat", "../../key"), f.act("cat", "link"), f.act("write", "1", "link")} {
		if r := f.run(Task{Argv: argv}); strings.Contains(r.stdout, "secret") || r.Code == 0 || readFile(f.state+"/key") != "secret" {
			t.Errorf("%q gave %+v", argv, r)
		}
	}
	if f.runtime == Container {
		f.prints("lo\nCapEff:\t0000000000000000", sh(`[ $(id -u) != 0 ] && ! touch /bin/x 2>/dev/null && awk '/^ *lo:/ {print "lo"} /^ *eth/' /proc/net/dev; grep CapEff /proc/self/status`))
	}
}

// testCancelled also shows that output arrives while the task runs.
func testCancelled(t *testing.T, f *fixture) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	argv, mark := f.act("flood"), marker()
	if f.runtime != WASI {
		argv = f.family(mark, "wait")
	}
	stop := writerFunc(func(p []byte) (int, error) { cancel(); return len(p), nil })
	if _, err := f.box.Run(ctx, Task{Dir: "a", Argv: argv, Stdout: stop}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.checkAllDead(mark)
	f.prints("again", f.act("echo", "again"))
}

func TestModules(t *testing.T) {
	f := variant{runtime: WASI}.open(t)
	for content, want := range map[string]string{
		"#!/bin/sh": "not a WASI", emptyModule[:8]: "no _start", emptyModule: "",
		strings.Replace(emptyModule, "\x04\x01\x02\x00\x0b", "\x05\x01\x03\x00\x00\x0b", 1): "unreachable",
	} {
		f.write(f.job+"/a/m.wasm", content, 0o644)
		if r := f.run(Task{Argv: []string{"m.wasm"}}); !strings.Contains(r.Detail, want) || (r.Code == 0) != (want == "") {
			t.Errorf("got %+v, want %q", r, want)
		}
	}
}

func TestAModuleFindsNothingOfTheLast(t *testing.T) {
	// It traps unless its first word of memory is 0, and then sets that.
	const marking = "\x00asm\x01\x00\x00\x00\x01\x04\x01\x60\x00\x00\x03\x02\x01\x00\x05\x03\x01\x00\x01\x07\x0a\x01\x06_start\x00\x00" +
		"\x0a\x14\x01\x12\x00\x41\x00\x28\x02\x00\x04\x40\x00\x0b\x41\x00\x41\x01\x36\x02\x00\x0b"
	f := variant{runtime: WASI}.open(t)
	f.write(f.job+"/a/m.wasm", marking, 0o644)
	for range 2 {
		f.prints("", []string{"m.wasm"})
	}
	for _, c := range [][2]string{{"V=one", "one"}, {"V=two", "two"}, {"W=three", ""}} {
		if r := f.run(Task{Argv: f.act("getenv", "V"), Env: c[:1]}); r.stdout != c[1] {
			t.Errorf("with %q, V is %q", c[0], r.stdout)
		}
	}
}

func TestAFileShowsInADirectoryLongKnownToBeEmpty(t *testing.T) {
	t.Parallel()
	path := t.TempDir()
	must(t, os.Chmod(path, scratchMode))
	dir, err := os.Open(path)
	must(t, err)
	defer dir.Close()
	var emptyAt unix.Timespec
	eventually(t, "it is known to be empty", func() bool { return pristine(int(dir.Fd()), &emptyAt) && emptyAt.Sec != 0 })
	must(t, os.WriteFile(path+"/left", nil, 0o600))
	if pristine(int(dir.Fd()), &emptyAt) {
		t.Error("it still counts as empty")
	}
}

// emptyModule has a _start that returns.
const emptyModule = "\x00asm\x01\x00\x00\x00\x01\x04\x01\x60\x00\x00\x03\x02\x01\x00\x07\x0a\x01\x06_start\x00\x00\x0a\x04\x01\x02\x00\x0b"

// BenchmarkWASI runs one loop on bare wazero and in a Box, and then tasks that do nothing.
func BenchmarkWASI(b *testing.B) {
	f := variant{runtime: WASI}.open(b)
	f.write(f.job+"/a/m.wasm", emptyModule, 0o644)
	b.Run("loop-on-wazero", func(b *testing.B) {
		source, _ := actor()
		r := wazero.NewRuntime(b.Context())
		wasi_snapshot_preview1.MustInstantiate(b.Context(), r)
		compiled, err := r.CompileModule(b.Context(), source)
		must(b, err)
		for b.Loop() {
			_, err := r.InstantiateModule(b.Context(), compiled, wazero.NewModuleConfig().WithName("").WithArgs(f.act("spin", "200")...))
			must(b, err)
		}
	})
	for name, argv := range map[string][]string{"loop": f.act("spin", "200"), "go-module": f.act("echo"), "empty-module": {"m.wasm"}} {
		b.Run(name, func(b *testing.B) {
			for f.run(Task{Argv: argv}); b.Loop(); {
				if r := f.run(Task{Argv: argv, CPUs: 1, Memory: 1 << 30}); r.Code != 0 {
					b.Fatal(r)
				}
			}
		})
	}
}
