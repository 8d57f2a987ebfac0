//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestCompressesTheGoSourceAsALocalRunDoes(t *testing.T) {
	n := newNetwork(t)
	goroot := strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())(t)))
	check(t, os.CopyFS(filepath.Join(n.work, "net"), os.DirFS(filepath.Join(goroot, "src", "net"))))
	a := n.up("a", "--cpus", "0")
	n.up("b", "--cpus", "1")
	n.up("c", "--cpus", "1")
	a.awaitGrids(3)

	start := time.Now()
	a.run("run", "--each-file", "net/**/*.go", "--", "gzip", "-9", "{}")
	tasks := a.tasks("last")
	t.Logf("%d files in %s, by node %v", len(tasks), time.Since(start), a.tasksByNode("last"))
	if by := a.tasksByNode("last"); len(tasks) < 300 || by["b"] == 0 || by["c"] == 0 {
		t.Errorf("%d tasks ran on %v; want hundreds, on both workers", len(tasks), by)
	}
	for _, task := range tasks {
		local := exec.Command("gzip", "-9", "-c", task.Item)
		local.Dir = n.work
		got := must(os.ReadFile(filepath.Join(n.work, "results", fmt.Sprint(task.Index), task.Item+".gz")))(t)
		if !bytes.Equal(got, must(local.Output())(t)) {
			t.Errorf("%s.gz differs from a local run's", task.Item)
		}
	}
}

func TestKillInTheMiddleOfAJobLosesNothing(t *testing.T) {
	for _, victim := range []string{"worker", "super", "owner"} {
		t.Run(victim, func(t *testing.T) {
			n := newNetwork(t)
			nodes := map[string]*peer{"super": n.up("super", "--cpus", "1")}
			nodes["owner"] = n.up("owner", "--cpus", "0")
			nodes["worker"] = n.up("worker", "--cpus", "2")
			n.up("other", "--cpus", "2")
			owner := nodes["owner"]
			owner.awaitGrids(4)

			// Every attempt leaves its own random mark, in its output and in a file too large to travel with its result.
			const count = 200
			id := owner.run("submit", "--array", fmt.Sprint("1-", count), "--shell",
				`sleep 0.05; mark=$(od -An -N8 -tx8 /dev/urandom); echo {} $mark; { echo {} $mark; head -c 40000 /dev/zero; } > mark`)
			await(t, "the job is under way", func() bool { return owner.job(id).Done >= count/10 })
			early := owner.run("logs", id)
			if owner.job(id).Done == count {
				t.Fatal("the job ended before the kill")
			}
			if nodes[victim].kill(); victim == "owner" {
				owner.start()
			}
			owner.run("wait", id)

			owner.run("get", id)
			logs := owner.run("logs", id)
			lines := strings.Split(logs, "\n")
			if len(lines) != count {
				t.Fatalf("%d results for %d tasks", len(lines), count)
			}
			for i, line := range lines {
				file := must(os.ReadFile(filepath.Join(n.work, "results", fmt.Sprint(i+1), "mark")))(t)
				if !strings.HasPrefix(line, fmt.Sprint(i+1, " ")) || string(file) != line+"\n"+string(make([]byte, 40000)) {
					t.Errorf("task %d printed %q, and its file starts %q", i+1, line, file[:min(30, len(file))])
				}
			}
			for line := range strings.SplitSeq(early, "\n") {
				if !strings.Contains(logs, line) {
					t.Errorf("the result %q was shown, and then replaced", line)
				}
			}
		})
	}
}

func TestWorkerKeepsAResultForAnAbsentOwnerAcrossItsOwnRestart(t *testing.T) {
	n := newNetwork(t)
	n.up("super", "--cpus", "0")
	worker, owner := n.up("worker", "--cpus", "1"), n.up("owner", "--cpus", "0")
	id := owner.run("submit", "--shell", "sleep 2; head -c 100000 /dev/zero > big; date +%s%N")
	owner.awaitRunning(id)
	owner.down()
	await(t, "the task ends", func() bool { return worker.status().Running == 0 })
	worker.down()
	stopped := time.Now().UnixNano()
	// The owner comes back first, and gives up on the worker.
	owner.start()
	worker.start()
	owner.run("wait", id)
	owner.run("get", id)
	var ended int64
	must(fmt.Sscan(owner.run("logs", id), &ended))(t)
	if size := must(os.Stat(filepath.Join(n.work, "results/1/big")))(t).Size(); ended > stopped || size != 100000 {
		t.Errorf("the task was run again, or its file has %d bytes", size)
	}
}

func TestKeeperOwnsAJobWhileItsSubmitterIsOff(t *testing.T) {
	n := newNetwork(t)
	keeper := n.up("keeper", "--cpus", "0", "--keeper")
	worker, laptop := n.up("worker", "--cpus", "1"), n.up("laptop", "--cpus", "0")
	if _, stderr, err := laptop.try("submit", "--keeper", "worker", "--", "true"); err == nil || !strings.Contains(stderr, "does not keep") {
		t.Errorf("a node that did not agree to keep jobs: %v, %s", err, stderr)
	}
	if _, stderr, _ := laptop.try("submit", "--", "true"); !strings.Contains(stderr, "stay on") {
		t.Errorf("a plain submit says %q", stderr)
	}
	n.write("in.txt", "hello\n")
	id := laptop.run("submit", "--keeper", "keeper", "--array", "1-4", "--input", "in.txt", "--shell", "sleep 0.3; cat in.txt in.txt > out; echo {}")
	laptop.down()
	await(t, "the keeper's job is done", func() bool { return keeper.job(id).State == "done" })
	if _, _, err := worker.try("logs", id); err == nil {
		t.Error("a third node can read the job")
	}

	laptop.start()
	laptop.run("wait", "last")
	laptop.run("get", "last")
	out := must(os.ReadFile(filepath.Join(n.work, "results/4/out")))(t)
	if logs := laptop.run("logs", id); logs != "1\n2\n3\n4" || string(out) != "hello\nhello\n" || laptop.tasksByNode(id)["worker"] != 4 {
		t.Errorf("got %q and %q", logs, out)
	}
	keeper.down()
	if jobs := laptop.run("jobs"); !strings.Contains(jobs, "unreachable") {
		t.Errorf("with the keeper off, jobs shows:\n%s", jobs)
	}
	keeper.start()
	laptop.run("rm", id)
	if jobs := keeper.run("jobs") + laptop.run("jobs"); strings.Contains(jobs, id) {
		t.Errorf("after rm:\n%s", jobs)
	}
}

func TestAThirdNodeLearnsAnOpinionByGossip(t *testing.T) {
	n := newNetwork(t)
	n.up("hub", "--cpus", "0")
	worker, owner, third := n.up("worker", "--cpus", "1"), n.up("owner", "--cpus", "0"), n.up("third", "--cpus", "0")
	id := third.run("submit", "--min-trust", "0.6", "--", "true")
	if why := third.run("why", id); !strings.Contains(why, "trust >= 0.6") || third.job(id).State != "waiting" {
		t.Errorf("before any evidence: %s", why)
	}
	third.run("cancel", id)

	owner.run("run", "--array", "1-20", "--", "true")
	await(t, "the third node trusts the worker, with no evidence of its own", func() bool {
		opinions := must(third.Client().Node.Trust(third.ctx(), nil))(t).Opinions
		return len(opinions) > 0 && opinions[0].Id == worker.id && opinions[0].Trust > 0.6 && opinions[0].Good == 0 && opinions[0].Advisers == 1
	})
	third.run("run", "--min-trust", "0.6", "--", "true")
}
