package testnet

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	_ "embed" // For the Dockerfile.
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/internal/wire"
)

// Compose says how to run nodes in Docker.
type Compose struct {
	// BaseImage gives tasks programs to run. Without it, the image holds peergrid alone.
	BaseImage string `json:"base_image,omitempty"`
	// Binary is peergrid for the engine's system. It defaults to the Launcher's Program.
	Binary string `json:"binary,omitempty"`
	// Project names the compose project and its image, and starts the names of its containers. Up chooses it.
	Project string `json:"project"`

	engineCPUs int
}

// ContainerProgram is where the image has peergrid.
const ContainerProgram = "/usr/local/bin/peergrid"

const composeFile = "compose.yaml"

//go:embed Dockerfile
var dockerfile []byte

// containers runs each node in a container, through the docker command. Their directories are in one volume.
type containers struct{ *Network }

func docker(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", cmp.Or(ctx.Err(), fmt.Errorf("docker %s: %s", args[0], cmp.Or(lastLines(stderr.Bytes()), err.Error())))
	}
	return stdout.String(), nil
}

// Engine describes a Docker engine's machine.
type Engine struct {
	NCPU         int
	MemTotal     int64
	Architecture string
}

// FindEngine reaches the engine that the docker command is set up for.
func FindEngine(ctx context.Context) (e Engine, err error) {
	info, err := docker(ctx, nil, "info", "--format", "{{json .}}")
	if err == nil {
		_, err = docker(ctx, nil, "compose", "version")
	}
	if err == nil {
		err = json.Unmarshal([]byte(info), &e)
	}
	if err != nil || e.NCPU == 0 {
		return e, errors.Join(errors.New("--compose needs a running Docker engine and 'docker compose'"), err)
	}
	return e, nil
}

// check finds what would go wrong later and less clearly, and fills in the rest of c.
func (c *Compose) check(ctx context.Context, n *Network) error {
	engine, err := FindEngine(ctx)
	if err != nil {
		return err
	}
	c.Binary, c.Project, c.engineCPUs = cmp.Or(c.Binary, n.launcher.Program), "peergrid-"+wire.NewID(rand.IntN, 8), engine.NCPU
	if err := c.checkBinary(engine.Architecture); err != nil {
		return PlanError{err}
	}
	lent := 0
	for _, m := range n.Machines {
		lent += m.CPUs
	}
	if lent > engine.NCPU {
		n.launcher.notify("warning: the host is oversubscribed: the nodes lend %d cores and Docker has %d, so tasks that compute will run slower than on real machines", lent, engine.NCPU)
	}
	return nil
}

func (c *Compose) checkBinary(architecture string) error {
	goarch, machine := "amd64", elf.EM_X86_64
	if architecture == "aarch64" {
		goarch, machine = "arm64", elf.EM_AARCH64
	}
	remedy := fmt.Sprintf("build one with 'CGO_ENABLED=0 GOOS=linux GOARCH=%s go build ./cmd/peergrid' and give it as --binary", goarch)
	if _, err := os.Stat(c.Binary); err != nil {
		return err
	}
	file, err := elf.Open(c.Binary)
	if err != nil {
		return fmt.Errorf("%s is not a Linux program: %s", c.Binary, remedy)
	}
	defer file.Close()
	switch {
	case file.Machine != machine && (architecture == "aarch64" || architecture == "x86_64"):
		return fmt.Errorf("%s is not for the engine's processor, %s: %s", c.Binary, architecture, remedy)
	case c.BaseImage == "" && slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		return fmt.Errorf("%s needs a C library, which the image lacks: %s", c.Binary, remedy)
	}
	return nil
}

func (c containers) create(ctx context.Context) error {
	binary, err := os.ReadFile(c.Compose.Binary)
	if err != nil {
		return err
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for name, data := range map[string][]byte{"Dockerfile": dockerfile, "peergrid": binary} {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	base := "BASE=" + cmp.Or(c.Compose.BaseImage, "scratch")
	if _, err := docker(ctx, &files, "build", "--quiet", "--force-rm", "--tag", c.Compose.Project, "--build-arg", base, "-"); err != nil {
		return err
	}
	if err := os.WriteFile(c.dir.File(composeFile), c.composeText(), 0o600); err != nil {
		return err
	}
	return c.compose(ctx, "up", "--no-start")
}

func (p *Plan) composeText() []byte {
	var text bytes.Buffer
	fmt.Fprintf(&text, `# Written by 'peergrid testnet up --compose', and removed by 'peergrid testnet down'.
# The founder leaves an invite in the shared volume, and the others wait for it.
name: %[1]s

x-node: &node
  image: %[1]s
  pull_policy: never
  volumes: [state:/testnet]

networks:
  default: {internal: true}

volumes:
  state:

services:
`, p.Compose.Project)
	for i, m := range p.Machines {
		command, _ := yaml.Marshal(struct { // Any list of strings can be written.
			Command []string `yaml:"command,flow"`
		}{m.command(i)})
		// Docker refuses a limit above what it has, and compose would expand a lone $.
		fmt.Fprintf(&text, "  %[1]q:\n    <<: *node\n    container_name: %[2]s-%[1]s\n    hostname: %[1]q\n    cpus: %[3]d\n    %[4]s",
			m.Name, p.Compose.Project, min(max(m.CPUs, 1), p.Compose.engineCPUs), bytes.ReplaceAll(command, []byte("$"), []byte("$$")))
	}
	return text.Bytes()
}

func (c containers) compose(ctx context.Context, args ...string) error {
	_, err := docker(ctx, nil, append([]string{"compose", "--project-name", c.Compose.Project, "--file", c.dir.File(composeFile)}, args...)...)
	return err
}

func (c containers) container(name string) string { return c.Compose.Project + "-" + name }

func (c containers) each(ctx context.Context, names []string, args ...string) error {
	for _, name := range names {
		args = append(args, c.container(name))
	}
	_, err := docker(ctx, nil, args...)
	return err
}

func (c containers) start(ctx context.Context, names []string) error {
	if pid, err := c.dir.PID(gatewayName); err != nil {
		return err
	} else if pid == 0 {
		if err := c.launch(ctx, gatewayName, []string{"testnet", "gateway"}); err != nil {
			return err
		}
	}
	// Unlike `docker start`, this starts them side by side.
	return c.compose(ctx, append([]string{"start"}, names...)...)
}

func (c containers) kill(ctx context.Context, names []string) error {
	if err := c.signal(ctx, "KILL", names); err != nil {
		return err
	}
	return c.awaitEnd(ctx, names)
}

func (c containers) leave(ctx context.Context, names []string) error {
	return c.signal(ctx, "TERM", names)
}

// signal tries twice, since Docker refuses to signal a container that has just ended by itself.
func (c containers) signal(ctx context.Context, signal string, names []string) error {
	send := func(ctx context.Context, names []string) error { return c.each(ctx, names, "kill", "--signal", signal) }
	if send(ctx, names) == nil {
		return nil
	}
	return c.among(ctx, names, send, Running, Paused)
}

func (c containers) awaitEnd(ctx context.Context, names []string) error {
	return c.each(ctx, names, "wait")
}

func (c containers) pause(ctx context.Context, names []string) error {
	return c.each(ctx, names, "pause")
}

func (c containers) resume(ctx context.Context, names []string) error {
	return c.each(ctx, names, "unpause")
}

func (c containers) states(ctx context.Context) (map[string]State, error) {
	list, err := docker(ctx, nil, "ps", "--filter", "label=com.docker.compose.project="+c.Compose.Project, "--format", "{{.Names}} {{.State}}")
	lines, states := strings.Split(list, "\n"), map[string]State{}
	for _, name := range c.Names() {
		states[name] = Stopped
		for _, state := range []State{Running, Paused} {
			if slices.Contains(lines, c.container(name)+" "+string(state)) {
				states[name] = state
			}
		}
	}
	return states, err
}

func (c containers) log(ctx context.Context, name string) string {
	log, _ := exec.CommandContext(ctx, "docker", "logs", "--tail", "3", c.container(name)).CombinedOutput() // It only adds to an error.
	return lastLines(log)
}

func (c containers) remove(ctx context.Context) error {
	if err := processes(c).kill(ctx, []string{gatewayName}); err != nil {
		return err
	}
	if _, err := os.Stat(c.dir.File(composeFile)); err == nil {
		// The gateway's container holds the volume. It is already going, or gone.
		_, _ = docker(ctx, nil, "rm", "--force", c.container(gatewayName))
		_, _ = docker(ctx, nil, "wait", "--", c.container(gatewayName))
		if err := c.compose(ctx, "down", "--volumes", "--timeout", "0"); err != nil {
			return err
		}
	}
	_, _ = docker(ctx, nil, "rmi", c.Compose.Project) // It is not there if the build failed.
	return nil
}
