package owner

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

// A job may leave its outputs with the workers that made them. Such a blob names its holder, so whoever has a task's record
// knows where its files are, and the owner need remember only how to reach each holder.

const (
	// A class's inputs are judged by a sample of this many tasks.
	sampled = 16
)

// holders is what a Core knows of the workers that keep files for it.
type holders struct {
	// grantKept lets a worker fetch blobs from those that keep them.
	grantKept func(worker peer.ID, hashes [][]byte) *wire.Signed
	// keepers lists, by job, the workers that keep its outputs. addresses has their contacts, which outlast their links.
	keepers   map[string][]peer.ID
	addresses map[peer.ID]*wire.Contact
	// gone has the holders that the owner has lately failed to reach.
	gone map[peer.ID]bool

	// For the driver: newKeepers are to be stored, and rescues carried out.
	newKeepers []Given
	rescues    []*rescue
	onLost     func(Lost)
}

// jobData is where a Job's inputs are.
type jobData struct {
	// weights describes the own inputs of the fed tasks that wait, and near lists those by the worker that holds most for them.
	// Both may still have tasks that no longer wait.
	weights map[int32]weight
	near    map[peer.ID][]int32
	// lent has the hashes that a fed job's workers may fetch from its shelf, which other jobs use too.
	lent map[string]bool
}

// weight is a task's own inputs: their bytes, of which holder has held.
type weight struct {
	holder      peer.ID
	held, bytes int64
}

// Lost is a task whose inputs nobody can supply. It neither waits nor runs until it is fed again.
type Lost struct {
	Job   string
	Task  int32
	Blobs []*wire.Blob
}

// rescue is a task whose worker could not get some inputs from their holders. The owner tries for itself.
type rescue struct {
	job   *Job
	task  *task
	blobs []*wire.Blob
}

// KeepOutputs has the outputs of tasks that succeed stay on their workers, if there is room. The files that match
// the output patterns with the given indexes still come to the owner. Call it before the job is added.
func (j *Job) KeepOutputs(except ...int32) {
	j.terms.Handling = &wire.Handling{KeepOutputs: true, Except: except}
}

// weigh notes where the inputs are of a task that has begun to wait.
func (j *Job) weigh(t *task) {
	if !j.held {
		return
	}
	var w weight
	var held map[peer.ID]int64
	for _, f := range j.own[t.position] {
		if w.bytes += f.Blob.GetSize(); f.Blob.Held() {
			id := peer.ID(f.Blob.Holder)
			if put(&held, id, held[id]+f.Blob.Size); held[id] > w.held {
				w.holder, w.held = id, held[id]
			}
		}
	}
	if put(&j.weights, t.position, w); w.held > 0 {
		put(&j.near, w.holder, append(j.near[w.holder], t.position))
	}
}

// nextFor takes the waiting task that suits a worker best, or returns nil.
func (c *Core) nextFor(w *worker, q *queue) (t *task) {
	j := q.job
	for near := j.near[w.id]; t == nil && len(near) > 0; near = j.near[w.id] {
		// One that waits in another queue has failed somewhere, and may as well go anywhere.
		if next := j.tasks[near[0]]; next != nil && next.queue == q && j.weights[near[0]].holder == w.id {
			t = j.claim(near[0])
		}
		j.near[w.id] = near[1:]
	}
	if t == nil {
		t = q.pop()
	}
	if t != nil {
		delete(j.weights, t.position)
	}
	return t
}

// describeData says in a queue's class what has to move, and who has it. The scheduler spares the cached workers the shared bytes.
func (c *Core) describeData(q *queue, class *wire.Class) {
	j := q.job
	if class.SharedBytes, class.TaskBytes = j.sharedBytes, j.taskBytes; j.sharedBytes > 0 {
		class.Cached = wire.RawIDs(j.Workers)
	}
	if !j.held || len(q.ready) == 0 {
		return
	}
	var near []peer.ID
	var held, all int64
	n := min(len(q.ready), sampled)
	for i := range n {
		w := j.weights[q.ready[i*len(q.ready)/n]]
		if held, all = held+w.held, all+w.bytes; w.held > 0 && !slices.Contains(near, w.holder) {
			near = append(near, w.holder)
		}
	}
	// Shared inputs move once to a worker, and held ones for each task.
	if class.TaskBytes = all / int64(n); held > 0 && held/int64(n)*int64(len(q.ready)) >= j.sharedBytes {
		class.SharedBytes, class.TaskBytes, class.Cached = j.sharedBytes+held/int64(n), (all-held)/int64(n), wire.RawIDs(near)
	}
}

// holder says how to reach a holder, or is nil if that is not worth trying.
func (c *Core) holder(id peer.ID) *wire.Contact {
	w := c.workers[id]
	switch {
	case w != nil && w.linked:
		delete(c.gone, id)
	case c.gone[id], w != nil && w.wanted && (w.ticks >= lostTicks || w.shutUntil > 0): // It has left, or does not answer.
		return nil
	}
	if w != nil && c.addresses[id] != nil {
		c.addresses[id] = w.contact
	} else if w != nil {
		return w.contact
	}
	return c.addresses[id]
}

// sources lets a node fetch held blobs from their holders.
func (c *Core) sources(to peer.ID, blobs []*wire.Blob) (sources []*wire.Source) {
	hashes := map[peer.ID][][]byte{}
	for _, b := range blobs {
		hashes[peer.ID(b.Holder)] = append(hashes[peer.ID(b.Holder)], b.Hash)
	}
	for _, id := range slices.Sorted(maps.Keys(hashes)) {
		if contact := c.holder(id); contact != nil {
			for some := range slices.Chunk(hashes[id], overlay.MaxHashes) {
				sources = append(sources, &wire.Source{Holder: contact, Grant: c.grantKept(to, some)})
			}
		}
	}
	return sources
}

// locate tells a worker where to fetch the inputs of an assignment.
func (c *Core) locate(w *worker, j *Job, as *wire.Assignment) {
	if len(j.terms.Inputs)+len(j.own) > 0 {
		as.Grant = c.grant(w.id, j.Record.Id)
	}
	if !j.held {
		return
	}
	var held []*wire.Blob
	lend := func(files []*wire.File) {
		for _, b := range wire.BlobsOf(files) {
			if b.Held() {
				held = append(held, b)
			} else if !b.Carried() {
				j.lent[string(b.Hash)] = true
			}
		}
	}
	if j.lent == nil {
		j.lent = map[string]bool{}
		lend(j.terms.Inputs)
	}
	for _, t := range as.Tasks {
		lend(t.Inputs)
	}
	if len(held) > 0 {
		as.Sources = &wire.Sources{Sources: c.sources(w.id, held)}
	}
}

// toFetch lists the blobs of a result that the owner must have before the result counts. It takes the worker's word for
// holding one only where the job asked for that.
func (c *Core) toFetch(t *try, result *wire.Result) (blobs []*wire.Blob) {
	w, handling, kept := t.worker, t.job.terms.Handling, map[*wire.Blob]bool{}
	var patterns []string
	if len(handling.GetExcept()) > 0 {
		patterns = t.job.wireTask(t.id.Task, t.id.Number).Outputs
	}
	for _, f := range result.Outputs {
		if result.Outcome == wire.Outcome_OUTCOME_DONE && peer.ID(f.GetBlob().GetHolder()) == w.id && handling.Keeps(patterns, f) {
			kept[f.Blob] = true
		}
	}
	if len(kept) > 0 && c.noteKeeper(t.id.Job, w.contact) {
		c.newKeepers = append(c.newKeepers, Given{t.id.Job, w.id})
	}
	for _, b := range result.Blobs() {
		if !kept[b] {
			b.Holder, blobs = nil, append(blobs, b)
		}
	}
	return blobs
}

// noteKeeper reports whether it is news that a worker keeps some of a job's outputs.
func (c *Core) noteKeeper(job string, contact *wire.Contact) bool {
	put(&c.addresses, contact.Peer(), contact)
	if slices.Contains(c.keepers[job], contact.Peer()) {
		return false
	}
	put(&c.keepers, job, append(c.keepers[job], contact.Peer()))
	return true
}

// noteFiles takes what a result says of files, and reports whether it has dealt with the try.
func (c *Core) noteFiles(t *try, result *wire.Result) bool {
	if result.Outcome != wire.Outcome_OUTCOME_RETURNED || len(result.Whereabouts.GetLost()) == 0 {
		return false
	}
	lost := map[string]bool{}
	for _, hash := range result.Whereabouts.Lost {
		lost[string(hash)] = true
	}
	blobs := slices.DeleteFunc(wire.BlobsOf(t.job.own[t.task.position]), func(b *wire.Blob) bool { return !b.Held() || !lost[string(b.Hash)] })
	if len(blobs) == 0 {
		return false
	}
	c.settleNow(t.worker, t.id)
	if c.forget(t); len(t.task.tries) == 0 {
		c.rescues = append(c.rescues, &rescue{t.job, t.task, blobs})
	}
	return true
}

// rescued takes the end of a rescue: the blobs that are not lost are now on the job's shelf. It reports whether the task is lost.
func (c *Core) rescued(r *rescue, lost []*wire.Blob, failed bool) bool {
	j, t := r.job, r.task
	if j.ended || j.tasks[t.position] != t || t.queue != nil || len(t.tries) > 0 {
		return false
	}
	if len(lost) > 0 {
		return true
	}
	if !failed {
		files, taken := slices.Clone(j.own[t.position]), map[*wire.Blob]bool{}
		for _, b := range r.blobs {
			taken[b] = true
		}
		for i, f := range files {
			if b := f.Blob; taken[b] {
				files[i] = f.With(&wire.Blob{Hash: b.Hash, Size: b.Size, Marks: b.Marks})
			}
		}
		j.own[t.position] = files
	}
	c.list(j.enqueue(t))
	return false
}
