package overlay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

func sure(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// depot is a host with one shelf, which every name opens. It counts the bytes that it serves.
type depot struct {
	*Host
	t      testing.TB
	shelf  Shelf
	served atomic.Int64
	// allowance is how many more bytes it serves before its streams break.
	allowance atomic.Int64
}

type countedStream struct {
	rawStream
	depot *depot
}

func (s countedStream) Write(p []byte) (int, error) {
	if s.depot.allowance.Add(-int64(len(p))) < 0 {
		return 0, io.ErrClosedPipe
	}
	s.depot.served.Add(int64(len(p)))
	return s.rawStream.Write(p)
}

// depots starts hosts of one network on loopback.
func depots(t testing.TB, n int) []*depot {
	db, err := store.Open(t.TempDir())
	sure(t, err)
	t.Cleanup(func() { sure(t, db.Close()) })
	var all []*depot
	for i := range n {
		key := wire.GenerateKey()
		cfg := Config{
			Key: key, Membership: &wire.Membership{Network: []byte(key.ID), Certificate: new(wire.Certificate)}, Save: func(*wire.Membership) error { return nil },
			Listen: netip.MustParseAddrPort("127.0.0.1:0"), RelayRate: 1 << 20, Log: slog.New(slog.DiscardHandler),
		}
		join := func(*Host) error { return nil }
		if i > 0 {
			token, err := all[0].Invite(time.Now().Add(time.Hour), nil)
			sure(t, err)
			cfg.Membership, join = &wire.Membership{Network: []byte(token.Network), Seeds: token.Seeds}, func(h *Host) error { return h.Join(t.Context(), token) }
		}
		d := &depot{t: t, shelf: Shelf{Shelf: db.Scratch(t.TempDir()), Pace: rate.NewLimiter(rate.Inf, PaceBurst)}}
		d.Host, err = New(cfg)
		sure(t, err)
		t.Cleanup(func() { _ = d.Close() }) // A test may have closed it.
		d.ServeBlobs(func(string) (Shelf, bool) { return d.shelf, true })
		d.allowance.Store(1 << 60)
		serve, _ := d.handlers.Load(protocol.ID(blobProtocol))
		d.Handle(blobProtocol, func(s *Stream) {
			s.raw = countedStream{s.raw, d}
			serve.(func(*Stream))(s)
		})
		_, err = d.Start(0)
		sure(t, errors.Join(err, join(d.Host)))
		all = append(all, d)
	}
	return all
}

func filler(size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}), size)
}

// stock makes a blob of each size. Its content follows from that.
func (d *depot) stock(sizes ...int64) (blobs []*wire.Blob) {
	for _, size := range sizes {
		b, err := d.shelf.Batch().Add(filler(size), size, nil)
		sure(d.t, err)
		blobs = append(blobs, b)
	}
	return blobs
}

func (d *depot) fetch(ctx context.Context, from *depot, share bool, blobs []*wire.Blob) error {
	shelf := d.shelf
	shelf.Share = share
	return d.Fetch(ctx, from.Contact(), from.Grant(d.ID(), "inputs", time.Hour), blobs, shelf)
}

func (d *depot) expect(blobs ...*wire.Blob) {
	d.t.Helper()
	for _, b := range blobs {
		want, _ := io.ReadAll(filler(b.Size))
		if got, err := os.ReadFile(d.shelf.Path(b)); err != nil || !bytes.Equal(got, want) {
			d.t.Errorf("the blob of %d bytes differs: %v", b.Size, err)
		}
	}
}

// spoil changes a byte in each chunk of a blob.
func (d *depot) spoil(b *wire.Blob) {
	data, err := os.ReadFile(d.shelf.Path(b))
	sure(d.t, err)
	for _, chunk := range b.Chunks() {
		data[chunk.Offset+chunk.Length/2]++
	}
	sure(d.t, os.WriteFile(d.shelf.Path(b), data, 0o600))
}

func TestBlobsOfEverySizeArriveOnceAndBadOnesDoNot(t *testing.T) {
	t.Parallel()
	d := depots(t, 2)
	sizes := []int64{1, blockSize, blockSize + 1, MinShared, wire.MinChunk, wire.MinChunk + 1, 3*wire.MinChunk - 1}
	for i := range int64(60) {
		sizes = append(sizes, 2+i*1000)
	}
	blobs, bad := d[0].stock(sizes...), d[0].stock(777, 2*wire.MinChunk+5, 888)
	unmarked := d[0].stock(2*wire.MinChunk + 9)[0]
	unmarked.Marks = nil
	blobs = append(blobs, unmarked)
	d[0].spoil(bad[0])
	d[0].spoil(bad[1])
	sure(t, os.Remove(d[0].shelf.Path(bad[2])))

	var both sync.WaitGroup
	for range 2 {
		both.Go(func() {
			if err := d[1].fetch(t.Context(), d[0], false, slices.Concat(bad[2:], blobs, blobs)); !errors.Is(err, ErrNotServed) {
				t.Errorf("with one blob lacking: %v", err)
			}
		})
	}
	both.Wait()
	d[1].expect(blobs...)
	for _, b := range bad[:2] {
		if err := d[1].fetch(t.Context(), d[0], false, []*wire.Blob{b}); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("a spoilt blob of %d bytes: %v", b.Size, err)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(filepath.Dir(d[1].shelf.Path(unmarked)), "*")); len(files) != len(blobs) {
		t.Errorf("%d files are left for %d blobs", len(files), len(blobs))
	}
}

func TestABrokenFetchGoesOnFromWhereItStopped(t *testing.T) {
	t.Parallel()
	d := depots(t, 2)
	const size = 16 * wire.MinChunk
	blobs := d[0].stock(size)
	// The origin's streams break after three quarters, and the fetch is given up.
	ctx, cancel := context.WithCancel(t.Context())
	d[0].allowance.Store(size * 3 / 4)
	go func() {
		for d[0].allowance.Load() >= 0 && Sleep(ctx, time.Millisecond) {
			continue
		}
		cancel()
	}()
	if err := d[1].fetch(ctx, d[0], false, blobs); err == nil || d[1].shelf.Has(blobs[0]) {
		t.Fatalf("a quarter is lacking, and the fetch gave %v", err)
	}
	d[0].allowance.Store(1 << 60)
	d[0].served.Store(0)
	sure(t, d[1].fetch(t.Context(), d[0], false, blobs))
	d[1].expect(blobs...)
	// Each lane may have lost the chunk that it was at.
	if served := d[0].served.Load(); served > size/4+(maxLanes+1)*wire.MinChunk {
		t.Errorf("the last quarter of %d bytes took %d", size, served)
	}
}

func TestBadHoldersNeitherStallNorCorruptAFetch(t *testing.T) {
	t.Parallel()
	for name, turn := range map[string]func(*depot, *wire.Blob){
		"lying":   (*depot).spoil,
		"slow":    func(d *depot, _ *wire.Blob) { d.shelf.Pace.SetLimit(1 << 10) },
		"broken":  func(d *depot, _ *wire.Blob) { d.allowance.Store(300_000) },
		"evicted": func(d *depot, b *wire.Blob) { sure(d.t, os.Remove(d.shelf.Path(b))) },
		"dead":    func(d *depot, _ *wire.Blob) { sure(d.t, d.Close()) },
		"frozen": func(d *depot, _ *wire.Blob) {
			d.p2p.SetStreamHandler(blobProtocol, func(s network.Stream) { _, _ = io.Copy(io.Discard, s) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := depots(t, 3)
			blobs := d[0].stock(6*wire.MinChunk + 1)
			sure(t, d[1].fetch(t.Context(), d[0], true, blobs))
			sure(t, d[2].Connect(t.Context(), d[1].Contact()))
			turn(d[1], blobs[0])
			// The slow one alone would take over an hour.
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			sure(t, d[2].fetch(ctx, d[0], true, blobs))
			d[2].expect(blobs...)
			if name == "lying" && d[1].served.Load() == 0 {
				t.Error("the liar was never asked")
			}
		})
	}
}

func TestAHolderServesOnlyWhatTheGrantCovers(t *testing.T) {
	t.Parallel()
	d := depots(t, 4)
	owner, holder, asker, other := d[0], d[1], d[2], d[3]
	blobs := owner.stock(MinShared, MinShared+1)
	sure(t, holder.fetch(t.Context(), owner, true, blobs[:1]))
	sure(t, holder.Fetch(t.Context(), owner.Contact(), owner.Grant(holder.ID(), "another job", time.Hour), blobs[1:], Shelf{Shelf: holder.shelf.Shelf, Share: true}))
	holder.shelves = func(name string) (Shelf, bool) { return holder.shelf, name == KeptShelf+owner.ID().String() }

	gets := func(grant *wire.Signed, b *wire.Blob, referred bool) bool {
		var line tap
		defer line.close()
		ask, has := &wire.Fetch{Spans: b.Chunks(), Referred: referred}, []byte{0}
		_, err := line.ask(t.Context(), asker.Host, holder.Contact(), grant, ask, tapTerms{window: minWindow})
		if err == nil {
			_, err = line.fill(has)
		}
		if err != nil && !errors.Is(err, ErrNotServed) {
			t.Error(err)
		}
		return has[0] == 1
	}
	first := [][]byte{blobs[0].Hash}
	for what, c := range map[string]struct {
		grant             *wire.Signed
		referred, isValid bool
	}{
		"the job's, when referred":  {owner.Grant(asker.ID(), "inputs", time.Hour), true, true},
		"the job's, unreferred":     {owner.Grant(asker.ID(), "inputs", time.Hour), false, false},
		"another owner's for a job": {other.Grant(asker.ID(), "inputs", time.Hour), true, false},
		"an expired one for a job":  {owner.Grant(asker.ID(), "inputs", -time.Hour), true, false},
		"another peer's for a job":  {owner.Grant(other.ID(), "inputs", time.Hour), true, false},
		"the owner's for the hash":  {owner.GrantKept(asker.ID(), first, time.Hour), false, true},
		"another owner's":           {other.GrantKept(asker.ID(), first, time.Hour), false, false},
		"the asker's own":           {asker.GrantKept(asker.ID(), first, time.Hour), false, false},
		"an expired one":            {owner.GrantKept(asker.ID(), first, -time.Hour), false, false},
		"one naming the kept shelf": {asker.Grant(asker.ID(), KeptShelf+owner.ID().String(), time.Hour), false, false},
	} {
		if got := gets(c.grant, blobs[0], c.referred); got != c.isValid {
			t.Errorf("with %s, the blob is served: %t", what, got)
		}
		if gets(c.grant, blobs[1], c.referred) {
			t.Errorf("%s opens another job's blob", what)
		}
	}
}

func TestACapHoldsForWhatIsPassedOn(t *testing.T) {
	t.Parallel()
	d := depots(t, 3)
	blobs := d[0].stock(2 * wire.MinChunk)
	sure(t, d[1].fetch(t.Context(), d[0], true, blobs))
	sure(t, d[2].Connect(t.Context(), d[1].Contact()))
	const limit = 2 << 20
	d[1].shelf.Pace.SetLimit(limit)
	began := time.Now()
	sure(t, d[2].fetch(t.Context(), d[0], true, blobs))
	if served, allowed := d[1].served.Load(), limit*time.Since(began).Seconds()+2*PaceBurst; served == 0 || float64(served) > allowed {
		t.Errorf("it served %d bytes, and its cap allows %.0f", served, allowed)
	}
}
