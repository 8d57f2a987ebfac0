package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"
)

const maxModule = 256 << 20

const workMount, tmpMount = 0, 1

// A wasiHost is the child's state.
type wasiHost struct {
	wasiSetup
	runtime wazero.Runtime
	// source is the last module, which compiled is made from, and next is room to read another.
	source, next *bytes.Buffer
	compiled     wazero.CompiledModule
	digest       []byte
	// config has the last task's environment, env.
	config wazero.ModuleConfig
	env    []string
	// mounted are the last task's directories, of which work is the first, and baseEnv names them.
	mounted []*rootedFS
	mounts  wazero.FSConfig
	work    os.FileInfo
	baseEnv []string
	memory  linearMemory
}

func serveWASI() error {
	ctx := context.Background()
	debug.SetGCPercent(400) // The heap is small, and a module's memory lies outside it.
	dec, enc := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	h := wasiHost{source: new(bytes.Buffer), next: new(bytes.Buffer)}
	if err := dec.Decode(&h.wasiSetup); err != nil {
		return err
	}
	config := wazero.NewRuntimeConfig()
	if h.Cache != "" {
		cache, err := wazero.NewCompilationCacheWithDir(h.Cache)
		if err != nil {
			return err
		}
		config = config.WithCompilationCache(cache)
	}
	h.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	_, err := wasi_snapshot_preview1.Instantiate(ctx, h.runtime)
	for y := new(yielder); err == nil; y.yield() {
		var req wasiRequest
		if dec.Decode(&req) != nil {
			return nil // the node has gone
		}
		err = sendEvents(enc, func(stdout, stderr io.Writer) (Exit, error) { return h.run(ctx, req, stdout, stderr) })
	}
	return err
}

// load makes compiled the module of a name, or says why the task cannot start.
func (h *wasiHost) load(ctx context.Context, dir *os.Root, name string) *Exit {
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A pipe must not hold it up.
	if err != nil {
		return new(notStarted(127, "%s: no such module in the task's directory", name))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxModule {
		return new(notStarted(126, "%s is not a file of at most %d MiB", name, maxModule>>20))
	}
	h.next.Reset()
	h.next.Grow(int(info.Size()) + bytes.MinRead)
	if _, err = h.next.ReadFrom(file); err != nil {
		return new(notStarted(126, "%s: %v", name, err))
	}
	if h.compiled != nil {
		if bytes.Equal(h.next.Bytes(), h.source.Bytes()) {
			return nil
		}
		_ = h.compiled.Close(ctx)
	}
	h.source, h.next, h.compiled = h.next, h.source, nil
	if h.Cache != "" {
		// Other children wait, and then find the result in the cache. Without the lock they only do it twice.
		lock := flock.New(filepath.Join(h.Cache, fmt.Sprintf("%x.lock", sha256.Sum256(h.source.Bytes()))))
		_ = lock.Lock()
		defer lock.Close()
	}
	compiled, err := h.runtime.CompileModule(ctx, h.source.Bytes())
	if err != nil {
		return new(notStarted(126, "%s is not a WASI preview 1 module: %v", name, err))
	}
	h.compiled = compiled
	return nil
}

// mount opens the directories that a task sees, unless they are the last task's.
func (h *wasiHost) mount(dir string) error {
	// The directory may have been made anew under the same name. While it is open, no other can be the same file.
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a directory", dir)
	} else if os.SameFile(info, h.work) {
		return nil
	}
	for _, m := range h.mounted {
		m.root.Close()
	}
	// The task's directory is the module's root, as that is where modules take relative paths from.
	tmp := place(innerTmp, Config{Shares: h.Shares}.sharePaths()...)
	h.work, h.mounted, h.mounts, h.baseEnv = nil, nil, wazero.NewFSConfig(), []string{"HOME=" + tmp, "TMPDIR=" + tmp}
	for i, share := range append([]Share{{Path: dir, Writable: true}, {Path: h.Scratch.path("tmp"), Writable: true}}, h.Shares...) {
		root, err := os.OpenRoot(share.Path)
		if err != nil {
			return err
		}
		guest := guestPath(share.Path)
		switch i {
		case workMount:
			guest = "/"
		case tmpMount:
			guest = tmp
		default:
			h.baseEnv = append(h.baseEnv, share.Variable()+"="+guest)
		}
		h.mounted = append(h.mounted, newRootedFS(root))
		h.mounts = h.mounts.(sysfs.FSConfig).WithSysFSMount(h.mounted[i].access(share.Writable), guest)
	}
	var err error
	h.work, err = h.mounted[workMount].root.Stat(".")
	return err
}

func (h *wasiHost) run(ctx context.Context, req wasiRequest, stdout, stderr io.Writer) (Exit, error) {
	if err := h.mount(req.Dir); err != nil {
		return Exit{}, fmt.Errorf("sandbox: %w", err)
	}
	name := req.Argv[0]
	if len(req.Digest) == 0 || !bytes.Equal(req.Digest, h.digest) {
		h.digest = nil
		if failed := h.load(ctx, h.mounted[workMount].root, name); failed != nil {
			return *failed, nil
		}
		h.digest = req.Digest
	}
	for _, m := range h.mounted {
		m.used = false
	}
	h.memory.limit = uint64(req.Memory)
	defer h.memory.reset()
	config := h.configure(slices.Concat(h.baseEnv, req.Env)).WithArgs(req.Argv...).WithFSConfig(h.mounts).WithStdout(stdout).WithStderr(stderr)
	before := ownCPU()
	exit := h.execute(experimental.WithMemoryAllocator(ctx, &h.memory), config, name)
	if h.memory.refused {
		exit = *overLimit(OutOfMemory, Task{Memory: req.Memory})
	}
	exit.CPU, exit.PeakMemory = ownCPU()-before, int64(h.memory.size)
	exit.Untouched = !slices.ContainsFunc(h.mounted, func(m *rootedFS) bool { return m.used })
	if tmp := h.mounted[tmpMount]; tmp.used {
		return exit, emptyDir(tmp.root.Name())
	}
	return exit, nil
}

// configure sets only the variables that differ from the last task's, since wazero copies all of them for each.
func (h *wasiHost) configure(env []string) wazero.ModuleConfig {
	nameOf := func(entry string) string { name, _, _ := strings.Cut(entry, "="); return name }
	if env = lastValues(env); !slices.EqualFunc(env, h.env, func(a, b string) bool { return nameOf(a) == nameOf(b) }) {
		h.env, h.config = nil, wazero.NewModuleConfig().WithName("").WithStartFunctions().WithRandSource(rand.Reader).
			WithSysWalltime().WithSysNanotime().WithSysNanosleep().WithOsyield(runtime.Gosched)
	}
	for i, entry := range env {
		if h.env == nil || entry != h.env[i] {
			name, value, _ := strings.Cut(entry, "=")
			h.config = h.config.WithEnv(name, value)
		}
	}
	h.env = env
	return h.config
}

func (h *wasiHost) execute(ctx context.Context, config wazero.ModuleConfig, name string) Exit {
	module, err := h.runtime.InstantiateModule(ctx, h.compiled, config)
	if err != nil {
		return notStarted(126, "%s needs more than WASI preview 1: %v", name, err)
	}
	defer module.Close(ctx)
	start := module.ExportedFunction("_start")
	if start == nil {
		return notStarted(126, "%s has no _start; build it as a command, not a library", name)
	}
	_, err = start.Call(ctx)
	if exited := new(sys.ExitError); errors.As(err, &exited) {
		return Exit{Code: int(min(255, exited.ExitCode()))}
	} else if err != nil {
		trap, _, _ := strings.Cut(err.Error(), "\n")
		return Exit{Cause: Signalled, Code: 134, Detail: trap}
	}
	return Exit{}
}
