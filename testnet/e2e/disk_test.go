//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// upTight starts a worker on a disk of 400 MiB, and names a file there with which to fill it.
func (n *network) upTight(flags ...string) (tight *peer, filler string) {
	small := n.t.TempDir()
	if exec.Command("mount", "-t", "tmpfs", "-o", "size=400M", "none", small).Run() != nil {
		n.t.Skip("needs root, to mount a small disk")
	}
	n.t.Cleanup(func() { check(n.t, exec.Command("umount", "--lazy", small).Run()) })
	tight = n.prepare(nil, "tight")
	tight.Dir = filepath.Join(small, "node")
	tight.start(append([]string{"--name", "tight", "--listen", "127.0.0.1:0", "--cpus", "1", "--join", n.token}, flags...)...)
	return tight, filepath.Join(small, "filler")
}

func TestANearlyFullDiskStopsIntake(t *testing.T) {
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	tight, filler := n.upTight()
	owner.run("run", "--", "true")

	own := tight.run("submit", "--require", "false", "--", "true")
	if found := owner.run("find", "disk > 150*MiB"); strings.Contains(found, "tight") {
		t.Errorf("it offers space that it must leave free: %s", found)
	}

	check(t, exec.Command("fallocate", "-l", "310M", filler).Run())
	await(t, "it takes no work", func() bool { return tight.status().Idle == "its disk is nearly full" })
	if _, stderr, err := tight.try("submit", "--", "true"); err == nil || !strings.Contains(stderr, "the disk is nearly full") {
		t.Errorf("submit: %v, %s", err, stderr)
	}
	tight.run("cancel", own)
	tight.run("rm", own)
	id := owner.run("submit", "--", "true")
	check(t, os.Remove(filler))
	owner.run("wait", id)
}

// Another program fills the disk. The task takes no notice of its failed write, and exits with 0.
func TestAFileCutByAFullDiskIsNotAResult(t *testing.T) {
	for name, freedFirst := range map[string]bool{"that stays full": false, "that is freed before the task ends": true} {
		t.Run(name, func(t *testing.T) {
			n, cues := newNetwork(t), t.TempDir()
			check(t, os.Chmod(cues, 0o777))
			cue := func(name string) { check(t, os.WriteFile(filepath.Join(cues, name), nil, 0o644)) }
			owner := n.up("owner", "--cpus", "0")
			worker, filler := n.upTight("--share", "cues="+cues+":rw")
			id := owner.run("submit", "--use", "cues", "--shell", `await() { until [ -e $PEERGRID_SHARE_CUES/$1 ]; do sleep 0.05; done; }
				: > $PEERGRID_SHARE_CUES/begun; await full; head -c 3000000 /dev/zero > out; await end`)
			owner.awaitRunning(id)
			await(t, "the task has begun", func() bool { return len(must(os.ReadDir(cues))(t)) > 0 })
			check(t, exec.Command("sh", "-c", `! cat /dev/zero > "$0"`, filler).Run())
			if freedFirst {
				cue("full")
				await(t, "the worker lends no more", func() bool { return worker.status().Idle == "its disk is nearly full" })
				check(t, os.Remove(filler))
				cue("end")
			} else {
				cue("end")
				cue("full")
				await(t, "the attempt is over", func() bool { return owner.job(id).Running == 0 })
				check(t, os.Remove(filler))
			}
			owner.run("wait", id)
			owner.run("get", id, "--out-dir", "got")
			if size := must(os.Stat(filepath.Join(n.work, "got", "1", "out")))(t).Size(); size != 3_000_000 {
				t.Errorf("the output has %d bytes", size)
			}
		})
	}
}

// The job comes in the seconds before the worker sees that it should stop lending.
func TestAWorkersFullDiskFailsNoJob(t *testing.T) {
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	worker, filler := n.upTight("--cpus", "2")
	check(t, exec.Command("fallocate", "-l", "310M", filler).Run())
	id := owner.run("submit", "--array", "1-20", "--", "true")
	await(t, "the worker lends no more", func() bool { return worker.status().Idle == "its disk is nearly full" })
	check(t, os.Remove(filler))
	owner.run("wait", id)
}
