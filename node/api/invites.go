package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const invitesKey = "invite/"

// noteInvite stores what is needed to list an invite and revoke it, which is not its token.
func (p Parts) noteInvite(i *apiv1.Invitation, public bool) error {
	note := &apiv1.Invite{Id: i.Id, Made: timestamppb.Now(), Expires: i.Expires, Public: public}
	return p.Store.Write(store.Op{Key: invitesKey + i.Id, Value: wire.Marshal(note)})
}

func (s *operatorService) Invites(ctx context.Context, _ *emptypb.Empty) (*apiv1.InviteList, error) {
	listings, err := s.everyNode(ctx)
	if err != nil {
		return nil, err
	}
	names := map[peer.ID]string{s.Host.ID(): s.Member.Place().Self.Name}
	for _, l := range listings {
		names[l.ID] = l.Card.Name
	}
	list, byID := new(apiv1.InviteList), map[string]*apiv1.Invite{}
	add := func(i *apiv1.Invite, issuer peer.ID) {
		switch id, _ := peer.Decode(i.Id); {
		case s.Host.Expelled(id):
			i.State = "revoked"
		case i.Expires == nil:
			i.State = "unknown"
		case time.Now().After(i.Expires.AsTime()):
			i.State = "expired"
		default:
			i.State = "valid"
		}
		i.Issuer = cmp.Or(names[issuer], issuer.String())
		list.Invites, byID[i.Id] = append(list.Invites, i), i
	}
	err = store.ScanMessages(s.Store, invitesKey, func(i *apiv1.Invite) error {
		add(i, s.Host.ID())
		return nil
	})
	for _, l := range listings {
		if id := idText(l.Card.Invite); id != "" {
			if byID[id] == nil {
				add(&apiv1.Invite{Id: id, Public: l.Ad.GetGuest()}, peer.ID(l.Card.Issuer))
			}
			byID[id].Nodes = append(byID[id].Nodes, l.Card.Name)
		}
	}
	slices.SortStableFunc(list.Invites, func(a, b *apiv1.Invite) int { return a.Made.AsTime().Compare(b.Made.AsTime()) })
	return list, err
}
