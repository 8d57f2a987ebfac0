package worker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/sandbox"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// carryBytes is how much content a result carries itself. The rest waits in the outbox to be fetched.
	carryBytes = 32 << 10
	century    = 100 * 365 * 24 * time.Hour
	// evictGrace is how long an evicted task has to save its checkpoint.
	evictGrace = 10 * time.Second
)

var errWasFull = errors.New("the disk was nearly full while the task ran")

// run is an attempt as it executes.
type run struct {
	service *Service
	attempt *Attempt
	yard    *yard
	box     sandbox.Config
	// limits is the task with all but its directory, command and output.
	limits sandbox.Task
	ctx    context.Context
	cancel context.CancelFunc
	// warned is closed to have the task save its checkpoint and exit.
	warned chan struct{}
	// name names its shelf in the outbox. It is made only when a blob needs it.
	name           func() string
	stdout, stderr spool
	// room is what is left of carryBytes, and spilled says that the outbox has been used.
	room    int64
	spilled bool
	// memory is what it was last seen to hold.
	memory atomic.Int64
}

func (s *Service) newRun(a *Attempt, y *yard) *run {
	id, owner := a.ID, a.Owner()
	r := &run{service: s, attempt: a, yard: y, room: carryBytes, name: func() string { return attemptName(owner, id) }}
	r.stdout.run, r.stderr.run = r, r
	r.ctx, r.cancel = context.WithCancel(y.ctx)
	terms := a.Batch.Job.Terms
	r.box, r.limits = boxFor(s.lending.Box, terms.Needs, a.Task), limitsFor(s.core.ad.Lends, terms, a.Task)
	for _, card := range r.box.GPUs {
		if len(r.limits.GPUs) < int(terms.Needs.Resources.Gpus) && !s.cards[card.Index] {
			s.cards[card.Index], r.limits.GPUs = true, append(r.limits.GPUs, card.Index)
		}
	}
	if terms.Checkpoint != "" && r.box.Runtime != sandbox.WASI {
		r.warned = make(chan struct{})
	}
	y.users.Add(1)
	return r
}

// evict ends the run, after a chance to save its checkpoint if it has one.
func (r *run) evict() {
	if r.warned == nil {
		r.cancel()
		return
	}
	close(r.warned)
	time.AfterFunc(evictGrace, r.cancel)
}

func (r *run) outbox() store.Shelf { return r.service.db.Scratch(r.service.outbox(r.name())) }

func (r *run) execute() *wire.Result {
	defer r.yard.users.Done()
	defer r.cancel()
	result, err := r.try()
	r.stdout.close()
	r.stderr.close()
	if err != nil {
		_ = r.outbox().Remove() // What is left goes at the next start.
		if r.ctx.Err() == nil {
			r.service.log.Warn("cannot run a task", "job", r.attempt.ID.Job, "error", err)
		}
		if errors.Is(err, errWasFull) || r.service.diskFull() {
			return &wire.Result{Outcome: wire.Outcome_OUTCOME_RETURNED, Reason: "its disk is nearly full"}
		}
		return &wire.Result{Outcome: wire.Outcome_OUTCOME_FAULT, Reason: clean(err.Error())}
	}
	if r.spilled {
		r.keepOutputs(result)
		// A kept result outlasts any expiry date, so its grant ends with its shelf instead.
		result.Grant = r.service.host.Grant(r.attempt.Batch.Owner.Peer(), outboxShelf+r.name(), century)
	}
	// The cap also covers the files that came with the task, and that go with its result.
	carried := int(carryBytes - r.room)
	for _, f := range r.attempt.Task.Inputs {
		carried += len(f.Blob.GetData())
	}
	for ; carried > 0; carried -= overlay.PaceBurst {
		_ = r.service.pace.WaitN(r.ctx, min(carried, overlay.PaceBurst)) // A result that is late is still good.
	}
	result.Reason = clean(result.Reason)
	return result
}

// keepOutputs takes a task's outputs from the outbox into the cache, if its job asks for that and there is room.
func (r *run) keepOutputs(result *wire.Result) {
	j := r.attempt.Batch.Job
	var blobs []*wire.Blob
	for _, f := range result.Outputs {
		if result.Outcome == wire.Outcome_OUTCOME_DONE && j.Terms.Handling.Keeps(r.attempt.Task.Outputs, f) {
			blobs = append(blobs, f.Blob)
		}
	}
	if len(blobs) > 0 && r.service.cache.keep(keptKey{j.key.owner, j.key.id}, r.outbox(), blobs) {
		for _, b := range blobs {
			b.Holder = []byte(r.service.host.ID())
		}
	}
}

// clean makes a reason fit to send. It may quote file names and output, which are any bytes.
func clean(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), wire.MaxReason)], "?")
}

func texts(raw [][]byte) []string {
	list := make([]string, len(raw))
	for i, b := range raw {
		list[i] = string(b)
	}
	return list
}

// try runs the task. An error is the worker's, and whatever is the task's own fault is in the result.
func (r *run) try() (*wire.Result, error) {
	b, err := r.yard.open(r.ctx, r.box)
	if err != nil {
		return nil, fmt.Errorf("cannot start the task: %w", err)
	}
	w, err := b.take(r.yard)
	if err != nil {
		return nil, err
	}
	tidy := false
	defer func() { b.put(r.yard, w, tidy) }()
	started := time.Now()
	exit, err := r.runIn(b, w)
	if err != nil {
		return nil, err
	}
	// The task's writes may have failed, whether or not it noticed.
	if !exit.Untouched && exit.Cause != sandbox.OutOfDisk {
		if err := r.service.db.Room(0); err != nil {
			return nil, err
		} else if r.service.db.WasFullSince(started) {
			return nil, errWasFull
		}
	}
	result := &wire.Result{
		Outcome: wire.Outcome_OUTCOME_DONE, ExitCode: new(int32(exit.Code)),
		StartedUnixNano: started.UnixNano(), CpuNanos: int64(exit.CPU), PeakMemory: exit.PeakMemory, Image: b.cfg.Image,
	}
	fail := func(reason string) {
		if result.Outcome != wire.Outcome_OUTCOME_FAILED { // The first cause is the one to tell.
			result.Outcome, result.Reason = wire.Outcome_OUTCOME_FAILED, reason
		}
	}
	terms, globs := r.attempt.Batch.Job.Terms, r.attempt.Task.Outputs
	w.withheld = w.withheld[:0]
	for _, secret := range terms.Secrets {
		w.withheld = append(w.withheld, string(secret.Path))
	}
	switch checkpoint := path.Clean(terms.Checkpoint); {
	case exit.Cause == sandbox.Exited && exit.Code == job.CheckpointStatus && terms.Checkpoint != "":
		result.Outcome, globs = wire.Outcome_OUTCOME_CHECKPOINT, []string{job.EscapeGlob(checkpoint)}
	case (exit.Cause != sandbox.Exited || exit.Code != 0) && isClosed(r.warned):
		return nil, errors.New("the task was evicted, and did not save its checkpoint")
	default:
		if exit.Cause != sandbox.Exited || exit.Code != 0 {
			fail(r.reasonFor(exit))
		}
		if terms.Checkpoint != "" && len(globs) == 0 {
			w.withheld = append(w.withheld, checkpoint)
		}
	}
	if result.Stdout, err = r.stdout.blob(); err != nil {
		return nil, err
	}
	if result.Stderr, err = r.stderr.blob(); err != nil {
		return nil, err
	}
	switch {
	case exit.Cause == sandbox.OutOfDisk:
		err = errOverDisk
	case exit.Untouched && len(globs) == 0 && w.onlyShared():
		w.size = w.placedSize()
	default:
		result.Outputs, err = w.collect(globs, r.limits.Disk, r.store)
	}
	if errors.Is(err, errOverDisk) {
		// What overran the disk here is not sent to do the same to the owner.
		result.Outcome, result.Reason = wire.Outcome_OUTCOME_FAILED, r.reasonFor(sandbox.Exit{Cause: sandbox.OutOfDisk})
		result.Outputs, result.ExitCode = nil, new(int32(137))
	} else if bad, ok := errors.AsType[*outputError](err); ok {
		fail(bad.Error())
	} else if err != nil {
		return nil, fmt.Errorf("cannot collect the outputs: %w", err)
	}
	tidy, result.WallNanos, result.DiskUsed = err == nil, int64(time.Since(started)), w.size
	return result, nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// runIn fills the directory and runs the command.
func (r *run) runIn(b *box, w *workspace) (sandbox.Exit, error) {
	task, terms := r.attempt.Task, r.attempt.Batch.Job.Terms
	own := task.Inputs
	if terms.Checkpoint != "" {
		own = slices.Concat(own, []*wire.File{{Path: []byte(path.Clean(terms.Checkpoint)), Mode: 0o755}}, task.Checkpoint.GetFiles())
	}
	if err := w.fill(r.yard.inputs, terms.Inputs, own); err != nil {
		return sandbox.Exit{}, fmt.Errorf("cannot place the inputs: %w", err)
	}
	wipe, err := w.hide(terms.Secrets)
	defer wipe()
	if err := errors.Join(err, r.stdout.resume(task.Checkpoint.GetStdout()), r.stderr.resume(task.Checkpoint.GetStderr())); err != nil {
		return sandbox.Exit{}, err
	}
	t := r.limits.Under(&r.yard.brake)
	t.Dir, t.Argv, t.Env, t.Stdout, t.Stderr = w.name, texts(task.Argv), texts(task.Env), &r.stdout, &r.stderr
	t.Holds = r.memory.Store
	if program := w.placed[path.Clean(t.Argv[0])]; program != nil {
		t.Digest = program.file.Blob.GetHash()
	}
	if r.warned != nil {
		ended := make(chan struct{})
		defer close(ended)
		go func() {
			select {
			case <-r.warned:
				r.yard.freeze(false)
				b.Warn(w.name)
			case <-ended:
			}
		}()
	}
	return b.Run(r.ctx, t)
}

// store turns content into a blob: in the result while there is room, and else in the outbox.
func (r *run) store(content io.Reader, size int64) (*wire.Blob, error) {
	if size > r.room {
		r.spilled = true
		return r.outbox().Batch().Add(content, size, nil)
	}
	r.room -= size
	data := make([]byte, size)
	_, err := io.ReadFull(content, data)
	sum := sha256.Sum256(data)
	return &wire.Blob{Hash: sum[:], Size: size, Data: data}, err
}
