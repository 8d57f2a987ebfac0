package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
)

const (
	defaultInviteLife = 7 * 24 * time.Hour
	// otherSeeds is how many nodes besides the issuer an invite names, so that it works while the issuer is away.
	otherSeeds = 3
)

var audiences = map[overlay.Scope]string{
	overlay.ThisMachine:    "Only nodes on this machine can use it, since its addresses are loopback. For other machines, start this node without --listen, or with --announce.",
	overlay.PrivateNetwork: "Only machines on the same private network (LAN, campus or VPN) can use it. For others, one node needs a public address, or a forwarded port and --announce.",
	overlay.Internet:       "Anyone on the internet who holds it can use it, if a firewall lets the port through.",
}

func (s *nodeService) Invite(_ context.Context, req *apiv1.InviteRequest) (*apiv1.Invitation, error) {
	life := defaultInviteLife
	if req.Expires != nil {
		life = req.Expires.AsDuration()
	}
	if life < time.Second {
		return nil, invalid(errors.New("an invite must last at least a second"))
	}
	place := s.Member.Place()
	var others []*wire.Contact
	for _, card := range append([]*wire.Card{place.Super}, place.Successors...) {
		others = append(others, card.GetContact())
	}
	others = append(others, s.Member.Known()...)
	var seeds []*wire.Contact
	for _, c := range others {
		named := slices.ContainsFunc(seeds, func(seed *wire.Contact) bool { return seed.Peer() == c.Peer() })
		if len(seeds) < otherSeeds && !named && len(c.GetAddrs()) > 0 && c.Peer() != s.Host.ID() && c.Reach != wire.Reach_REACH_CLOSED {
			seeds = append(seeds, c)
		}
	}
	var token *admission.Token
	var err error
	if req.Public {
		token, err = s.Host.InviteGuests(req.MaySubmit, time.Now().Add(life), seeds)
	} else {
		token, err = s.Host.Invite(time.Now().Add(life), seeds)
	}
	if err != nil {
		return nil, err
	}
	invitation := &apiv1.Invitation{Token: token.String(), Id: token.ID.String(), Expires: timestamppb.New(token.Expires)}
	scope := overlay.Nowhere
	for _, seed := range token.Seeds {
		invitation.Addresses, scope = append(invitation.Addresses, overlay.Addresses(seed)...), max(scope, overlay.ScopeOf(seed))
	}
	invitation.Audience = audiences[scope]
	return invitation, s.noteInvite(invitation, req.Public)
}

func (s *nodeService) Revoke(ctx context.Context, req *apiv1.NodeRef) (*apiv1.Revoked, error) {
	if !s.Host.Admin() {
		return nil, overlay.ErrNotAdmin
	}
	listings, err := s.everyNode(ctx)
	if err != nil {
		return nil, err
	}
	// What is away, and an invite, can be named only by its id.
	target, isID := asID(req.Node)
	if token, notToken := admission.ParseToken(req.Node); notToken == nil {
		target = token.ID
	} else if !isID {
		l, err := pick(listings, req.Node)
		if err != nil {
			return nil, err
		}
		target = l.ID
	}
	revoked := &apiv1.Revoked{Id: target.String()}
	var spared []peer.ID
	for _, l := range listings {
		switch out := l.ID == target || peer.ID(l.Card.Invite) == target || peer.ID(l.Card.Issuer) == target; {
		case out && l.ID == s.Host.ID():
			return nil, errors.New("that would expel this node itself: do it on another admin's")
		case out:
			revoked.Nodes = append(revoked.Nodes, l.Card.Name)
		case slices.Contains(wire.PeerIDs(l.Card.RestsOn), target):
			spared = append(spared, l.ID)
		}
		if l.ID == target && l.Card.Invite != nil {
			revoked.Notes = append(revoked.Notes, fmt.Sprintf(
				"Until its invite expires, it can join again as a new node. `peergrid revoke %s` withdraws that invite, and expels all who joined by it.", idText(l.Card.Invite)))
		}
	}
	return revoked, s.Host.Revoke(ctx, target, spared)
}

func (s *nodeService) NameAdmin(ctx context.Context, req *apiv1.NodeRef) (*apiv1.Node, error) {
	listings, err := s.everyNode(ctx)
	if err != nil {
		return nil, err
	}
	l, err := pick(listings, req.Node)
	if err != nil {
		return nil, err
	}
	if l.Ad.Guest {
		return nil, invalid(fmt.Errorf("%s is a guest, and only a member can be an admin", l.Card.Name))
	}
	return describeNode(l), s.Host.NameAdmin(ctx, l.ID)
}
