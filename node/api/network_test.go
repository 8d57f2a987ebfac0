package api

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/test"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

func TestANodeCannotPassForAnotherByTakingItsIDAsAName(t *testing.T) {
	var keeper, impostor discovery.Listing
	keeper.ID, keeper.Card = test.RandPeerIDFatal(t), &wire.Card{Name: "11"}
	impostor.ID, impostor.Card = test.RandPeerIDFatal(t), &wire.Card{Name: keeper.ID.String()}
	for _, ref := range []string{"11", keeper.ID.String()} {
		if l, err := pick([]discovery.Listing{impostor, keeper}, ref); err != nil || l.ID != keeper.ID {
			t.Errorf("%s gives %s, %v", ref, l.ID, err)
		}
	}
	if l, err := pick([]discovery.Listing{impostor}, keeper.ID.String()); !notFound(err) {
		t.Errorf("while the keeper is away, its id gives %s, %v", l.ID, err)
	}
}
