package registry

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

func TestOnlyACopyThatNobodyNeedsIsSpare(t *testing.T) {
	for _, c := range []struct {
		holders string // The first asks, and p is the provider.
		size    int64
		want    bool
	}{
		{"apbc", 1, true}, {"ap", maxKeptBytes + 1, true},
		{"apb", 1, false}, {"abcde", maxKeptBytes + 1, false}, {"pabc", maxKeptBytes + 1, false},
	} {
		e := &Entry{Publication: &wire.Publication{Archive: &wire.Blob{Size: c.size}}, Signed: new(wire.Signed), Provider: "p"}
		for _, id := range []byte(c.holders) {
			e.Holders = append(e.Holders, &wire.Contact{Id: []byte{id}})
		}
		if got := e.spare(peer.ID(c.holders[:1])); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
