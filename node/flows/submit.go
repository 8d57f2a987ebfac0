package flows

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/owner"
)

// Submission is a flow on its way in. End it with Commit or Abort.
type Submission struct {
	*owner.Submission
	service *Service
	flow    *flow.Flow
	index   mention
}

// mention looks for the name of the index's variable in what is written to it.
type mention struct {
	tail  []byte
	found bool
}

func (m *mention) Write(p []byte) (int, error) {
	name := []byte(owner.IndexVariable)
	seam := append(m.tail, p[:min(len(p), len(name))]...) //nolint:gocritic // The tail is replaced below.
	if m.found = m.found || bytes.Contains(seam, name) || bytes.Contains(p, name); len(p) > len(name) {
		seam = p
	}
	m.tail = bytes.Clone(seam[max(0, len(seam)-len(name)):])
	return len(p), nil
}

// SubmitFlow starts a flow from its compiled form in JSON. A fresh one reuses no earlier result.
// A keeper names the node that it keeps the flow for.
func (s *Service) SubmitFlow(description []byte, fresh bool, submitter peer.ID) (*Submission, error) {
	f, err := flow.Decode(description)
	if err != nil {
		return nil, owner.BadJob(err)
	}
	record := &wire.JobRecord{Name: f.Name, Command: summary(f), Flow: &wire.FlowPart{Fresh: fresh}}
	for _, step := range f.Steps {
		if step.Spec.Gang != nil {
			return nil, owner.BadJob(fmt.Errorf("step %s: a step cannot be a gang; submit it as a job of its own", step.Name))
		}
		// A bad expression is said before any file is taken.
		if _, err := discovery.Compile(discovery.NeedsOf(step.Spec)); err != nil {
			return nil, owner.BadJob(fmt.Errorf("step %s: %w", step.Name, err))
		}
		if err := s.CheckPlace(step.Spec); err != nil {
			return nil, fmt.Errorf("step %s: %w", step.Name, err)
		}
		tasks, _ := f.Count(step)
		record.Tasks += int32(tasks)
	}
	sub := &Submission{Submission: s.Begin(record, description, submitter), service: s, flow: f}
	_, err = sub.index.Write(description)
	return sub, err
}

func summary(f *flow.Flow) string {
	const shown = 6
	var names []string
	for _, step := range f.Steps[:min(len(f.Steps), shown)] {
		names = append(names, step.Name)
	}
	if len(f.Steps) > shown {
		names[shown-1] = fmt.Sprintf("and %d more steps", len(f.Steps)-shown+1)
	}
	return "flow: " + strings.Join(names, ", ")
}

// Add takes a file of a data node or a step.
func (sub *Submission) Add(in *wire.Input, content io.Reader, size int64) error {
	if content != nil {
		content = io.TeeReader(content, &sub.index)
	}
	return sub.Submission.Add(in, content, size)
}

// AddSecret takes a secret of the step with the given group.
func (sub *Submission) AddSecret(in *wire.Input, content io.Reader, size int64) error {
	if err := in.File.Check(); err != nil {
		return owner.BadJob(err)
	}
	in.File.Path = secretPath(in.Group, in.File.Path)
	return sub.Submission.AddSecret(in.File, content, size)
}

// Commit returns once the flow is on disk, and starts it.
func (sub *Submission) Commit() error {
	s := sub.service
	sub.Record.Flow.ReadsIndex = sub.index.found
	body, secrets := sub.Contents()
	p, err := newPlan(sub.Record, sub.flow, body.Inputs, secrets)
	if err != nil {
		return owner.BadJob(err)
	}
	r := s.newRun(sub.Record, p)
	for _, st := range p.steps {
		if st.floating() && !st.NoReuse && !sub.Record.Flow.Fresh {
			r.notice("step %s runs every time, since a tag may come to mean another image: name its image by digest to reuse its results", st.Name)
		}
	}
	// Nobody is to find the record without the run.
	s.editing.Lock()
	defer s.editing.Unlock()
	if err = s.checkNeeds(r); err == nil {
		err = sub.Store(p.listings(sub.Record.Submitter, s.versions.Next())...)
	}
	if err != nil {
		r.cancel()
		return err
	}
	r.record = proto.CloneOf(sub.Record)
	s.start(r)
	return nil
}

// checkNeeds refuses a step that could not run as it asks to.
func (s *Service) checkNeeds(r *run) error {
	var queries discovery.Queries
	for _, st := range r.steps {
		query, err := queries.Compile(discovery.NeedsOf(st.limited(st.Spec)))
		if err != nil {
			return owner.BadJob(fmt.Errorf("step %s: %w", st.Name, err))
		}
		if len(st.secrets) > 0 && st.limits.AllowGuests {
			return owner.BadJob(fmt.Errorf("step %s: secrets never go to guests: leave out its secrets or allow_guests", st.Name))
		}
		if !st.OnOwner {
			continue
		}
		switch ad := s.ad(); {
		case ad.GetLends().GetCpus() == 0:
			return fmt.Errorf("step %s runs on the owner alone, and %s lends no cores, not even to itself: start it with --cpus 1, or let the step run anywhere", st.Name, ad.GetName())
		case query.Unmet(ad) != "":
			return fmt.Errorf("step %s runs on the owner alone, and %s does not meet %s", st.Name, ad.GetName(), query.Unmet(ad))
		}
	}
	return nil
}
