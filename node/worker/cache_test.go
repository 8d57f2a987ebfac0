package worker

import (
	"bytes"
	"errors"
	"testing"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

func TestTheCacheEvictsWhatIsUnusedAndOldest(t *testing.T) {
	db, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	c, owner := newCache(db, t.TempDir()), wire.GenerateKey().ID
	c.setLimit(250_000)
	var blobs []*wire.Blob
	use := func(fill byte) (func(), error) {
		blob, err := c.shelf(owner).Batch().Add(bytes.NewReader(bytes.Repeat([]byte{fill}, 100_000)), 100_000, nil)
		if err != nil {
			t.Fatal(err)
		}
		blobs = append(blobs, blob)
		return c.pin(owner, []*wire.Blob{blob})
	}
	held := func(i int) bool { return len(c.shelf(owner).Missing(blobs[i:i+1])) == 0 }
	for fill := range byte(3) {
		unpin, err := use(fill)
		if err != nil {
			t.Fatal(err)
		}
		if fill > 0 {
			unpin()
		}
	}
	if !held(0) || held(1) || !held(2) {
		t.Errorf("of one pinned and two idle blobs, it holds %t, %t and %t", held(0), held(1), held(2))
	}
	if _, err := use(3); err != nil {
		t.Fatal(err)
	}
	if _, err := use(4); !errors.Is(err, errCacheFull) || !held(0) || !held(3) {
		t.Errorf("pinning past the cap: %v", err)
	}
	if len(c.shelf(wire.GenerateKey().ID).Missing(blobs[:1])) == 0 {
		t.Error("another owner finds the blob")
	}
}
