package owner

import (
	"crypto/sha256"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/opinions"
)

// fedStep is an owner with one step, and two linked workers.
type fedStep struct {
	*Core
	t    *testing.T
	key  wire.Key
	job  *Job
	a, b *wire.Contact
}

func newFedStep(t *testing.T) *fedStep {
	key := wire.GenerateKey()
	s := &fedStep{t: t, key: key, a: &wire.Contact{Id: []byte(wire.GenerateKey().ID)}, b: &wire.Contact{Id: []byte(wire.GenerateKey().ID)}}
	s.Core = NewCore(key.ID, opinions.NewLedger(key.ID, nil), func(peer.ID, string) *wire.Signed { return nil })
	s.grantKept = func(to peer.ID, hashes [][]byte) *wire.Signed {
		return key.Sign(&wire.Grant{Peer: []byte(to), Hashes: hashes})
	}
	spec, err := job.Decode([]byte(`{"command": ["true"], "array": {"first": 1, "last": 4}, "outputs": [{"glob": "work"}, {"glob": "final"}]}`))
	if err == nil {
		s.job, err = NewJob(&wire.JobRecord{Id: "step", Tasks: 4}, spec, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	s.job.hold(false)
	s.job.KeepOutputs(1)
	s.Add(time.Time{}, s.job)
	for _, w := range []*wire.Contact{s.a, s.b} {
		s.Knock(w)
		s.Receive(0, time.Time{}, w.Peer(), &wire.FromWorker{Holding: new(wire.Holding)})
	}
	return s
}

func heldFile(name string, holder *wire.Contact) *wire.File {
	hash := sha256.Sum256([]byte(name))
	return &wire.File{Path: []byte(name), Blob: &wire.Blob{Hash: hash[:], Size: 1 << 20, Holder: holder.GetId()}}
}

// feed gives the tasks one file each.
func (s *fedStep) feed(files ...*wire.File) *wire.Class {
	var tasks []*Fed
	for i, f := range files {
		tasks = append(tasks, &Fed{Position: int32(i), Inputs: []*wire.File{f}})
	}
	s.Feed(time.Time{}, "step", tasks, true)
	return s.Effects(0).Demand.Classes[0]
}

// offer allocates two tasks to a worker.
func (s *fedStep) offer(class *wire.Class, to *wire.Contact) *wire.Assignment {
	allocation := s.key.Sign(&wire.Allocation{Owner: []byte(s.key.ID), Worker: to.Id, Count: 2})
	s.Offers(0, []*wire.Offer{{Allocation: allocation, Class: class.Id, Worker: to}})
	return s.Effects(0).Send[to.Peer()].Assignments[0]
}

func (s *fedStep) answer(from *wire.Contact, task *wire.Task, result *wire.Result) {
	result.Attempt = &wire.Attempt{Job: "step", Task: task.Position, Number: task.Attempt}
	s.Receive(0, time.Time{}, from.Peer(), &wire.FromWorker{Results: []*wire.Result{result}})
}

func TestTasksGoWhereTheirInputsAre(t *testing.T) {
	s := newFedStep(t)
	files := []*wire.File{heldFile("0", s.a), heldFile("1", s.a), heldFile("2", nil), heldFile("3", s.b)}
	class := s.feed(files...)
	if want := []peer.ID{s.a.Peer(), s.b.Peer()}; !slices.Equal(wire.PeerIDs(class.Cached), want) || class.SharedBytes != 3<<18 || class.TaskBytes != 1<<18 {
		t.Errorf("the demand is %v", class)
	}
	as := s.offer(class, s.b)
	if as.Tasks[0].Position != 3 || as.Tasks[1].Position != 0 {
		t.Fatalf("the holder of task 3's input got %v", as.Tasks)
	}
	for _, source := range as.Sources.Sources {
		want := map[peer.ID]*wire.Blob{s.a.Peer(): files[0].Blob, s.b.Peer(): files[3].Blob}[source.Holder.Peer()]
		if got := source.Among(wire.IndexBlobs(wire.BlobsOf(files))); !slices.Equal(got, []*wire.Blob{want}) {
			t.Errorf("a grant covers %v", got)
		}
	}
	if len(as.Sources.Sources) != 2 || len(s.job.lent) != 0 {
		t.Errorf("the worker has %d sources, and may fetch %d blobs from the owner", len(as.Sources.Sources), len(s.job.lent))
	}
}

func TestALostInputCostsNoRetryAndBarsNobody(t *testing.T) {
	s := newFedStep(t)
	files := []*wire.File{heldFile("0", s.a), heldFile("1", s.a)}
	class := s.feed(files...)
	for i, task := range s.offer(class, s.b).Tasks {
		s.answer(s.b, task, &wire.Result{Outcome: wire.Outcome_OUTCOME_RETURNED, Whereabouts: &wire.Whereabouts{Lost: [][]byte{files[i].Blob.Hash}}})
	}
	if len(s.rescues) != 2 || s.job.queues[0].waiting() != 0 || len(s.job.barred(0)) > 0 {
		t.Fatalf("%d rescues, %d tasks waiting, and barred %v", len(s.rescues), s.job.queues[0].waiting(), s.job.barred(0))
	}
	// The owner gets the first blob, and not the second.
	if s.rescued(s.rescues[0], nil, false) || !s.rescued(s.rescues[1], s.rescues[1].blobs, false) {
		t.Error("the wrong task is lost")
	}
	as := s.offer(class, s.b)
	if again := as.Tasks[0]; len(as.Tasks) != 1 || again.Attempt != 1 || again.Inputs[0].Blob.Held() || !s.job.lent[string(files[0].Blob.Hash)] {
		t.Errorf("the tasks that go on are %v", as.Tasks)
	}
}

func TestAWorkerKeepsOnlyWhatItWasAskedTo(t *testing.T) {
	s := newFedStep(t)
	tasks := s.offer(s.feed(heldFile("0", nil), heldFile("1", nil)), s.a).Tasks
	kept, final, foisted, log := heldFile("work/x", s.a), heldFile("final/x", s.a), heldFile("work/y", s.b), heldFile("log", s.a).Blob
	s.answer(s.a, tasks[0], &wire.Result{Outcome: wire.Outcome_OUTCOME_DONE, Stdout: log, Outputs: []*wire.File{kept, final, foisted}})
	failed := heldFile("work/z", s.a)
	s.answer(s.a, tasks[1], &wire.Result{Outcome: wire.Outcome_OUTCOME_FAILED, Outputs: []*wire.File{failed}})
	var fetched []*wire.Blob
	for _, d := range s.Effects(0).Fetch {
		fetched = append(fetched, d.Blobs...)
	}
	if !slices.Equal(fetched, []*wire.Blob{log, final.Blob, foisted.Blob, failed.Blob}) || slices.ContainsFunc(fetched, (*wire.Blob).Held) || !kept.Blob.Held() {
		t.Errorf("the owner fetches %v", fetched)
	}
	if !slices.Equal(s.keepers["step"], []peer.ID{s.a.Peer()}) {
		t.Errorf("the keepers are %v", s.keepers)
	}
}

func TestNobodyIsSentToAHolderThatHasLeft(t *testing.T) {
	s := newFedStep(t)
	class := s.feed(heldFile("0", s.a), heldFile("1", s.b))
	s.Receive(0, time.Time{}, s.a.Peer(), &wire.FromWorker{Leaving: true})
	if sources := s.offer(class, s.b).Sources.Sources; len(sources) != 1 || sources[0].Holder.Peer() != s.b.Peer() {
		t.Errorf("the sources are %v", sources)
	}
}
