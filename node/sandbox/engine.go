package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An Engine is Docker or Podman, as found by ProbeEngine.
type Engine struct {
	Command  string // docker or podman
	Version  string
	Arch     string // of its containers, as Go names it
	Rootless bool
}

// ProbeEngine finds an engine that runs Linux containers and can hold them to limits.
func ProbeEngine(ctx context.Context) (Engine, error) {
	var reasons []string
	for _, name := range []string{"docker", "podman"} {
		e := Engine{Command: name}
		err := e.probe(ctx)
		if err == nil {
			return e, nil
		}
		reasons = append(reasons, err.Error())
	}
	return Engine{}, fmt.Errorf("no container engine works (%s); start Docker or install Podman", strings.Join(reasons, "; "))
}

func (e *Engine) probe(ctx context.Context) error {
	text, err := tool(ctx, e.Command, "info", "--format", "{{json .}}")
	if err != nil {
		return err
	}
	var info struct {
		// Docker's.
		ServerVersion, OSType, Architecture string
		ServerErrors, SecurityOptions       []string
		MemoryLimit, PidsLimit, CPUCfsQuota bool
		// Podman's.
		Host struct {
			Arch              string
			CgroupControllers []string
			Security          struct{ Rootless bool }
		}
		Version struct{ Version string }
	}
	if err := json.Unmarshal([]byte(text), &info); err != nil {
		return fmt.Errorf("%s info: %w", e.Command, err)
	}
	limits := info.OSType == "linux" && info.MemoryLimit && info.PidsLimit && info.CPUCfsQuota
	e.Version, e.Rootless = info.ServerVersion, slices.Contains(info.SecurityOptions, "name=rootless")
	e.Arch = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(info.Architecture)
	if host := info.Host; host.Arch != "" {
		e.Version, e.Arch, e.Rootless = info.Version.Version, host.Arch, host.Security.Rootless
		limits = slices.Contains(host.CgroupControllers, "memory") && slices.Contains(host.CgroupControllers, "pids") &&
			slices.Contains(host.CgroupControllers, "cpu")
	}
	if len(info.ServerErrors) > 0 {
		return errors.New(info.ServerErrors[0])
	} else if !limits {
		return fmt.Errorf("%s cannot limit the CPU, memory and processes of Linux containers", e.Command)
	}
	return nil
}

const digestMark = "@sha256:"

type imageInfo struct {
	RepoDigests []string
	Config      struct {
		Env     []string
		Volumes map[string]struct{}
	}
}

func (e Engine) inspect(ctx context.Context, image string) (info imageInfo, err error) {
	text, err := tool(ctx, e.Command, "image", "inspect", "--format", "{{json .}}", "--", image)
	if err == nil {
		err = json.Unmarshal([]byte(text), &info)
	}
	return info, err
}

// Pull fetches an image and returns its name pinned by digest, for Config.Image. A tag is always
// looked up in its registry, and a pinned image that is here already is not.
func (e Engine) Pull(ctx context.Context, image string) (pinned string, err error) {
	// Podman reads host files through names such as oci-archive:/path.
	transport, _, _ := strings.Cut(image, ":")
	if image == "" || strings.Contains(image, ":/") ||
		slices.Contains([]string{"dir", "oci", "oci-archive", "docker-archive", "docker-daemon", "containers-storage", "sif", "tarball", "ostree"}, transport) {
		return "", fmt.Errorf("%q is not the name of an image in a registry", image)
	}
	if strings.Contains(image, digestMark) {
		if _, err = e.inspect(ctx, image); err != nil {
			err = e.pull(ctx, image)
		}
		return image, err
	}
	if err := e.pull(ctx, image); err != nil {
		return "", err
	}
	info, err := e.inspect(ctx, image)
	if err != nil {
		return "", err
	} else if len(info.RepoDigests) == 0 {
		return "", fmt.Errorf("%s has no digest", image)
	}
	repository := image
	if i := strings.LastIndexByte(image, ':'); i > strings.LastIndexByte(image, '/') {
		repository = image[:i]
	}
	// The same image may have come from other repositories too.
	return info.RepoDigests[max(0, slices.IndexFunc(info.RepoDigests, func(d string) bool { return strings.Contains(d, repository+digestMark) }))], nil
}

// pull uses none of the volunteer's registry logins, or any job could read the volunteer's private images.
func (e Engine) pull(ctx context.Context, image string) error {
	dir, err := os.MkdirTemp("", "peergrid-pull-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// With no entry at all, the engines fall back on the system's store of credentials.
	logins := filepath.Join(dir, "config.json")
	if err := os.WriteFile(logins, []byte(`{"auths": {"none.invalid": {}}}`), 0o600); err != nil {
		return err
	}
	argv := []string{e.Command, "pull", "--authfile", logins}
	if e.Command == "docker" {
		host, err := tool(ctx, e.Command, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
		if err != nil {
			return err
		}
		argv = []string{e.Command, "--config", dir, "--host", strings.TrimSpace(host), "pull"}
	}
	_, err = tool(ctx, append(argv, "--quiet", "--", image)...)
	return err
}
