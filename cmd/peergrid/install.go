package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/overlay"
)

// Labs share home directories, so the unit is held to the machine whose directory it names.
const unitText = `[Unit]
Description=peergrid node
ConditionHost=%s

[Service]
ExecStart=%s up --dir %s
Restart=on-failure
RestartSec=5
# The node evicts its tasks itself, so that they can save their checkpoints.
KillMode=mixed
# It gives each task a cgroup.
Delegate=yes

[Install]
WantedBy=default.target
`

// unitWord quotes a word for a unit's command line.
func unitWord(word string) string {
	return strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(word))
}

// unitFile is where this machine's unit lies.
func unitFile() (path, hostname string, err error) {
	config, err := os.UserConfigDir()
	hostname, noName := os.Hostname()
	return filepath.Join(config, "systemd", "user", "peergrid-"+hostname+".service"), hostname, errors.Join(err, noName)
}

func systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl --user %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

// install has systemd run the node from now on. First runs it once, to join and to save the flags.
func (a *app) install(ctx context.Context, first func() error) error {
	if err := systemctl(ctx, "show-environment"); err != nil {
		return fmt.Errorf("--install needs a systemd user session; without one, use 'peergrid up -d' (%w)", err)
	}
	path, hostname, err := unitFile()
	self, noSelf := os.Executable()
	dir, noDir := filepath.Abs(a.dir)
	if err := errors.Join(err, noSelf, noDir); err != nil {
		return err
	}
	if err := a.client().Down(ctx); err != nil && !errors.Is(err, client.ErrNoNode) {
		return err
	}
	if err := first(); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path, fmt.Appendf(nil, unitText, hostname, unitWord(self), unitWord(dir)), 0o644); err != nil {
		return err
	}
	unit := filepath.Base(path)
	for _, args := range [][]string{{"daemon-reload"}, {"enable", unit}, {"restart", unit}} {
		if err := systemctl(ctx, args...); err != nil {
			return err
		}
	}
	a.say("installed %s; it runs while you are logged in, and always after 'loginctl enable-linger'", path)
	ready, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for overlay.Sleep(ready, 50*time.Millisecond) {
		if err := a.printReady(ctx); !errors.Is(err, client.ErrNoNode) {
			return err
		}
	}
	return fmt.Errorf("the node has not started; see 'journalctl --user -u %s'", unit)
}

func (a *app) uninstall(ctx context.Context) error {
	path, _, err := unitFile()
	if err != nil {
		return err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("nothing is installed: there is no %s", path)
	}
	if err := systemctl(ctx, "disable", "--now", filepath.Base(path)); err != nil {
		return err
	}
	if err := errors.Join(os.Remove(path), systemctl(ctx, "daemon-reload")); err != nil {
		return err
	}
	a.say("stopped the node and removed %s; its directory and its jobs stay", path)
	return nil
}
