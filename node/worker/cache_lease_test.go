package worker

import (
	"bytes"
	"testing"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

func TestWhatIsKeptCountsAgainstTheCapAndGivesWayLast(t *testing.T) {
	db, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	c, owner, outbox := newCache(db, t.TempDir()), wire.GenerateKey().ID, db.Scratch(t.TempDir())
	c.setLimit(450_000)
	blobs := map[byte][]*wire.Blob{}
	add := func(shelf store.Shelf, name byte) []*wire.Blob {
		blob, err := shelf.Batch().Add(bytes.NewReader(bytes.Repeat([]byte{name}, 100_000)), 100_000, nil)
		if err != nil {
			t.Fatal(err)
		}
		blobs[name] = []*wire.Blob{blob}
		return blobs[name]
	}
	pin := func(name byte) func() {
		unpin, err := c.pin(owner, add(c.shelf(owner), name))
		if err != nil {
			t.Fatal(err)
		}
		return unpin
	}
	expect := func(when, want string) {
		t.Helper()
		var have []byte
		for name := byte('a'); name <= 'z'; name++ {
			if blobs[name] != nil && c.shelf(owner).Has(blobs[name][0]) {
				have = append(have, name)
			}
		}
		if string(have) != want {
			t.Fatalf("%s, the cache has %q and not %q", when, have, want)
		}
	}

	first, second := keptKey{owner, "first"}, keptKey{owner, "second"}
	if !c.keep(first, outbox, add(outbox, 'a')) || !c.keep(second, outbox, add(outbox, 'b')) || c.keep(second, outbox, add(outbox, 'c')) {
		t.Error("outputs are not kept up to half the cap, and no further")
	}
	shared, err := c.lease(owner, add(c.shelf(owner), 's'))
	if err != nil {
		t.Fatal(err)
	}
	c.rest(shared)
	pin('i')()
	expect("when full", "abis")
	pin('x')
	expect("after an idle input has made room", "absx")
	pin('y')
	expect("after shared inputs at rest have", "abxy")
	if c.use(shared) {
		t.Error("the lease outlasts its blob")
	}
	pin('z')
	expect("after the oldest outputs have", "bxyz")
	c.release(keptKey{wire.GenerateKey().ID, "second"})
	expect("after another owner's release", "bxyz")
	c.release(second)
	expect("after the release", "xyz")
	if c.keptBytes != 0 || c.resting.Len() != 0 {
		t.Errorf("%d bytes and %d leases are left over", c.keptBytes, c.resting.Len())
	}
}
