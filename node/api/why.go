package api

import (
	"context"
	"strings"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

func (s *jobService) Why(ctx context.Context, req *apiv1.WhyRequest) (*apiv1.Explanation, error) {
	status, err := s.resolve(ctx, req.Job)
	if err != nil {
		return nil, err
	}
	if status.Keeper != nil {
		return s.keeperOf(status.JobRecord).Why(ctx, &apiv1.WhyRequest{Job: status.Id, Quick: req.Quick})
	}
	spec, err := s.Owner.Spec(status.JobRecord)
	if err != nil {
		return nil, err
	}
	answer, _, err := s.search(ctx, &wire.Search{
		Needs: owner.NeedsOf(status.JobRecord, spec), Owner: []byte(s.Host.ID()), Explain: true, Limit: -1, Any: req.Quick,
	})
	if err != nil {
		return nil, err
	}
	why := &apiv1.Explanation{Nodes: answer.Nodes, Matches: answer.Matches, SilentGrids: answer.SilentGrids, Setbacks: s.Owner.Setbacks(status.Id)}
	var unmet, narrow []string
	var refusals string
	for i, count := range answer.Clauses {
		clause := &apiv1.Clause{Text: count.Text, Passed: count.Passed}
		if last := i == len(answer.Clauses)-1; last && len(count.Values) > 0 {
			refusals = strings.Join(count.Values, "; ")
		} else if count.Passed == 0 {
			clause.Nearest, unmet = discovery.Nearest(count), append(unmet, count.Text)
		} else if count.Passed < answer.Nodes {
			narrow = append(narrow, count.Text)
		}
		// The last clause is the workers' own side, which is seldom of interest.
		if i < len(answer.Clauses)-1 || count.Passed < answer.Nodes {
			why.Clauses = append(why.Clauses, clause)
		}
	}
	switch {
	case answer.Matches > 0:
	case len(unmet) > 0:
		why.Summary = "no node meets " + strings.Join(unmet, ", or ")
	case refusals != "":
		why.Summary = "the nodes that fit will not run it now (" + refusals + ")"
	default:
		why.Summary = "no one node meets all of " + strings.Join(narrow, ", ")
	}
	return why, nil
}
