package api

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/trust"
)

func (s *nodeService) Trust(context.Context, *emptypb.Empty) (*apiv1.OpinionList, error) {
	list := new(apiv1.OpinionList)
	for _, e := range s.Opinions.All() {
		list.Opinions = append(list.Opinions, describeOpinion(e))
	}
	return list, nil
}

func (s *nodeService) Judge(ctx context.Context, req *apiv1.JudgeRequest) (*apiv1.Opinion, error) {
	ruling, known := map[string]trust.Ruling{"pin": trust.Pinned, "block": trust.Blocked, "clear": trust.Unruled}[req.Ruling]
	if !known && req.Ruling != "" {
		return nil, invalid(fmt.Errorf("the ruling %q is not pin, block or clear", req.Ruling))
	}
	subject, err := s.subject(ctx, req.Node)
	if err != nil {
		return nil, err
	}
	if known && subject.ID == s.Host.ID() {
		return nil, invalid(errors.New("that is this node, which is sure of itself"))
	}
	if known {
		s.Opinions.Rule(subject.ID, subject.Name, subject.Guest, ruling)
		if err := s.Opinions.Store(); err != nil {
			return nil, err
		}
	}
	e, testimonies := s.Opinions.Explain(subject.ID)
	e.Name, e.Guest = subject.Name, subject.Guest
	opinion := describeOpinion(e)
	for _, t := range testimonies {
		for aspect, told := range t.Evidence {
			if told.Good+told.Bad > 0 {
				opinion.Advice = append(opinion.Advice, &apiv1.Advice{
					Id: t.Adviser.String(), Name: t.Name, Guest: t.ByGuest, Say: t.Say, Aspect: trust.Aspect(aspect).String(), Good: told.Good, Bad: told.Bad,
				})
			}
		}
	}
	return opinion, nil
}

// subject finds a node by its name or id, among those that are up and those that there is an opinion of.
// Any node can take any name, so a name must be one node's in both.
func (s *nodeService) subject(ctx context.Context, ref string) (opinions.Entry, error) {
	is, named := naming(ref), map[peer.ID]opinions.Entry{}
	for _, e := range s.Opinions.All() {
		if is(e.ID, e.Name) {
			named[e.ID] = e
		}
	}
	id, isID := asID(ref)
	if e, known := named[id]; isID && known {
		return e, nil
	}
	listings, err := s.everyNode(ctx)
	for _, l := range listings {
		if is(l.ID, l.Card.Name) {
			named[l.ID] = opinions.Entry{ID: l.ID, Name: l.Card.Name, Rating: trust.Rating{Record: trust.Record{Guest: l.Ad.Guest}}}
		}
	}
	switch found := slices.Collect(maps.Values(named)); {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		err = invalid(fmt.Errorf("%d nodes are called %q: give an id from `peergrid trust` or `peergrid nodes`", len(found), ref))
	case isID:
		return opinions.Entry{ID: id}, nil
	case err == nil:
		err = connect.NewError(connect.CodeNotFound, fmt.Errorf("no node is called %q: see `peergrid trust` and `peergrid nodes`", ref))
	}
	return opinions.Entry{}, err
}

func standing(e opinions.Entry) string {
	switch {
	case e.Ruling == trust.Pinned:
		return "pinned"
	case e.Ruling == trust.Blocked:
		return "blocked"
	case e.Caught():
		return "caught"
	case e.Refused():
		return "accused"
	case !e.Guest:
		return "member"
	case e.Proven:
		return "proven"
	}
	return "unproven"
}

func describeAspect(a trust.Aspect, o trust.Opinion, own, advised trust.Evidence) *apiv1.Aspect {
	return &apiv1.Aspect{
		Name: a.String(), Expected: o.Expected(), Belief: o.Belief, Disbelief: o.Disbelief, Uncertainty: o.Uncertainty, BaseRate: o.BaseRate,
		Good: own.Good, Bad: own.Bad, AdvisedGood: advised.Good, AdvisedBad: advised.Bad,
	}
}

func describeOpinion(e opinions.Entry) *apiv1.Opinion {
	o, own := e.Opinion(trust.Reliability), e.Evidence[trust.Reliability]
	opinion := &apiv1.Opinion{
		Id: e.ID.String(), Name: e.Name, Trust: e.Trust(), Guest: e.Guest, Standing: standing(e), Advisers: int32(e.Advisers),
		Belief: o.Belief, Disbelief: o.Disbelief, Uncertainty: o.Uncertainty, BaseRate: o.BaseRate, Good: own.Good, Bad: own.Bad,
	}
	for a := range trust.Advice {
		opinion.Aspects = append(opinion.Aspects, describeAspect(a, e.Opinion(a), e.Evidence[a], e.Advised[a]))
	}
	opinion.Aspects = append(opinion.Aspects, describeAspect(trust.Advice, e.Advice.Opinion(0), e.Advice, trust.Evidence{}))
	return opinion
}
