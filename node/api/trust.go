package api

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
)

func (s *nodeService) Trust(context.Context, *emptypb.Empty) (*apiv1.OpinionList, error) {
	list := new(apiv1.OpinionList)
	for _, e := range s.Opinions.All() {
		if e.ID != s.Host.ID() {
			list.Opinions = append(list.Opinions, &apiv1.Opinion{
				Id: e.ID.String(), Name: e.Name, Trust: e.Expected(), Belief: e.Belief, Disbelief: e.Disbelief, Uncertainty: e.Uncertainty,
				BaseRate: e.BaseRate, Good: e.Own.Good, Bad: e.Own.Bad, Advisers: int32(e.Advisers),
			})
		}
	}
	return list, nil
}
