package api

import (
	"context"
	"strings"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

func (s *jobService) Why(ctx context.Context, req *apiv1.WhyRequest) (*apiv1.Explanation, error) {
	status, err := s.resolve(ctx, req.Job)
	if err != nil {
		return nil, err
	}
	if status.Keeper != nil {
		return s.keeperOf(status.JobRecord).Why(ctx, &apiv1.WhyRequest{Job: remoteRef(status), Quick: req.Quick})
	}
	status, spec, err := s.subject(status)
	if err != nil {
		return nil, err
	}
	ask := &wire.Search{Needs: owner.NeedsOf(status.JobRecord, spec), Owner: []byte(s.Host.ID()), Explain: true, Limit: -1, Any: req.Quick}
	answer, _, err := s.ask(ctx, ask)
	if err != nil {
		return nil, err
	}
	why := Explain(answer)
	if spec.Gang != nil {
		found, err := s.findSets(ctx, spec.Gang, ask.Needs, s.Host.ID(), 1)
		if err != nil {
			return nil, err
		}
		if found.Matches == 0 && why.Matches > 0 {
			why.Matches, why.Summary = 0, found.Why.Summary
		}
	}
	why.Setbacks = s.Owner.Setbacks(status.Id)
	return why, nil
}

// Explain puts in words the analysis in the answer to a search.
func Explain(answer *wire.Searched) *apiv1.Explanation {
	why, analysis := &apiv1.Explanation{Nodes: answer.Nodes, Matches: answer.Matches, SilentGrids: answer.SilentGrids}, answer.Analysis
	var unmet, narrow, refusals []string
	for _, count := range analysis.GetClauses() {
		clause := &apiv1.Clause{Text: count.Text, Passed: count.Passed}
		if why.Clauses = append(why.Clauses, clause); count.Passed == 0 {
			clause.Nearest, unmet = discovery.Nearest(count), append(unmet, count.Text)
		} else if count.Passed < answer.Nodes {
			narrow = append(narrow, count.Text)
		}
	}
	if analysis.GetWilling() < answer.Nodes {
		why.Clauses = append(why.Clauses, &apiv1.Clause{Text: "is willing to run this job", Passed: analysis.GetWilling()})
	}
	for _, r := range analysis.GetRefusals() {
		why.Refusals = append(why.Refusals, &apiv1.Refusers{Reason: r.Reason, Count: r.Count, Nodes: r.Nodes})
		refusals = append(refusals, strings.Join(r.Nodes, ", ")+": "+r.Reason)
	}
	for _, miss := range analysis.GetNearMisses() {
		why.NearMisses = append(why.NearMisses, &apiv1.Near{Node: miss.Node, Match: ontology.Degree(miss.Degree).String(), Clause: miss.Clause, Offer: miss.Offer})
	}
	if change := analysis.GetChange(); change != nil && answer.Matches == 0 {
		why.Change = strings.Join(change.Edits, ", and ") + "; then " + change.Node + " would match"
	}
	switch {
	case answer.Matches > 0:
	case len(unmet) > 0:
		why.Summary = "no node meets " + strings.Join(unmet, ", or ")
	case len(refusals) > 0:
		why.Summary = "the nodes that fit will not run it now (" + strings.Join(refusals, "; ") + ")"
	case len(narrow) > 0:
		why.Summary = "no one node meets all of " + strings.Join(narrow, ", ")
	}
	return why
}
