//go:build linux && (amd64 || arm64)

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Owner is the host uid and gid that must own the files that the node puts in a task's directory,
// and that directory. ok is false when that is the node's own user.
//
// Without a mount namespace another user could not reach a directory below the node's private one,
// so in the Landlock tier a root node's tasks keep its uid and lose all its capabilities.
func Owner(tier Tier) (uid, gid int, ok bool) {
	if tier == Namespaces && os.Geteuid() == 0 {
		return nobody, nobody, true
	}
	return os.Geteuid(), os.Getegid(), false
}

func probe() (Tier, string) {
	dir, err := os.MkdirTemp("", "peergrid-probe")
	if err != nil {
		return None, fmt.Sprintf("the sandbox cannot be tried (%v); set TMPDIR to a writable directory", err)
	}
	defer os.RemoveAll(dir)
	if err = try(Namespaces, dir); err == nil {
		return Namespaces, ""
	}
	why := fmt.Sprintf("namespaces do not work (%s); %s", brief(err), namespaceRemedy())
	if err = try(Landlock, dir); err == nil {
		return Landlock, why
	}
	return None, fmt.Sprintf("%s. Landlock does not work (%s); it needs Linux 5.19 or later, with landlock in the lsm= boot option", why, brief(err))
}

func brief(err error) string { return strings.TrimPrefix(err.Error(), "sandbox: ") }

// try runs a task in a tier.
func try(tier Tier, dir string) error {
	work := filepath.Join(dir, string(tier))
	uid, gid, _ := Owner(tier)
	if err := errors.Join(os.Mkdir(work, 0o700), os.Chown(work, uid, gid)); err != nil {
		return err
	}
	box, err := Open(Config{Tier: tier, Dir: dir})
	if err != nil {
		return err
	}
	defer box.Close()
	exit, err := box.Run(context.Background(), Task{Dir: string(tier), Argv: []string{"true"}, Timeout: time.Minute})
	// A bare image has no programs, and can still run those that jobs bring.
	if err == nil && exit.Code != 0 && exit.Code != 127 {
		err = fmt.Errorf("a trial task ended with status %d: %s", exit.Code, exit.Detail)
	}
	return err
}

func namespaceRemedy() string {
	for _, marker := range []string{"/.dockerenv", "/run/.containerenv"} {
		if _, err := os.Stat(marker); err == nil {
			return "run the node outside the container"
		}
	}
	for _, knob := range []struct{ path, bad, remedy string }{
		{"kernel/apparmor_restrict_unprivileged_userns", "1", "give peergrid an AppArmor profile that allows userns"},
		{"kernel/unprivileged_userns_clone", "0", "run sysctl kernel.unprivileged_userns_clone=1"},
		{"user/max_user_namespaces", "0", "run sysctl user.max_user_namespaces=10000"},
	} {
		if value, _ := os.ReadFile("/proc/sys/" + knob.path); strings.TrimSpace(string(value)) == knob.bad {
			return knob.remedy
		}
	}
	return "they need Linux 5.12 or later, and the right to make user namespaces"
}
