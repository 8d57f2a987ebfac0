//go:build linux

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
)

func TestASmallJobDoesNotWaitBehindALargeOne(t *testing.T) {
	n := newNetwork(t)
	big, small := n.up("big", "--cpus", "0"), n.up("small", "--cpus", "0")
	n.up("worker", "--cpus", "2")
	flood := big.run("submit", "--array", "1-100000", "--", "sleep", "0.05")
	await(t, "the large job is under way", func() bool { return big.job(flood).Done > 20 })
	small.run("run", "--array", "1-10", "--", "true")
	wait := small.tasks("last")[0].Started.AsTime().Sub(small.job("last").Submitted.AsTime())
	took(t, "the small job started", time.Now().Add(-wait), time.Second)
	var j *apiv1.Job
	await(t, "the large job's time left is known", func() bool { j = big.job(flood); return j.Remaining != nil })
	if j.Waiting < 90000 || j.GetRemaining() < 1000 {
		t.Errorf("the large job, of 2,500 s at least, is at %v", j)
	}
}

func TestGuaranteedWorkEvictsBestEffort(t *testing.T) {
	n := newNetwork(t)
	idle, urgent := n.up("idle", "--cpus", "2"), n.up("urgent", "--cpus", "0")
	firm := idle.run("submit", "--qos", "controlled", "--", "sleep", "600")
	idle.awaitRunning(firm)
	filler := idle.run("submit", "--", "sleep", "600")
	idle.awaitRunning(filler)
	urgent.run("run", "--qos", "guaranteed", "--", "true")
	await(t, "the evicted task runs again", func() bool { return idle.tasks(filler)[0].Attempts == 2 })
	if task := idle.tasks(firm)[0]; task.Attempts != 1 || task.State != "running" {
		t.Errorf("the controlled task is %v", task)
	}
}

func TestAStragglerIsCopied(t *testing.T) {
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "1")
	n.up("other", "--cpus", "1")
	out := owner.run("run", "--array", "1-6", "--shell", "if [ {} = 6 ] && [ {attempt} = 1 ]; then sleep 600; fi; sleep 0.1; echo {}")
	if task := owner.tasks("last")[5]; out != "1\n2\n3\n4\n5\n6" || task.Attempts < 2 {
		t.Errorf("the output is %q, and the task %v", out, task)
	}
}

func (p *peer) reservation() *apiv1.Reservation {
	p.net.t.Helper()
	return must(p.Client().Reservations.Reservations(p.ctx(), nil))(p.net.t).Reservations[0]
}

func TestAReservationOutlastsFailures(t *testing.T) {
	n := newNetwork(t)
	super, owner, rival := n.up("super", "--cpus", "0", "--role", "super"), n.up("owner", "--cpus", "0"), n.up("rival", "--cpus", "0")
	first := n.up("first", "--cpus", "2", "--role", "member")
	owner.awaitGrids(4)
	id := owner.run("reserve", "--cpus", "2", "--for", "1h")
	refused := func() {
		t.Helper()
		await(t, "the rival is refused, since the worker is booked", func() bool {
			_, stderr, err := rival.try("reserve", "--from", "30m", "--for", "1h")
			if err == nil {
				t.Fatal("the worker is booked twice")
			}
			return strings.Contains(stderr, "first: it is booked at that time")
		})
	}
	refused()

	// Idle reserved time is used by others, who give way.
	filler := rival.run("submit", "--array", "1-2", "--", "sleep", "600")
	await(t, "the filler runs", func() bool { return rival.job(filler).Running == 2 })
	owner.run("run", "--reservation", id, "--array", "1-50", "--", "true")
	rival.run("cancel", filler)

	// The worker remembers it through a crash while its owner is down, and so does the owner.
	super.kill()
	owner.kill()
	first.kill()
	first.start()
	refused()
	owner.start()
	owner.run("run", "--reservation", id, "--cpus", "2", "--", "true")

	first.kill()
	await(t, "the owner knows that it is lost", func() bool { return owner.reservation().State == "lost" })
	waiting := owner.run("submit", "--reservation", id, "--", "true")
	n.token = ""
	super.start()
	n.token = super.run("invite")
	n.up("second", "--cpus", "2")
	if _, stderr, err := owner.try("wait", waiting); err != nil || owner.reservation().Node != "second" || !strings.Contains(stderr, "booked again, on second") {
		t.Errorf("the reservation is %v, and its job: %v, %s", owner.reservation(), err, stderr)
	}
}

func TestAGangStartsTogetherAcrossGrids(t *testing.T) {
	n := newNetwork(t)
	owner, rival := n.up("owner", "--site", "a", "--cpus", "1"), n.up("rival", "--site", "b", "--cpus", "1")
	n.up("big", "--site", "b", "--cpus", "2")
	owner.awaitGrids(1, 2)
	rival.awaitGrids(1, 2)

	// While one worker is taken, no part starts.
	blocker := rival.run("submit", on("rival", "--", "sleep", "600")...)
	rival.awaitRunning(blocker)
	const script = `echo $PEERGRID_PART $PEERGRID_RANK/$PEERGRID_SIZE $PEERGRID_CPUS {attempt}; test {attempt} = 2 -o {} != 2 && sleep 0.5`
	gang := owner.run("submit", "--part", "{name: head, nodes: 1, cpus: 2}", "--part", "tail:2", "--retries", "1", "--shell", script)
	await(t, "the gang is waiting for its workers", func() bool { return strings.Contains(owner.run("why", gang), "finishing other work") })
	if j := owner.job(gang); j.Running+j.Done != 0 {
		t.Errorf("the gang is %v", j)
	}
	rival.run("cancel", blocker)
	owner.run("wait", gang)
	// The last part failed at first, so all ran again.
	if out := owner.run("logs", gang); out != "head 0/3 2 2\ntail 1/3 1 2\ntail 2/3 1 2" {
		t.Errorf("the gang printed %q", out)
	}

	// Gangs that each need every core take turns.
	jobs := map[string]*peer{}
	for range 3 {
		jobs[owner.run("submit", "--gang", "4", "--", "sleep", "0.2")], jobs[rival.run("submit", "--gang", "4", "--", "sleep", "0.2")] = owner, rival
	}
	for id, p := range jobs {
		p.run("wait", id)
	}
	if _, stderr, err := owner.try("run", "--gang", "2", "--shell", "test {} = 0 && sleep 600"); err == nil || !strings.Contains(stderr, "1 failed, 1 cancelled") {
		t.Errorf("a gang with a part that fails: %v, %s", err, stderr)
	}
}
