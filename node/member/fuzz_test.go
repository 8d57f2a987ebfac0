package member

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
)

// A view that opens is led by the node that sent it, and has only successors of its site, each by its own word.
func FuzzView(f *testing.F) {
	fuzzed.Fuzz(f, 100, func(t *testing.T, s *fuzzed.Script) {
		card := func(key wire.Key) *wire.Signed {
			return fuzzed.Pick(s, key, key, key, fuzzed.Keys[5]).Sign(fuzzed.Spoil(s, &wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}, Site: "j", Cpus: 4}))
		}
		super := fuzzed.Keys[0]
		view, err := OpenView(fuzzed.Spoil(s, &wire.View{Grid: "grid", Super: card(super), Candidates: []*wire.Signed{card(fuzzed.Keys[1]), card(fuzzed.Keys[2])}}), super.ID)
		if err != nil {
			return
		}
		for _, card := range append(view.Successors, view.Leader) {
			if view.Leader.Contact.Peer() != super.ID || card.Site != view.Leader.Site || proto.Size(card) > 12<<10 || len(view.Grid) > 32 {
				t.Fatalf("%.300s is in the view of the grid %.40s", card.String(), view.Grid)
			}
		}
	})
}
