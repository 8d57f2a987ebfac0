package registry

import (
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
)

// FuzzEntry holds that whatever a member signs is either refused, or is safe to keep and can be asked for by name.
func FuzzEntry(f *testing.F) {
	archive := &wire.Blob{Hash: make([]byte, 32), Size: 1024}
	f.Add(wire.Marshal(&wire.Publication{Kind: flow.ServiceKind, Name: "align", Version: "1.2", ProviderName: "b", Archive: archive, Definition: "service: align", File: "align.yaml"}))
	f.Add(wire.Marshal(&wire.Publication{Kind: flow.DataKind, Name: "genome", Version: "1"}))
	f.Add(wire.Marshal(&wire.Publication{Kind: flow.DataKind, Name: "huge", Version: "1", Archive: &wire.Blob{Hash: archive.Hash, Size: 1<<63 - 1}}))
	key, other := wire.GenerateKey(), wire.GenerateKey()
	f.Add(wire.Marshal(&wire.Publication{Kind: flow.DataKind, Name: "genome", Version: "2", ProviderName: other.ID.String(), Archive: archive}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		p := new(wire.Publication)
		if proto.Unmarshal(payload, p) != nil {
			return
		}
		e, err := open(key.Sign(p))
		if err != nil {
			return
		}
		if e.weight() <= 0 || e.File != "" && (!filepath.IsLocal(e.File) || e.File == ".") {
			t.Fatalf("took %v", p)
		}
		found := tally{}
		found.add(e, &wire.Contact{Id: []byte(key.ID)})
		ref, err := flow.ParseRef(key.ID.String() + "/" + e.Name + "@" + e.Version)
		if err != nil || (len(found.standing(ref, e.Digest)) == 0) != e.withdrawn() {
			t.Fatalf("%s cannot be named: %v", e, err)
		}
		if ref.Provider = other.ID.String(); len(found.standing(ref, "")) > 0 {
			t.Fatalf("%s passes for another node's", e)
		}
	})
}
