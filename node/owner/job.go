package owner

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Job is a job that has not ended. A task costs memory only from when it is first sent out until it is settled.
type Job struct {
	Record *wire.JobRecord
	Spec   *job.Spec
	terms  *wire.Terms
	// own holds the inputs that only some tasks get.
	own                    map[int32][]*wire.File
	sharedBytes, taskBytes int64
	usesTrust              bool
	// line is the same for jobs with the same needs.
	line string
	// weight is what each of its queues takes of a demand.
	weight int

	// settled has a bit for each task with a final result. The tasks from cursor on that are
	// neither settled nor in tasks have never been out, and fresh counts them.
	settled []uint64
	cursor  int32
	fresh   int
	tasks   map[int32]*task
	// queues starts with the one for tasks that have failed nowhere.
	queues []*queue
	// out counts the tries with workers, and running the tasks that have started.
	out, running int

	pace
	billing
	choice
	tail
	// gang is set if the tasks run together, and inside while they run in a reservation.
	gang   *gang
	inside *reservation
	// faults counts the times that workers could not run it, before any did.
	faults int
	bars   map[peer.ID]*bar
	// image is the job's, and pinned says that it is named by its digest: all its tasks run in the one that the first result came from.
	image  string
	pinned bool
	// Workers lists those that have been given its tasks, and so have its shared inputs.
	Workers []peer.ID
	ended   bool
	// Urgency orders jobs of one priority, highest first.
	Urgency float64

	jobChecks
	jobData
	feed
}

type task struct {
	position int32
	// attempts counts those that started, in all rounds, and recorded is the number of the last one stored.
	attempts, recorded int32
	failedOn           []peer.ID
	faultedOn          []peer.ID
	checkpoint         *wire.Checkpoint
	tries              []*try
	// queue is where it waits, if it does.
	queue *queue
	// uncopied says that an attempt failed while another ran, so that no more are started beside that.
	uncopied bool

	taskChecks
}

// queue is the waiting tasks of one job that should avoid the same workers: a class of demand.
type queue struct {
	id    uint64
	job   *Job
	avoid []peer.ID
	kind  queueKind
	ready []int32 // sorted
	// reserved counts those promised to workers whose links are not yet open.
	reserved int
	inLine   bool
}

// main reports whether the job's fresh tasks wait here.
func (q *queue) main() bool { return q == q.job.queues[0] && !q.job.held }

func (q *queue) waiting() int {
	if q == q.job.copies && q.job.straggler != nil {
		return 1 - q.reserved
	}
	n := len(q.ready) - q.reserved
	if q.main() {
		n += q.job.fresh
	}
	return n
}

// bar keeps a worker from a job for a while, and for longer each time.
type bar struct {
	until, length time.Duration
	reason        string
}

// SpecOf is the spec that a job runs under: the one submitted, with the limits of the last retry.
func SpecOf(record *wire.JobRecord, body *wire.JobBody) (*job.Spec, error) {
	spec, err := job.Decode(body.Spec)
	if err == nil && record.Limits != nil {
		spec.Limits = job.Limits{}
		err = json.Unmarshal(record.Limits, &spec.Limits)
	}
	return spec, err
}

// NeedsOf is what a stored job asks of a worker.
func NeedsOf(record *wire.JobRecord, spec *job.Spec) *wire.Needs {
	needs := discovery.NeedsOf(spec)
	needs.Kept, needs.InputBytes, needs.OnOwner = record.Submitter != nil, record.InputBytes, record.Flow.GetOnOwner()
	return needs
}

// NewJob prepares a job with every task waiting.
func NewJob(record *wire.JobRecord, spec *job.Spec, inputs []*wire.Input) (*Job, error) {
	j := &Job{
		Record: record, Spec: spec, own: map[int32][]*wire.File{}, tasks: map[int32]*task{}, bars: map[peer.ID]*bar{},
		terms: &wire.Terms{Job: record.Id, Round: record.Round, TimeoutNanos: int64(spec.Timeout),
			Processes: int32(spec.Processes), MaxOutput: int64(spec.MaxOutput), Checkpoint: spec.Checkpoint},
		image:   spec.Image,
		settled: make([]uint64, (record.Tasks+63)/64), fresh: int(record.Tasks),
		pace: pace{seconds: time.Duration(spec.Estimate).Seconds()},
	}
	j.queues = []*queue{{job: j}}
	record.Done, record.Failed = 0, 0
	for _, in := range inputs {
		if len(in.Tasks) == 0 {
			j.terms.Inputs = append(j.terms.Inputs, in.File)
			j.sharedBytes += in.File.Blob.GetSize()
		}
		for _, position := range in.Tasks {
			if position < 0 || position >= record.Tasks {
				return nil, fmt.Errorf("%q is for a task that the job does not have", in.File.Path)
			}
			j.own[position] = append(j.own[position], in.File)
			j.taskBytes += in.File.Blob.GetSize()
		}
	}
	j.taskBytes /= int64(record.Tasks)
	largest := j.sharedBytes
	for _, files := range j.own {
		size := j.sharedBytes
		for _, f := range files {
			size += f.Blob.GetSize()
		}
		largest = max(largest, size)
	}
	// Small inputs are left out, so that small jobs have the same needs.
	if largest > 16<<20 {
		record.InputBytes = (largest>>20 + 1) << 20
	}
	j.terms.Needs = NeedsOf(record, spec)
	query, err := discovery.Compile(j.terms.Needs)
	if err != nil {
		return nil, err
	}
	alike := proto.CloneOf(j.terms.Needs)
	alike.Tasks = 0
	j.usesTrust, j.line, j.weight = query.UsesTrust(), string(wire.Marshal(alike)), discovery.Weight(j.terms.Needs, query)
	return j, j.formGang()
}

// Counts reports whether a stored result is its task's last word. A success stands for good, and a failure until a retry.
func Counts(job *wire.JobRecord, r *wire.TaskRecord) bool {
	return r.GetFinal() && (r.Result.Outcome == wire.Outcome_OUTCOME_DONE || r.Result.Attempt.Round == job.Round)
}

// Restore takes a stored result. Call it in task order, before the job is added to a core.
func (j *Job) Restore(r *wire.TaskRecord) {
	id := r.Result.Attempt
	j.fresh--
	if j.pin(r.Result); j.restoreCheck(r) {
		return
	}
	if Counts(j.Record, r) {
		j.settle(id.Task, r.Result.Outcome)
		return
	}
	t := &task{position: id.Task, attempts: r.Attempts, recorded: id.Number, checkpoint: r.Checkpoint}
	if id.Round == j.Record.Round {
		t.failedOn = wire.PeerIDs(r.FailedOn)
	}
	j.tasks[id.Task] = t
	j.enqueue(t)
}

func (j *Job) isSettled(position int32) bool { return j.settled[position/64]&(1<<(position%64)) != 0 }

func (j *Job) settle(position int32, outcome wire.Outcome) {
	j.settled[position/64] |= 1 << (position % 64)
	delete(j.tasks, position)
	if outcome == wire.Outcome_OUTCOME_DONE {
		j.Record.Done++
	} else {
		j.Record.Failed++
	}
}

// maxAvoid bounds the workers that a task avoids, and with it the number of a job's queues.
const maxAvoid = 3

func (j *Job) enqueue(t *task) *queue {
	avoid := slices.Compact(slices.Sorted(slices.Values(t.failedOn[max(0, len(t.failedOn)-maxAvoid):])))
	at := slices.IndexFunc(j.queues, func(q *queue) bool { return slices.Equal(q.avoid, avoid) && q.kind == t.next })
	if at < 0 {
		at, j.queues = len(j.queues), append(j.queues, &queue{job: j, avoid: avoid, kind: t.next})
	}
	q := j.queues[at]
	place, _ := slices.BinarySearch(q.ready, t.position)
	q.ready, t.queue = slices.Insert(q.ready, place, t.position), q
	j.weigh(t)
	return q
}

// pop takes the first waiting task, or returns nil.
func (q *queue) pop() *task {
	j := q.job
	if len(q.ready) > 0 {
		t := j.tasks[q.ready[0]]
		q.ready, t.queue = q.ready[1:], nil
		return t
	}
	if !q.main() || j.fresh == 0 {
		return nil
	}
	for j.isSettled(j.cursor) || j.tasks[j.cursor] != nil {
		j.cursor++
	}
	return j.claim(j.cursor)
}

// claim takes a task that is not settled out of waiting, if it is there.
func (j *Job) claim(position int32) *task {
	t := j.tasks[position]
	if t == nil {
		t = &task{position: position}
		j.tasks[position] = t
		j.fresh--
	}
	if q := t.queue; q != nil {
		at, _ := slices.BinarySearch(q.ready, position)
		q.ready, t.queue = slices.Delete(q.ready, at, at+1), nil
	}
	return t
}

func raw(texts []string) [][]byte {
	list := make([][]byte, len(texts))
	for i, text := range texts {
		list[i] = []byte(text)
	}
	return list
}

func (j *Job) wireTask(position, attempt int32) *wire.Task {
	t := j.specOf(position).Task(int(position), j.Record.Id, int(attempt))
	return j.dress(&wire.Task{Position: position, Attempt: attempt, Argv: raw(t.Argv), Env: raw(append(t.Env, j.gang.place(j, position)...)), Inputs: j.own[position], Outputs: t.Outputs, Image: j.image})
}

// maxNotices bounds those of a job.
const maxNotices = 100

// notice gives the job's user a notice, once. It returns the notice if it was new.
func (j *Job) notice(notice string) string {
	if len(j.Record.Notices) >= maxNotices {
		notice = "there is more to tell; see 'peergrid trust' and 'peergrid tasks', and fetch the results again once the job has ended"
	}
	if slices.Contains(j.Record.Notices, notice) {
		return ""
	}
	j.Record.Notices = append(j.Record.Notices, notice)
	return notice
}

// tell has a line shown to the job's user.
func (j *Job) tell(format string, args ...any) { j.notice(fmt.Sprintf(format, args...)) }
