//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// marked lists the live processes whose command line holds the mark.
func marked(t *testing.T, mark string) (found []*process.Process) {
	for _, p := range must(process.Processes())(t) {
		if line, _ := p.Cmdline(); strings.Contains(line, mark) {
			found = append(found, p)
		}
	}
	return found
}

// newMark is a number that no other process has on its command line, and that `sleep` takes.
func newMark() string { return fmt.Sprint("9", time.Now().UnixNano()%1e8) }

func (p *peer) configure(text string) {
	file := must(os.OpenFile(filepath.Join(p.Dir, "config.yaml"), os.O_WRONLY|os.O_APPEND, 0))(p.net.t)
	must(file.WriteString(text + "\n"))(p.net.t)
	check(p.net.t, file.Close())
}

// replaceSetting edits config.yaml.
func (p *peer) replaceSetting(old, replacement string) {
	name := filepath.Join(p.Dir, "config.yaml")
	check(p.net.t, os.WriteFile(name, bytes.Replace(must(os.ReadFile(name))(p.net.t), []byte(old), []byte(replacement), 1), 0o600))
}

func TestTasksThatOverrunAreStoppedAndOthersGoOn(t *testing.T) {
	n := newNetwork(t)
	owner, worker := n.up("owner", "--cpus", "0"), n.up("worker", "--cpus", "2")
	mark := newMark()
	bystander := owner.run("submit", "--shell", "setsid sleep "+mark+" & sleep "+mark)
	owner.awaitRunning(bystander)
	for flag, c := range map[string]struct{ limit, script string }{
		"--memory":     {"30M", "head -c 1G /dev/zero | tail"},
		"--processes":  {"20", "for i in $(seq 60); do sleep 100 & done; wait"},
		"--disk":       {"5M", "head -c 50M /dev/zero > big; sleep 100"},
		"--max-output": {"1M", "yes"},
		"--timeout":    {"1s", "sleep 100"},
	} {
		id := owner.run("submit", flag, c.limit, "--shell", c.script)
		if _, _, err := owner.try("wait", id); err == nil || !strings.HasSuffix(owner.tasks(id)[0].Reason, "raise "+flag) {
			t.Errorf("over %s: %v", flag, owner.tasks(id)[0])
		}
	}
	daemon := newMark()
	owner.run("run", "--shell", "setsid sleep "+daemon+" >/dev/null 2>&1 &")
	if left := marked(t, daemon); len(left) > 0 {
		t.Errorf("a daemon is left: %v", left)
	}
	if task := owner.tasks(bystander)[0]; task.State != "running" || task.Attempts != 1 || len(marked(t, mark)) < 2 {
		t.Errorf("the bystander is %v", task)
	}
	worker.kill()
	await(t, "nothing is left running", func() bool { return len(marked(t, mark)) == 0 })
}

func TestPauseFreesTheProcessor(t *testing.T) {
	n := newNetwork(t)
	owner, worker := n.up("owner", "--cpus", "0"), n.up("worker", "--cpus", "1")
	mark := newMark()
	id := owner.run("submit", "--shell", "while sleep 0.1; do :; done # "+mark)
	owner.awaitRunning(id)
	if status := worker.run("status"); !strings.Contains(status, "1 task of job "+id+", for owner") {
		t.Errorf("status:\n%s", status)
	}
	// A shell that has forked waits for its child without being stopped itself.
	stopped := func() bool {
		return slices.ContainsFunc(marked(t, mark), func(p *process.Process) bool {
			status, _ := p.Status()
			return slices.Contains(status, process.Stop)
		})
	}
	await(t, "the shell has started", func() bool { return len(marked(t, mark)) > 0 })
	start := time.Now()
	worker.run("pause")
	await(t, "the task stands", stopped)
	took(t, "the task stood", start, time.Second)
	worker.run("resume")
	await(t, "the task goes on", func() bool { return !stopped() })
	if task := owner.tasks(id)[0]; task.Attempts != 1 || task.State != "running" {
		t.Errorf("a brief pause disturbed the task: %v", task)
	}

	// A pause that lasts sends the task elsewhere, and outlives a restart.
	n.up("other", "--cpus", "1")
	worker.run("pause")
	await(t, "the task has moved", func() bool { return owner.tasks(id)[0].Node == "other" })
	worker.down()
	worker.start()
	if status := worker.status(); !status.Paused || status.Idle != "it is paused" {
		t.Errorf("after a restart: %v", status)
	}
}

func TestSettingsApplyWithoutARestart(t *testing.T) {
	n := newNetwork(t)
	owner, worker := n.up("owner", "--cpus", "0"), n.up("worker", "--cpus", "1")
	friend := n.up("friend", "--cpus", "0")
	id := owner.run("submit", "--array", "1-2", "--", "sleep", "600")
	worker.replaceSetting("cpus: 1", "cpus: 2")
	await(t, "both tasks run", func() bool { return owner.job(id).Running == 2 })
	worker.replaceSetting("cpus: 2", "cpus: 1")
	await(t, "one is evicted", func() bool { return owner.job(id).Running == 1 && worker.status().Running == 1 })
	owner.run("cancel", id)

	worker.configure("hours: someday")
	await(t, "status tells of the mistake", func() bool { return strings.Contains(worker.run("status"), `cannot read the hours "someday"`) })
	worker.replaceSetting("someday", time.Now().AddDate(0, 0, 3).Weekday().String())
	await(t, "it is closed", func() bool { return strings.Contains(worker.status().Idle, "outside the hours") })
	id = owner.run("submit", "--", "true")
	await(t, "why gives the worker's side", func() bool { return strings.Contains(owner.run("why", id), "outside the hours") })
	worker.run("run", "--", "true")

	worker.replaceSetting("hours:", "serve: "+friend.id+"\n#")
	friend.run("run", "--", "true")
	if why := owner.run("why", id); owner.job(id).State != "waiting" || !strings.Contains(why, "serves only certain nodes") {
		t.Errorf("a node that is not served: %s", why)
	}
	worker.down()
	worker.start()
	if given := worker.status().GivenTasks; given != 1 {
		t.Errorf("it has given %d tasks; its own and those that it did not finish do not count", given)
	}
}

func TestTheBandwidthCapHolds(t *testing.T) {
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	n.up("worker", "--cpus", "1", "--bandwidth", "1M")
	n.write("in", strings.Repeat("x", 1<<20))
	start := time.Now()
	owner.run("run", "--input", "in", "--shell", "tr x y < in > out")
	if elapsed := time.Since(start); elapsed < 1800*time.Millisecond {
		t.Errorf("1 MiB in and 1 MiB out took %s", elapsed)
	}
}

func TestACheckpointMovesWithItsTask(t *testing.T) {
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	first := n.up("first", "--cpus", "1")
	// Step 1 asks for a checkpoint. Step 2 waits to be evicted, and saves. Step 3 is evicted with its state half written.
	// Its next attempt must start from step 2's.
	id := owner.run("submit", "--checkpoint", "state", "--shell", `
		step=$(( $(cat state/step 2>/dev/null || echo 0) + 1 )); echo step $step
		save() { echo $step > state/step; head -c 50000 /dev/urandom > state/big; exit 85; }
		case {attempt} in
		1) save;;
		2) trap save TERM; echo ready >&2; sleep 600 & wait;;
		3) echo torn > state/step; echo ready >&2; sleep 600;;
		*) wc -c < state/big > result;;
		esac`)
	ready := func(attempt int32) {
		await(t, fmt.Sprint("attempt ", attempt, " waits"), func() bool {
			task := owner.tasks(id)[0]
			return task.Attempts == attempt && task.State == "running" && time.Since(task.Started.AsTime()) > time.Second
		})
	}
	ready(2)
	first.down()
	owner.kill()
	owner.start()
	second := n.up("second", "--cpus", "1")
	ready(3)
	second.down()
	first.start()
	owner.run("wait", id)
	owner.run("get", id)
	if logs, result := owner.run("logs", id), must(os.ReadFile(filepath.Join(n.work, "results/1/result")))(t); logs != "step 1\nstep 2\nstep 3" || string(result) != "50000\n" {
		t.Errorf("it printed %q, and wrote %q", logs, result)
	}
	kept, _ := filepath.Glob(filepath.Join(owner.Dir, "jobs", id, "*", "*"))
	if _, err := os.Stat(filepath.Join(n.work, "results/1/state")); err == nil || len(kept) > 0 {
		t.Errorf("the checkpoint came back, or is kept: %v", kept)
	}
}

func TestASecretLeavesNoTrace(t *testing.T) {
	n := newNetwork(t)
	owner, worker := n.up("owner", "--cpus", "0"), n.up("worker", "--cpus", "1")
	secret := rand.Text()
	n.write("key", secret)
	traces := func() (names []string) {
		for _, dir := range []string{owner.Dir, worker.Dir, filepath.Join(n.work, "results")} {
			_ = filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error { // Files come and go meanwhile.
				if err == nil && d.Type().IsRegular() {
					if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(secret)) {
						names = append(names, name)
					}
				}
				return nil
			})
		}
		return names
	}
	id := owner.run("submit", "--secret", "key", "--array", "1-2", "--shell", "sleep 2; wc -c < key; echo >> key; touch out")
	owner.awaitRunning(id)
	if len(traces()) == 0 {
		t.Error("the search cannot find the secret even while it is in use")
	}
	owner.kill()
	owner.start()
	owner.run("wait", id)
	owner.run("get", id)
	if logs := owner.run("logs", id); logs != "26\n26" || len(traces()) > 0 {
		t.Errorf("the tasks printed %q, and the secret is in %v", logs, traces())
	}
}

func TestTasksTogetherStayWithinTheMemoryThatIsLent(t *testing.T) {
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	n.up("worker", "--cpus", "2", "--memory", "200M")
	// tail keeps all that it reads until the input ends.
	const hold = "{ head -c %s /dev/zero; sleep 600; } | tail"
	booked := owner.run("submit", "--memory", "190M", "--shell", fmt.Sprintf(hold, "150M"))
	owner.awaitRunning(booked)
	// The second may use 100M, which is one core's share. Its first attempt ends only if it is evicted.
	unbooked := owner.run("submit", "--shell", "[ {attempt} != 1 ] || "+fmt.Sprintf(hold, "70M"))
	owner.run("wait", unbooked)
	if task := owner.tasks(booked)[0]; task.State != "running" || task.Attempts != 1 {
		t.Errorf("the task that booked its memory is %v", task)
	}
}
