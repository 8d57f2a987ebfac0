package web

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
)

// maxChecked bounds the published files that are fetched for a check, since one follows every edit.
const maxChecked = 16 * job.MiB

// resolved remembers entries of the registry for a moment, so that a link is judged without asking the network.
type resolved struct {
	mu      sync.Mutex
	since   time.Time
	entries map[[2]string]*apiv1.Entry
}

func (r *resolved) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.since = time.Time{}
}

func (r *resolved) get(ctx context.Context, c *client.Client, kind, ref string) (*apiv1.Entry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > 30*time.Second {
		r.since, r.entries = time.Now(), map[[2]string]*apiv1.Entry{}
	}
	if e := r.entries[[2]string{kind, ref}]; e != nil {
		return e, nil
	}
	e, err := c.Registry().Resolve(ctx, &apiv1.EntryRef{Kind: kind, Ref: ref})
	if err == nil {
		r.entries[[2]string{kind, ref}] = e
	}
	return e, err
}

// sketch outlines a flow with no more of what is published than its definitions. size is that of the rest.
func (s *site) sketch(ctx context.Context, file, text string) (o *flow.Outline, size job.Size, err error) {
	temp, err := os.MkdirTemp("", "peergrid-")
	if err != nil {
		return nil, 0, err
	}
	defer os.RemoveAll(temp)
	o, err = flow.Sketch(file, text, flow.Options{Find: func(kind, ref string) (*flow.Published, error) {
		e, err := s.resolved.get(ctx, s.client, kind, ref)
		if call, ok := errors.AsType[*connect.Error](err); ok {
			return nil, &flow.NotFoundError{Reason: call.Message()}
		} else if err != nil {
			return nil, err
		}
		size += job.Size(e.Size)
		found := &flow.Published{Pin: flow.Pin{Kind: kind, Name: e.Name, Version: e.Version}, File: "service.yaml", Type: e.Type}
		if found.Dir, err = os.MkdirTemp(temp, ""); err != nil {
			return nil, err
		}
		return found, os.WriteFile(filepath.Join(found.Dir, found.File), []byte(e.Definition), 0o600)
	}})
	return o, size, err
}

func (s *site) prepareFlow(ctx context.Context, file, text string) (*client.FlowSubmission, error) {
	return s.client.PrepareFlow(ctx, file, text, client.FlowOptions{Network: s.client, Check: checkNeeds})
}

func (d desk) CheckFlow(ctx context.Context, req *apiv1.CheckFlowRequest) (*apiv1.FlowOutline, error) {
	file, err := locate(ctx, req.File)
	if err != nil {
		return nil, err
	}
	o, size, err := d.sketch(ctx, file, req.File.Text)
	if err != nil {
		return nil, err
	}
	answer := &apiv1.FlowOutline{Blocks: blocks(o.Blocks), Services: blocks(o.Services), Faults: problems(file, o.Faults)}
	for _, l := range o.Links {
		answer.Links = append(answer.Links, &apiv1.FlowLink{From: l.From, FromPort: l.FromPort, To: l.To, ToPort: l.ToPort, Key: l.Key})
	}
	switch answer.Problems = answer.Faults; {
	case req.Quick || len(o.Faults) > 0:
	case size > maxChecked:
		answer.Notes = []*apiv1.FlowProblem{{Message: "its published files take " + size.String() + ", so its commands are checked only when you run it"}}
	default:
		sub, err := d.prepareFlow(ctx, file, req.File.Text)
		if list, ok := errors.AsType[flow.Problems](err); ok {
			answer.Problems = problems(file, list)
		} else if err != nil {
			return nil, err
		} else {
			answer.Notes = problems(file, sub.Notes)
			sub.Close()
		}
	}
	return answer, nil
}

func (d desk) RunFlow(ctx context.Context, req *apiv1.RunFlowRequest) (*apiv1.Job, error) {
	file, err := locate(ctx, req.File)
	if err != nil {
		return nil, err
	}
	sub, err := d.prepareFlow(ctx, file, req.File.Text)
	if err != nil {
		return nil, err
	}
	defer sub.Close()
	sub.Name = cmp.Or(sub.Name, strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)))
	// As on the command line, what was resolved is pinned beside the flow's file, if it has one.
	if _, unsaved := os.Stat(file); unsaved == nil {
		if _, err := sub.Lock(); err != nil {
			return nil, err
		}
	}
	return d.client.SubmitFlow(ctx, sub, client.SubmitOptions{Fresh: req.Fresh})
}

func problems(file string, list []flow.Problem) (out []*apiv1.FlowProblem) {
	for _, p := range list {
		next := &apiv1.FlowProblem{Line: int32(p.Line), Step: p.Step, Message: p.Message}
		if p.File != file {
			next.Line, next.Message = 0, flow.Problem{File: p.File, Line: p.Line, Message: p.Message}.String()
		}
		out = append(out, next)
	}
	return out
}

func blocks(list []flow.Block) (out []*apiv1.FlowBlock) {
	ports := func(list []flow.Port) (out []*apiv1.FlowPort) {
		for _, p := range list {
			out = append(out, &apiv1.FlowPort{Name: p.Name, Type: p.Type, Description: p.Description})
		}
		return out
	}
	for _, b := range list {
		next := &apiv1.FlowBlock{
			Name: b.Name, Data: b.Data, Source: b.Source, Service: b.Service, Description: b.Description, Many: b.Many,
			Inputs: ports(b.Inputs), Outputs: ports(b.Outputs),
		}
		for _, p := range b.Params {
			next.Params = append(next.Params, &apiv1.FlowParam{Name: p.Name, Type: p.Type, Description: p.Description, Default: p.Default, Choices: p.Choices})
		}
		out = append(out, next)
	}
	return out
}

// publish registers a service, if the form has the file of a definition, and otherwise its files as data.
func (s *site) publish(ctx context.Context, u *upload) (_ string, err error) {
	var p *client.Publication
	if definition := u.get("definition"); filepath.IsLocal(definition) {
		p, err = s.client.PrepareService(ctx, filepath.Join(u.dir, definition), checkNeeds)
	} else {
		var paths []string
		for _, f := range u.fields {
			if top, _, _ := strings.Cut(f.value, "/"); f.file {
				paths = append(paths, filepath.Join(u.dir, top))
			}
		}
		if len(paths) == 0 {
			return "", errors.New("a data set needs at least one file")
		}
		e := &apiv1.Entry{Name: u.get("name"), Version: u.get("version"), Type: u.get("type"), Description: u.get("description")}
		p, err = s.client.PrepareData(e, slices.Compact(slices.Sorted(slices.Values(paths))))
	}
	if err != nil {
		return "", err
	}
	e, err := s.client.Publish(ctx, p)
	s.resolved.forget()
	return e.GetName() + "@" + e.GetVersion(), err
}

func checkNeeds(spec *job.Spec) error {
	_, err := discovery.Compile(discovery.NeedsOf(spec))
	return err
}
