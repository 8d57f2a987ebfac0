package flows

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"hash"
	"strings"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
)

// A task's key is a digest of all that its result depends on. Two tasks with one key may stand for each other.

// digest hashes a sequence of values, so that no two sequences run together.
type digest struct {
	hash    hash.Hash
	scratch []byte
}

func newDigest() *digest { return &digest{hash: sha256.New()} }

func (d *digest) number(n int64) {
	d.scratch = binary.AppendVarint(d.scratch[:0], n)
	d.hash.Write(d.scratch)
}

func (d *digest) bytes(b []byte) {
	d.number(int64(len(b)))
	d.hash.Write(b)
}

func (d *digest) texts(list ...string) {
	d.number(int64(len(list)))
	for _, text := range list {
		d.scratch = append(binary.AppendVarint(d.scratch[:0], int64(len(text))), text...)
		d.hash.Write(d.scratch)
	}
}

// files takes all but their times, and who holds them.
func (d *digest) files(files ...*wire.File) {
	d.number(int64(len(files)))
	for _, f := range files {
		d.bytes(f.Path)
		d.number(int64(f.Mode))
		d.bytes(f.Link)
		d.bytes(f.Blob.GetHash())
	}
}

func (d *digest) sum() []byte { return d.hash.Sum(nil) }

func digestFiles(files []*wire.File) []byte {
	d := newDigest()
	d.files(files...)
	return d.sum()
}

// identity covers what a step is apart from its tasks: its name, whose it is, and where and how it may run.
// Two steps that run one command with a random outcome thus keep their own results.
func (st *step) identity(submitter []byte) []byte {
	// What is not cleared here counts, so that a new field is safe by default.
	s := *st.Spec
	s.Name, s.OutDir, s.Stdout, s.Stderr = "", "", "", ""
	s.CPUs, s.Memory, s.Disk, s.Processes, s.MaxOutput, s.Timeout, s.Retries, s.Rank, s.Estimate = 0, 0, 0, 0, 0, 0, 0, "", 0
	s.Service = job.Service{}
	// These are in each task's key, as the task sees them.
	s.Command, s.Shell, s.Env, s.Values, s.Ports, s.Outputs = nil, "", nil, nil, nil, nil
	s.Array, s.Lines, s.Files, s.Table, s.Each = nil, nil, nil, nil, nil
	encoded, _ := json.Marshal(struct { // It was decoded from JSON.
		Step      string
		Submitter []byte
		OnOwner   bool
		Spec      job.Spec
	}{st.Name, submitter, st.OnOwner, s})
	sum := sha256.Sum256(encoded)
	return sum[:]
}

// reachesOut reports whether the step's tasks can read more than their inputs and their machine's programs.
func (st *step) reachesOut() bool { return st.Spec.Network || len(st.Spec.Use) > 0 }

// indexed reports whether all the step's tasks are told their index. Others are not, and their keys leave it out:
// then one more item does not run all those after it again.
func (r *run) indexed(st *step) bool {
	return r.record.Flow.ReadsIndex || st.reachesOut() || st.spec.Image != "" || !st.spec.HasItems() || st.spec.Array != nil && len(st.spec.Each) == 0
}

func (r *run) digestCommon(st *step, c *common) error {
	d := newDigest()
	d.bytes(st.identity(r.record.Submitter))
	d.number(int64(len(c.shared)))
	for _, in := range c.shared {
		d.files(in.File)
	}
	d.files(st.secrets...)
	d.files(c.files...)
	// A step that comes after another may read what that one left in a share or on a server.
	for _, name := range st.After {
		if !st.reachesOut() {
			break
		}
		err := r.eachResult(r.step(name), func(result *wire.Result) error {
			d.bytes(result.Key)
			d.number(result.StartedUnixNano)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if c.digest = d.sum(); r.indexed(st) {
		return nil
	}
	seen := make(map[string]bool, st.spec.Count())
	c.repeated = map[string]bool{}
	for position := range st.spec.Count() {
		_, item := st.spec.Item(position)
		if seen[item] {
			c.repeated[item] = true
		}
		seen[item] = true
	}
	return nil
}

// keyOf gives a task's key, and whether that covers its index.
func (r *run) keyOf(st *step, position int32, t taken) (key []byte, indexed bool, err error) {
	task, err := st.spec.TaskWith(int(position), r.record.Id, 1, t.ports)
	if err != nil {
		return nil, false, err
	}
	_, item := st.spec.Item(int(position))
	indexed = r.indexed(st) || st.common.repeated[item]
	d := newDigest()
	d.bytes(st.common.digest)
	d.files(t.files...)
	d.texts(item)
	d.texts(task.Argv...)
	d.texts(task.Outputs...)
	for _, pair := range task.Env {
		name, _, _ := strings.Cut(pair, "=")
		if name != jobVariable && (name != owner.IndexVariable || indexed) {
			d.texts(pair)
		}
	}
	return d.sum(), indexed, nil
}

// jobVariable holds the flow's id, which no two runs share.
const jobVariable = "PEERGRID_JOB"
