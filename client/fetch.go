package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// FetchOptions say which of a job's results are wanted, and where.
type FetchOptions struct {
	// Index picks one task.
	Index *int64
	// Follow waits for each task in turn, and outlasts a restart of the node. Without it, tasks that have
	// not ended are left out.
	Follow bool

	// Stdout and Stderr, if not nil, get what each task printed, whole and in task order,
	// unless Save sends it to a file.
	Stdout, Stderr io.Writer

	// Save writes the output files, and the files named for stdout and stderr.
	Save bool
	// Base is the directory that destinations are relative to; the current one if empty.
	Base string
	// OutDir, StdoutFile and StderrFile replace the job's.
	OutDir, StdoutFile, StderrFile string
	// Existing says what becomes of a result whose place holds a different file.
	Existing Existing

	// OnTask, if not nil, is called after a task's output has been written, with the paths of its files.
	OnTask func(task *apiv1.Task, files []string) error
	// OnRestart, if not nil, is called when what a running task printed so far turns out not to count.
	OnRestart func(stream io.Writer)
	// SaveLater is for a Fetch without Save that is followed by one with it. What that will send to a file is not printed.
	SaveLater bool

	wholeFlow bool
}

// Existing is a policy for a result whose place is taken.
type Existing int

const (
	// Refuse leaves the result with the node, and reports it.
	Refuse Existing = iota
	// Replace overwrites the file that is there.
	Replace
	// KeepBoth saves the result under its name followed by the job's id, and reports it.
	KeepBoth
)

// DefaultOutDir is where output files go if the job does not say.
const DefaultOutDir = "results"

// maxProblems bounds those that a Fetched tells of.
const maxProblems = 5

// Fetched sums up a Fetch.
type Fetched struct {
	// Job is the job's id.
	Job string
	// Tasks were fetched, out of Wanted.
	Tasks, Wanted int
	// Files are in place, whether they were written now or were already there. OutDir is set if any is in it.
	Files  int
	OutDir string
	// Unsaved files are not in their place, Taken of them because a different file is. Problems has the first few causes.
	Unsaved, Taken int
	Problems       []error
}

// Fetch writes a job's results. ref is its id, its name or "last". A file that cannot be saved does not stop
// the rest: it is counted in the result, which is valid even with an error.
func (c *Client) Fetch(ctx context.Context, ref string, opts FetchOptions) (*Fetched, error) {
	f := &fetcher{client: c, opts: opts, result: &Fetched{Job: ref}, logs: opts.Stdout != nil || opts.Stderr != nil}
	f.printer = newPrinter(opts.Stdout, opts.Stderr)
	call := func(alive func()) error {
		for {
			err := f.stream(ctx, alive)
			f.rewind()
			if !errors.Is(err, errAgain) {
				return err
			}
		}
	}
	var err error
	if opts.Follow {
		err = c.persist(ctx, false, call)
	} else {
		err = call(func() {})
	}
	if f.saver != nil {
		f.saver.close(err == nil)
	}
	return f.result, cmp.Or(err, f.printer.flush())
}

// errAgain asks for the current task to be sent again from its start.
var errAgain = errors.New("fetch again")

type fetcher struct {
	client  *Client
	opts    FetchOptions
	result  *Fetched
	spec    *job.Spec
	printer *printer
	saver   *saver // nil unless opts.Save
	logs    bool
	// next is the position of the first task that has not been written whole.
	next int
}

func (f *fetcher) stream(ctx context.Context, alive func()) error {
	request := &apiv1.ResultsRequest{Job: f.result.Job, Index: f.opts.Index, Follow: f.opts.Follow, Logs: f.logs, Files: f.opts.Save, From: int32(f.next)}
	var broken error
	for batch, err := range Stream(ctx, f.client.Jobs.Results, request) {
		if broken = err; err != nil {
			break
		}
		alive()
		if f.spec == nil {
			if err := f.begin(batch); err != nil {
				return err
			}
		}
		for _, part := range batch.Parts {
			if err := f.take(part); err != nil {
				return err
			}
		}
		if err := f.printer.flush(); err != nil {
			return err
		}
	}
	// A step whose items never came to be has no spec.
	if f.spec != nil && f.result.Tasks == f.result.Wanted || f.spec == nil && broken == nil {
		return nil
	}
	if f.opts.Follow {
		return cutShort(broken)
	}
	return broken
}

func (f *fetcher) begin(batch *apiv1.ResultBatch) (err error) {
	if f.spec, err = job.Decode([]byte(batch.Spec)); err != nil {
		return err
	}
	f.result.Job, f.result.Wanted = batch.Job, f.spec.Count()
	if f.opts.Index != nil {
		f.result.Wanted = 1
	}
	if !f.opts.Save {
		return nil
	}
	f.saver = newSaver(f.spec, f.opts, f.result)
	if !f.logs && (f.saver.saves(stdout) || f.saver.saves(stderr)) {
		f.logs = true
		return errAgain
	}
	return nil
}

// rewind prepares for the current task to be sent again.
func (f *fetcher) rewind() {
	f.printer.rewind()
	if f.saver != nil {
		f.saver.discard()
	}
}

func (f *fetcher) take(part *apiv1.ResultPart) error {
	pos, ok := f.spec.Position(part.Index)
	if !ok {
		return fmt.Errorf("the node sent a result for task %d, which the job does not have", part.Index)
	}
	if pos < f.next {
		return nil
	}
	switch p := part.Part.(type) {
	case *apiv1.ResultPart_Stdout:
		return f.log(stdout, p.Stdout)
	case *apiv1.ResultPart_Stderr:
		return f.log(stderr, p.Stderr)
	case *apiv1.ResultPart_Restarted:
		f.rewind()
	case *apiv1.ResultPart_File:
		if f.saver != nil {
			f.saver.start(pos, p.File)
		}
	case *apiv1.ResultPart_Data:
		if f.saver != nil {
			f.saver.write(p.Data)
		}
	case *apiv1.ResultPart_Task:
		return f.end(pos, p.Task)
	}
	return nil
}

func (f *fetcher) log(s stream, data []byte) error {
	if f.saver != nil && f.saver.saves(s) {
		f.saver.log(s, data)
		return nil
	}
	if f.opts.SaveLater && [...]string{f.spec.Stdout, f.spec.Stderr}[s] != "" {
		return nil
	}
	return f.restarted(s, f.printer.write(s, data))
}

func (f *fetcher) restarted(s stream, err error) error {
	if !errors.Is(err, errAgain) {
		return err
	}
	if err := f.printer.flush(); err != nil {
		return err
	}
	f.client.notify("the task was started again and printed something else; its %s begins again here", s)
	if f.opts.OnRestart != nil {
		f.opts.OnRestart([]io.Writer{f.opts.Stdout, f.opts.Stderr}[s])
	}
	return errAgain
}

func (f *fetcher) end(pos int, task *apiv1.Task) error {
	for _, s := range []stream{stdout, stderr} {
		if err := f.restarted(s, f.printer.complete(s)); err != nil {
			return err
		}
	}
	f.printer.nextTask()
	var files []string
	if f.saver != nil {
		if f.opts.wholeFlow && task.State != "done" {
			f.saver.discardFiles()
		}
		files = f.saver.commit(pos, task)
	}
	f.next = pos + 1
	f.result.Tasks++
	if f.opts.OnTask == nil {
		return nil
	}
	if err := f.printer.flush(); err != nil {
		return err
	}
	return f.opts.OnTask(task, files)
}
