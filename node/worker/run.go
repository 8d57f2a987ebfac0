package worker

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/sandbox"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// carryBytes is how much content a result carries itself. The rest waits in the outbox to be fetched.
	carryBytes = 32 << 10
	// lastLine bounds the end of stderr that a reason quotes.
	lastLine = 200
)

// run is an attempt as it executes.
type run struct {
	service *Service
	attempt *Attempt
	yard    *yard
	ctx     context.Context
	cancel  context.CancelFunc
	// name names its shelf in the outbox. It is made only when a blob needs it.
	name           func() string
	stdout, stderr spool
	// room is what is left of carryBytes, and spilled says that the outbox has been used.
	room    int64
	spilled bool
}

func (s *Service) newRun(a *Attempt, y *yard) *run {
	id, owner := a.ID, a.Owner()
	r := &run{service: s, attempt: a, yard: y, room: carryBytes, name: func() string { return attemptName(owner, id) }}
	r.stdout.run, r.stderr.run = r, r
	r.ctx, r.cancel = context.WithCancel(y.ctx)
	y.users.Add(1)
	return r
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
		return &wire.Result{Outcome: wire.Outcome_OUTCOME_FAULT, Reason: clean(err.Error())}
	}
	if r.spilled {
		// A kept result outlasts any expiry date, so its grant ends with its shelf instead.
		result.Grant = r.service.host.Grant(r.attempt.Batch.Owner.Peer(), outboxShelf+r.name(), 100*Keep)
	}
	result.Reason = clean(result.Reason)
	return result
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
	task, terms := r.attempt.Task, r.attempt.Batch.Job.Terms
	box, w, err := r.yard.take()
	if err != nil {
		return nil, fmt.Errorf("cannot start the sandbox: %w", err)
	}
	tidy := false
	defer func() { r.yard.put(w, tidy) }()
	started := time.Now()
	if err := w.fill(r.yard.inputs, terms.Inputs, task.Inputs); err != nil {
		return nil, fmt.Errorf("cannot place the inputs: %w", err)
	}
	memory := terms.Needs.Resources.Memory
	if memory == 0 {
		memory = r.service.cfg.Ad.Lends.Memory
	}
	exit, err := box.Run(r.ctx, sandbox.Task{
		Dir: w.name, Argv: texts(task.Argv), Env: texts(task.Env), Stdout: &r.stdout, Stderr: &r.stderr,
		Timeout: time.Duration(terms.TimeoutNanos), Memory: memory,
	})
	if err != nil {
		return nil, err
	}
	result := &wire.Result{
		Outcome: wire.Outcome_OUTCOME_DONE, ExitCode: new(int32(exit.Code)),
		StartedUnixNano: started.UnixNano(), CpuNanos: int64(exit.CPU), PeakMemory: exit.PeakMemory,
	}
	fail := func(reason string) {
		if result.Outcome == wire.Outcome_OUTCOME_DONE { // The first cause is the one to tell.
			result.Outcome, result.Reason = wire.Outcome_OUTCOME_FAILED, reason
		}
	}
	if exit.Cause != sandbox.Exited || exit.Code != 0 {
		fail(reasonFor(exit, time.Duration(terms.TimeoutNanos), memory, r.stderr.end()))
	}
	if result.Stdout, err = r.stdout.blob(); err != nil {
		return nil, err
	}
	if result.Stderr, err = r.stderr.blob(); err != nil {
		return nil, err
	}
	var bad *outputError
	if result.Outputs, err = w.collect(task.Outputs, r.store); errors.As(err, &bad) {
		fail(bad.Error())
	} else if err != nil {
		return nil, fmt.Errorf("cannot collect the outputs: %w", err)
	}
	tidy, result.WallNanos = err == nil, int64(time.Since(started))
	return result, nil
}

func reasonFor(exit sandbox.Exit, timeout time.Duration, memory int64, stderr string) string {
	switch exit.Cause {
	case sandbox.TimedOut:
		return fmt.Sprintf("killed at its time limit of %s: raise --timeout", job.Duration(timeout))
	case sandbox.OutOfMemory:
		return fmt.Sprintf("killed at its memory limit of %s: raise --memory", job.Size(memory))
	case sandbox.Exited:
		exit.Detail = fmt.Sprintf("exit status %d", exit.Code)
	}
	if stderr != "" {
		return exit.Detail + ": " + stderr
	}
	return exit.Detail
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

// spool takes a task's stdout or stderr: in memory while it is small, and then in a file.
type spool struct {
	run *run

	mu   sync.Mutex
	data []byte
	file *os.File
	size int64
}

// roomEvery is how often a growing spool checks the disk.
const roomEvery = 16 << 20

func (s *spool) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && len(s.data)+len(p) <= carryBytes {
		s.data, s.size = append(s.data, p...), s.size+int64(len(p))
		return len(p), nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.run.yard.dir, "output-"); err != nil {
			return 0, err
		}
		if _, err := s.file.Write(s.data); err != nil {
			return 0, err
		}
	}
	if (s.size+int64(len(p)))/roomEvery > s.size/roomEvery {
		if err := s.run.service.db.Room(roomEvery); err != nil {
			return 0, err
		}
	}
	n, err = s.file.Write(p)
	s.size += int64(n)
	return n, err
}

// read returns up to limit bytes from an offset.
func (s *spool) read(offset, limit int64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset < 0 || offset >= s.size {
		return nil
	}
	if s.file == nil {
		return slices.Clone(s.data[offset:min(s.size, offset+limit)])
	}
	data := make([]byte, min(limit, s.size-offset))
	n, _ := s.file.ReadAt(data, offset) // Once the file is closed, the result has the rest.
	return data[:n]
}

// end is the last line written.
func (s *spool) end() string {
	tail := bytes.TrimSpace(s.read(max(0, s.size-lastLine), lastLine))
	return string(tail[bytes.LastIndexAny(tail, "\r\n")+1:])
}

func (s *spool) blob() (*wire.Blob, error) {
	switch {
	case s.size == 0:
		return nil, nil
	case s.file == nil:
		return s.run.store(bytes.NewReader(s.data), s.size)
	}
	s.run.spilled = true
	return s.run.outbox().Adopt(s.file.Name())
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		s.file.Close()
		os.Remove(s.file.Name())
	}
}

const (
	tailBytes = 256 << 10
	tailPoll  = 20 * time.Millisecond
	tailWait  = 2 * time.Second
)

func (s *Service) serveTail(ctx context.Context, from peer.ID, ask *wire.Tail) (*wire.Tailed, error) {
	var r *run
	s.mu.Lock()
	if o := s.core.owners[from]; o != nil {
		r = s.runs[o.attempts[keyOf(ask.Attempt)]]
	}
	s.mu.Unlock()
	if r == nil {
		return nil, errors.New("the task is not running")
	}
	for range tailWait / tailPoll {
		answer := &wire.Tailed{Stdout: r.stdout.read(ask.Stdout, tailBytes), Stderr: r.stderr.read(ask.Stderr, tailBytes)}
		if len(answer.Stdout)+len(answer.Stderr) > 0 || !overlay.Sleep(r.ctx, tailPoll) || ctx.Err() != nil {
			return answer, nil
		}
	}
	return new(wire.Tailed), nil
}
