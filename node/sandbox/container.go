package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// containerCell makes a new container for each task.
type containerCell struct {
	cfg        Config
	scratch    scratch
	guard      *guard
	work       string   // where the task's directory is in the container
	flags, env []string // what is the same for each task
}

// processHeadroom lets the watch see too many processes before the engine makes forks fail, which
// would leave no reason to tell.
const processHeadroom = 256

const startPatience = 5 * time.Minute

func startContainer(cfg Config, s scratch) (cell, error) {
	if cfg.Engine.Command == "" || !strings.Contains(cfg.Image, digestMark) {
		return nil, fmt.Errorf("containers need an engine and an image pinned by digest, not %q", cfg.Image)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	image, err := cfg.Engine.inspect(ctx, cfg.Image)
	if err != nil {
		return nil, err
	}
	shared := cfg.sharePaths()
	home, tmp := place(innerHome, shared...), place(innerTmp, shared...)
	c := &containerCell{cfg: cfg, scratch: s, work: place(innerWork, shared...), env: []string{"HOME=" + home, "TMPDIR=" + tmp}}
	c.flags = []string{
		"--pull=never", "--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--init",
		"--log-driver=none", "--no-healthcheck", "--ulimit=core=0", "--cpu-shares=110", "--workdir=" + c.work,
		mountFlag(s.path("tmp"), tmp, true), mountFlag(s.path("home"), home, true),
	}
	switch uid, gid, _ := cfg.Owner(); {
	case cfg.Engine.Rootless: // its root is the node's user
		c.flags = append(c.flags, "--user=0:0")
	case runtime.GOOS == "windows":
		c.flags = append(c.flags, fmt.Sprintf("--user=%d:%[1]d", nobody))
	default:
		c.flags = append(c.flags, fmt.Sprintf("--user=%d:%d", uid, gid))
	}
	// An image's volumes would be disk that nothing limits. These count as memory.
	for path := range image.Config.Volumes {
		if !slices.Contains(append(shared, c.work, home, tmp), path) {
			c.flags = append(c.flags, "--tmpfs="+path)
		}
	}
	var bins []string
	for i, share := range cfg.Shares {
		c.flags = append(c.flags, mountFlag(share.Path, shared[i], share.Writable))
		c.env, bins = append(c.env, share.Variable()+"="+shared[i]), append(bins, shared[i]+"/bin")
	}
	c.prepend(image, "PATH", bins, "/usr/local/bin:/usr/bin:/bin")
	if err := c.addGPUs(image); err != nil {
		return nil, err
	}
	if c.guard, err = startGuard(); err != nil {
		return nil, err
	}
	return c, nil
}

// prepend puts directories before those that the image has in a variable.
func (c *containerCell) prepend(image imageInfo, name string, dirs []string, otherwise string) {
	for _, entry := range image.Config.Env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			otherwise = value
		}
	}
	if len(dirs) > 0 {
		c.env = append(c.env, name+"="+strings.TrimSuffix(strings.Join(append(dirs, otherwise), ":"), ":"))
	}
}

// addGPUs passes the device nodes and the driver's libraries itself, so that no toolkit is needed.
func (c *containerCell) addGPUs(image imageInfo) error {
	// Where NVIDIA's runtime is the default, the image's own value would bring in all cards.
	c.flags = append(c.flags, "--env=NVIDIA_VISIBLE_DEVICES=void")
	devices, err := gpuDevices(c.cfg.GPUs)
	if len(devices) == 0 {
		return err
	}
	for _, path := range devices {
		c.flags = append(c.flags, "--device="+path+":/dev/"+filepath.Base(path))
	}
	const libraries = "/usr/local/nvidia/lib64"
	for _, name := range []string{"libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1", "libnvidia-nvvm.so.4", "libnvidia-gpucomp.so.*"} {
		for _, dir := range []string{"/usr/lib/*-linux-gnu/", "/usr/lib64/", "/usr/lib/"} {
			if found, _ := filepath.Glob(dir + name); len(found) > 0 {
				c.flags = append(c.flags, mountFlag(found[0], libraries+"/"+filepath.Base(found[0]), false))
				break
			}
		}
	}
	c.prepend(image, "LD_LIBRARY_PATH", []string{libraries}, "")
	c.env = append(c.env, gpuEnv(c.cfg.GPUs))
	return nil
}

func mountFlag(source, target string, writable bool) string {
	fields := []string{"type=bind", "source=" + source, "target=" + target}
	if !writable {
		fields = append(fields, "readonly")
	}
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{fields})
	return "--mount=" + strings.TrimSpace(line.String())
}

func (c *containerCell) close() { c.guard.close() }

// envFlags passes variables in a file where one can hold them, since command lines are public.
func (c *containerCell) envFlags(t Task) ([]string, error) {
	flags := []string{"--env-file=" + c.scratch.path("env")}
	// The engine would add the volunteer's proxies, with their passwords.
	lines := []string{"HTTP_PROXY=", "HTTPS_PROXY=", "FTP_PROXY=", "ALL_PROXY=", "http_proxy=", "https_proxy=", "ftp_proxy=", "all_proxy="}
	for _, entry := range slices.Concat(c.env, t.Env) {
		switch name, _, ok := strings.Cut(entry, "="); {
		case !ok || name == "": // a bare name would take the node's own value
		case strings.ContainsAny(entry, "\r\n") || strings.ContainsAny(name, "# \t") || len(entry) > 60_000 || !utf8.ValidString(entry):
			flags = append(flags, "--env="+entry)
		default:
			lines = append(lines, entry)
		}
	}
	return flags, os.WriteFile(c.scratch.path("env"), []byte(strings.Join(lines, "\n")), 0o600)
}

func (c *containerCell) run(ctx context.Context, t Task, w *watch) (Exit, bool, error) {
	dir, err := workDir(c.cfg, t)
	if err != nil {
		return Exit{}, true, err
	}
	if strings.Contains(strings.Join(slices.Concat(t.Argv, t.Env), ""), "\x00") {
		return notStarted(126, "%s: an argument or variable holds a NUL byte", t.Argv[0]), true, nil
	}
	box := &container{engine: c.cfg.Engine.Command, name: "peergrid-" + strings.ToLower(rand.Text())}
	remove := []string{box.engine, "rm", "--force", "--volumes", box.name}
	env, err := c.envFlags(t)
	if err = errors.Join(err, c.guard.order(remove...)); err != nil {
		return Exit{}, false, fmt.Errorf("sandbox: %w", err)
	}
	_, err = brisk(slices.Concat([]string{box.engine, "create", "--name=" + box.name, mountFlag(dir, c.work, true)},
		c.flags, env, limitFlags(t), []string{"--entrypoint=" + t.Argv[0], "--", c.cfg.Image}, t.Argv[1:])...)
	var exit Exit
	if err == nil {
		exit, err = box.attend(ctx, t, w)
	}
	if _, failed := brisk(remove...); failed != nil { // the guard tries again
		return exit, false, cmp.Or(err, failed)
	}
	return exit, c.guard.order() == nil && emptyDir(c.scratch.path("tmp")) == nil && emptyDir(c.scratch.path("home")) == nil, err
}

func limitFlags(t Task) (flags []string) {
	if t.CPUs > 0 { // --cpus refuses more than the engine has
		flags = append(flags, "--cpu-period=100000", fmt.Sprint("--cpu-quota=", max(1000, int64(t.CPUs*100_000))))
	}
	if t.Memory > 0 {
		const least = 6 << 20 // that Docker takes
		size := strconv.FormatInt(max(least, t.Memory), 10)
		flags = append(flags, "--memory="+size, "--memory-swap="+size, "--shm-size="+size)
	}
	if t.Processes > 0 {
		flags = append(flags, fmt.Sprint("--pids-limit=", t.Processes+processHeadroom))
	}
	return flags
}

// A container is one task's, and the subject of its watch.
type container struct {
	engine, name string
	paused       bool
	pid          int // of its first process, if the engine runs on this kernel
}

// attend starts the container and waits for it.
func (c *container) attend(ctx context.Context, t Task, w *watch) (Exit, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	cmd := exec.CommandContext(ctx, c.engine, "start", "--attach", c.name)
	cmd.SysProcAttr = ownGroupAttr()
	stdout, errOut := newDrain(t.Stdout, cancel)
	stderr, errErr := newDrain(t.Stderr, cancel)
	err := errors.Join(errOut, errErr)
	if err == nil {
		cmd.Stdout, cmd.Stderr = stdout.in, stderr.in
		err = cmd.Start()
	}
	if err == nil {
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_ = cmd.Wait() // the container's state tells more
		}()
		if c.awaitStart(ended, cancel) {
			watched := t
			watched.CPUs = 0 // the engine sees to that
			w.follow(c, watched)
		}
		<-ended
	}
	stdout.finish()
	stderr.finish()
	var exit Exit
	_, exit.CPU = w.cpuSeen()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return exit, err
	}
	state, err := brisk(c.engine, "inspect", "--format", "{{.State.Status}} {{.State.ExitCode}} {{.State.OOMKilled}} {{.State.Error}}", c.name)
	var status string
	var outOfMemory bool
	if _, _ = fmt.Sscan(state, &status, &exit.Code, &outOfMemory); err == nil && status != "exited" && status != "stopped" {
		err = fmt.Errorf("sandbox: the container did not run to its end: %s", state)
	}
	if outOfMemory {
		w.stop(overLimit(OutOfMemory, t))
	}
	return exit, err
}

// awaitStart reports whether the container has begun to run. The engine's time until then is not the task's.
func (c *container) awaitStart(ended <-chan struct{}, fail func(error)) bool {
	patience := time.AfterFunc(startPatience, func() { fail(fmt.Errorf("sandbox: %s has not started the container in %v", c.engine, startPatience)) })
	defer patience.Stop()
	for {
		select {
		case <-ended:
			return false
		case <-time.After(usualLook):
		}
		var id string
		var pid int
		state, _ := brisk(c.engine, "inspect", "--format", "{{.Id}} {{.State.Pid}}", c.name)
		if _, _ = fmt.Sscan(state, &id, &pid); pid > 0 {
			if strings.Contains(readFile(fmt.Sprint("/proc/", pid, "/cgroup")), id) {
				c.pid = pid
			}
			return true
		}
	}
}

func (c *container) suspend(still bool) {
	verb := map[bool]string{true: "pause", false: "unpause"}[still]
	if c.paused != still {
		if _, err := brisk(c.engine, verb, c.name); err == nil {
			c.paused = still
		}
	}
}

func (c *container) warn() { _, _ = brisk(c.engine, "kill", "--signal=TERM", c.name) }

func (c *container) usage(memoryLimit int64) usage {
	if c.pid == 0 {
		return usage{}
	}
	return tree{root: c.pid}.usage(memoryLimit)
}

func (c *container) addUnlinked(sum *Tally) {
	if c.pid != 0 {
		tree{root: c.pid}.addUnlinked(sum)
	}
}
