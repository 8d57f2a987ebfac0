package api

import (
	"cmp"
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

// These are the searches that the node's other parts make.

// maxCandidates bounds the workers that are asked for one reservation.
const maxCandidates = 64

var errNoSite = errors.New("no node that is up lends that much and meets the requirement; see `peergrid nodes`")

// Sites searches the network on the owner's behalf.
func (p Parts) Sites(ctx context.Context, seek *owner.Seek) (sites []owner.Site, err error) {
	if seek.Spec != nil {
		seats, err := p.PlaceGang(ctx, seek.Spec.Gang, seek.Needs, seek.Exclude)
		for _, seat := range seats {
			sites = append(sites, owner.SiteOf(seat.Listing))
		}
		return sites, err
	}
	ask := &wire.Search{Needs: seek.Needs, Owner: []byte(p.Host.ID()), Limit: maxCandidates, Outlook: seek.Outlook}
	if seek.Outlook {
		ask.Limit = owner.MaxQuoted
	}
	_, listings, err := p.ask(ctx, ask)
	for _, l := range listings {
		sites = append(sites, owner.SiteOf(l))
	}
	if err == nil && len(sites) == 0 {
		err = errNoSite
	}
	return sites, err
}

// Contact finds out how to reach a node that is up.
func (p Parts) Contact(ctx context.Context, id peer.ID) (*wire.Contact, error) {
	_, listings, err := p.ask(ctx, &wire.Search{Needs: &wire.Needs{Require: `id == "` + id.String() + `"`}, Any: true})
	if err != nil || len(listings) == 0 {
		return nil, cmp.Or(err, errNoSite)
	}
	return listings[0].Card.Contact, nil
}
