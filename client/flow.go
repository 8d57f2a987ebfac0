package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
)

// FlowOptions are what a flow is prepared with, besides its file.
type FlowOptions struct {
	// Params and Settings are those of flow.Options.
	Params   map[string]string
	Settings [][2]string
	// Update resolves published services and data anew, whatever the lock file pins.
	Update bool
	// Network is asked which recipes can run. If it is nil, each service's first recipe is taken.
	Network *Client
	// Check, if not nil, may refuse a step, such as for an expression that is not valid.
	Check func(*job.Spec) error
}

// FlowSubmission is a compiled flow with its files listed. Close it after Submit.
type FlowSubmission struct {
	*flow.Compiled
	// Named are the files that travel only because an argument names them.
	Named []string
	// Size is that of all files, in bytes.
	Size int64

	groups [][]*entry
	*resolver
}

// PrepareFlow compiles a flow file, whose text is given. It needs a node only for what is published and for opts.Network.
// A fault in the flow or its files is a flow.Problems.
func (c *Client) PrepareFlow(ctx context.Context, file, text string, opts FlowOptions) (_ *FlowSubmission, err error) {
	sub := &FlowSubmission{resolver: c.newResolver(ctx, opts.Check)}
	defer func() {
		if err != nil {
			sub.Close()
		}
	}()
	if file != "-" {
		sub.lockFile = strings.TrimSuffix(file, filepath.Ext(file)) + ".lock"
	}
	if err := sub.readLock(opts.Update); err != nil {
		return nil, flow.Problems{{File: sub.lockFile, Message: fmt.Sprintf("%v; --update writes the file anew", err)}}
	}
	compile := flow.Options{Params: opts.Params, Settings: opts.Settings, Prepare: sub.prepare, Find: sub.find}
	if opts.Network != nil {
		compile.CanRun = opts.Network.Capabilities(ctx)
	}
	if sub.Compiled, err = flow.Compile(file, text, compile); err != nil {
		return nil, err
	}
	for i, files := range sub.Files {
		entries, err := c.list(files)
		if err != nil {
			return nil, flow.Problems{{File: file, Line: sub.DataLines[i], Message: fmt.Sprintf("data %s: %v", sub.Data[i].Name, err)}}
		}
		sub.groups = append(sub.groups, entries)
	}
	for _, step := range sub.Steps {
		own := sub.prepared[step.Spec]
		if sub.groups = append(sub.groups, own.entries); step.Service == "" {
			sub.Named = append(sub.Named, own.Named...)
		}
	}
	sub.Named = slices.Compact(slices.Sorted(slices.Values(sub.Named)))
	for _, group := range sub.groups {
		for _, e := range group {
			sub.Size += e.size
		}
	}
	return sub, nil
}

// list gives the entries of files and directories that every task gets.
func (c *Client) list(files []job.Match) ([]*entry, error) {
	m := newManifest(c.dir, DefaultDir())
	for _, file := range files {
		if err := m.add(file.Source, file.Dest, everyTask); err != nil {
			return nil, err
		}
	}
	return m.finish(1)
}

// SubmitFlow sends a flow and its files, and returns once the node has them on disk.
func (c *Client) SubmitFlow(ctx context.Context, sub *FlowSubmission, opts SubmitOptions) (*apiv1.Job, error) {
	text, err := sub.Encode()
	if err != nil {
		return nil, err
	}
	return c.submit(ctx, &apiv1.SubmitHeader{Flow: string(text), Keeper: opts.Keeper, Fresh: opts.Fresh}, sub.groups, opts.Progress)
}

// Capabilities gives a function that says what no node has that a job needs, or "". It asks once for jobs with the same needs.
func (c *Client) Capabilities(ctx context.Context) func(*job.Spec) (missing string, err error) {
	known := map[string]string{}
	return func(spec *job.Spec) (string, error) {
		needs := *spec
		needs.SetItems(new(job.Spec))
		needs.Command, needs.Shell, needs.Env, needs.Values, needs.Ports = []string{"true"}, "", nil, nil, nil
		needs.Outputs, needs.Stdout, needs.Stderr, needs.Estimate, needs.Timeout = nil, "", "", 0, 0
		text, err := needs.Encode()
		if missing, asked := known[string(text)]; asked || err != nil {
			return missing, err
		}
		answer, err := c.Registry().CanRun(ctx, &apiv1.CanRunRequest{Spec: string(text)})
		if err == nil {
			known[string(text)] = answer.Missing
		}
		return answer.GetMissing(), err
	}
}

// A resolver gives the compiler what it asks of this machine and of the registry.
type resolver struct {
	client   *Client
	ctx      context.Context
	check    func(*job.Spec) error
	prepared map[*job.Spec]*Submission
	listings job.Listings

	// temp holds the files of the entries that were found.
	temp string
	// locked and found have the pins, by kind and reference.
	lockFile      string
	locked, found map[string]flow.Pin
}

func (c *Client) newResolver(ctx context.Context, check func(*job.Spec) error) *resolver {
	return &resolver{
		client: c, ctx: ctx, check: check, prepared: map[*job.Spec]*Submission{},
		listings: job.Listings{}, found: map[string]flow.Pin{},
	}
}

// Close removes the files that were fetched from the registry.
func (r *resolver) Close() {
	if r.temp != "" {
		os.RemoveAll(r.temp)
	}
}

func (r *resolver) prepare(d *job.Draft, base string) (*job.Spec, []string, error) {
	sub, err := r.client.prepare(d, base, r.listings)
	if err == nil && r.check != nil {
		err = r.check(sub.Spec)
	}
	if err != nil {
		return nil, nil, err
	}
	r.prepared[sub.Spec] = sub
	return sub.Spec, sub.Notes, nil
}

func (r *resolver) find(kind, ref string) (_ *flow.Published, err error) {
	if r.temp == "" {
		if r.temp, err = os.MkdirTemp("", "peergrid-"); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp(r.temp, "")
	if err != nil {
		return nil, err
	}
	ask := &apiv1.EntryRef{Kind: kind, Ref: ref}
	pin, pinned := r.locked[kind+" "+ref]
	if pinned {
		ask.Ref, ask.Digest = pin.Provider+"/"+pin.Name+"@"+pin.Version, pin.Digest
	}
	e, _, err := r.client.Download(r.ctx, ask, dir, false)
	call, _ := errors.AsType[*connect.Error](err)
	switch {
	case errors.Is(err, ErrNoNode):
		return nil, &flow.NotFoundError{Reason: fmt.Sprintf("the %s %s is not in this file, and no node is running to look it up", kind, ref)}
	case connect.CodeOf(err) == connect.CodeNotFound && pinned:
		return nil, &flow.NotFoundError{Reason: fmt.Sprintf("%s; %s pins it, and --update resolves it anew", call.Message(), r.lockFile)}
	case connect.CodeOf(err) == connect.CodeNotFound:
		return nil, &flow.NotFoundError{Reason: call.Message()}
	case err != nil:
		return nil, err
	}
	pin = flow.Pin{Kind: kind, Name: e.Name, Version: e.Version, Provider: e.Provider, Digest: e.Digest}
	r.found[kind+" "+ref] = pin
	return &flow.Published{Pin: pin, Dir: dir, File: e.File, Type: e.Type, OnlyThere: e.OnlyThere}, nil
}

func (r *resolver) readLock(ignore bool) error {
	data, err := os.ReadFile(r.lockFile)
	if ignore || r.lockFile == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return cmp.Or(cause(err), json.Unmarshal(data, &r.locked))
}

// Lock records what was resolved in a file beside the flow's, from which later runs take the same. It gives the file's name if it changed.
func (r *resolver) Lock() (written string, err error) {
	pins := maps.Clone(r.found)
	maps.Copy(pins, r.locked) // another run's parameters or recipes may need those
	if r.lockFile == "" || maps.Equal(pins, r.locked) {
		return "", nil
	}
	data, err := json.MarshalIndent(pins, "", "  ")
	if err != nil {
		return "", err
	}
	return r.lockFile, os.WriteFile(r.lockFile, append(data, '\n'), 0o666)
}

// FetchFlow is Fetch for each step of a flow in turn. A step's files land in a directory of its name.
// Those of failed tasks are left out, so that they are not in the way of a later run's; Fetch of JOB/STEP has them.
func (c *Client) FetchFlow(ctx context.Context, j *apiv1.Job, opts FetchOptions) (*Fetched, error) {
	total := &Fetched{Job: j.Id}
	opts.wholeFlow = true
	for _, step := range j.Steps {
		fetched, err := c.Fetch(ctx, j.Id+"/"+step.Name, opts)
		total.Tasks, total.Wanted, total.Files = total.Tasks+fetched.Tasks, total.Wanted+fetched.Wanted, total.Files+fetched.Files
		total.Unsaved, total.Taken = total.Unsaved+fetched.Unsaved, total.Taken+fetched.Taken
		total.OutDir = cmp.Or(total.OutDir, strings.TrimSuffix(fetched.OutDir, "/"+step.Name))
		total.Problems = append(total.Problems, fetched.Problems[:min(len(fetched.Problems), maxProblems-len(total.Problems))]...)
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
