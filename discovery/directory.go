package discovery

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multihash"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// RecordLife is how long the DHT keeps a record. None can be withdrawn, so it is short; publish again within half of it.
	RecordLife = 10 * time.Minute

	namespace  = "grid"
	maxSummary = 32 << 10
	// replicas is Kademlia's k. It is lower than libp2p's 20, to keep members' connections few. It must be over 10: with a table of
	// 10 or fewer and a full bucket, the library evicts and re-adds the same peers without pause.
	replicas = 11
)

// Summary is a grid's summary with its signatures checked.
type Summary struct {
	*wire.Summary
	Signed *wire.Signed
	Super  *wire.Card
}

// OpenSummary checks that a summary is by the super-peer that it names.
func OpenSummary(signed *wire.Signed) (*Summary, error) {
	if proto.Size(signed) > maxSummary {
		return nil, fmt.Errorf("a summary is at most %d bytes", maxSummary)
	}
	s := &Summary{Summary: new(wire.Summary), Signed: signed}
	author, err := signed.Open(s.Summary)
	if err != nil {
		return nil, err
	}
	if s.ShardBits > maxShardBits {
		return nil, errors.New("the summary has impossible figures")
	}
	if s.Super, err = wire.OpenCard(s.Card); err == nil && s.Card.Author() != author {
		err = wire.ErrSignature
	}
	return s, err
}

// Directory is the network's list of grids, kept in the Kademlia DHT: each grid's summary under its super-peer's id,
// and a provider record under each of its buckets. It is never on a task's path.
type Directory struct{ dht *dht.IpfsDHT }

// NewDirectory makes the node a DHT server. Call it before the host starts.
func NewDirectory(h *overlay.Host) (*Directory, error) {
	// What a peer stores counts as more calls the larger it is, which bounds the memory that its records take before they expire.
	pace := func(ctx context.Context, s network.Stream, ask *pb.Message) {
		calls := 1
		if ask.Type == pb.Message_PUT_VALUE || ask.Type == pb.Message_ADD_PROVIDER {
			calls = 4 + proto.Size(ask)/128
		}
		_ = h.Pace(ctx, s.Conn().RemotePeer(), calls) // It fails only as the DHT closes.
	}
	d, err := dht.New(h.Libp2p(), dht.Mode(dht.ModeServer), dht.ProtocolPrefix("/peergrid"), dht.V1ProtocolOverride(overlay.DHTProtocol), dht.BucketSize(replicas), dht.Concurrency(3),
		dht.NamespacedValidator(namespace, summaries{}), dht.MaxRecordAge(RecordLife), dht.ValueGCInterval(RecordLife), dht.OnRequestHook(pace),
		dht.ProviderManagerOpts(records.ProvideValidity(RecordLife), records.CleanupInterval(RecordLife)),
		// Refreshing dials many peers. Members learn enough from those that they meet, and super-peers from their own queries.
		dht.DisableAutoRefresh(), dht.RoutingTableFilter(func(_ any, id peer.ID) bool { return !h.Guest(id) }),
		dht.RoutingTableLatencyTolerance(time.Minute))
	return &Directory{d}, err
}

// Close leaves the DHT.
func (d *Directory) Close() error { return d.dht.Close() }

func summaryKey(super peer.ID) string { return "/" + namespace + "/" + string(super) }

func bucketKey(bucket string) cid.Cid {
	hash, _ := multihash.Sum([]byte("peergrid bucket "+bucket), multihash.SHA2_256, -1) // SHA-256 is always there.
	return cid.NewCidV1(cid.Raw, hash)
}

// Publish stores a grid's summary, and lists it under its keys.
func (d *Directory) Publish(ctx context.Context, s *Summary) error {
	if err := d.dht.PutValue(ctx, summaryKey(s.Signed.Author()), wire.Marshal(s.Signed)); err != nil {
		return err
	}
	for _, key := range s.Keys() {
		if err := d.dht.Provide(ctx, bucketKey(key), true); err != nil {
			return err
		}
	}
	return nil
}

// Find calls found, perhaps concurrently, with the summary of each grid in a shard of a bucket whose super-peer is wanted.
// It returns when the DHT has no more or ctx ends.
func (d *Directory) Find(ctx context.Context, shard string, wanted func(peer.ID) bool, found func(*Summary)) {
	var lookups sync.WaitGroup
	turns := make(chan struct{}, 8)
	for provider := range d.dht.FindProvidersAsync(ctx, bucketKey(shard), 0) {
		if !wanted(provider.ID) {
			continue
		}
		turns <- struct{}{}
		lookups.Go(func() {
			defer func() { <-turns }()
			// Each better value comes as it is found, so that dead peers delay nothing.
			values, err := d.dht.SearchValue(ctx, summaryKey(provider.ID), dht.Quorum(1))
			if err != nil {
				return
			}
			for value := range values {
				if s, err := decodeSummary(value); err == nil {
					found(s)
				}
			}
		})
	}
	lookups.Wait()
}

func decodeSummary(value []byte) (*Summary, error) {
	signed := new(wire.Signed)
	if err := proto.Unmarshal(value, signed); err != nil {
		return nil, err
	}
	return OpenSummary(signed)
}

// summaries lets only a super-peer write its own key, and keeps its latest word.
type summaries struct{}

func (summaries) Validate(key string, value []byte) error {
	if len(value) > 2*maxSummary {
		return errors.New("the record is too large")
	}
	s, err := decodeSummary(value)
	if err == nil && key != summaryKey(s.Signed.Author()) {
		err = wire.ErrSignature
	}
	return err
}

func (summaries) Select(_ string, values [][]byte) (best int, _ error) {
	var latest *wire.Version
	for i, value := range values {
		if s, err := decodeSummary(value); err == nil && s.Version.After(latest) {
			best, latest = i, s.Version
		}
	}
	return best, nil
}

// Announce says in the DHT that this node holds something under a key, for RecordLife.
func (d *Directory) Announce(ctx context.Context, key string) error {
	return d.dht.Provide(ctx, bucketKey("held "+key), true)
}

// Holders delivers the nodes that announced a key, as they are found.
func (d *Directory) Holders(ctx context.Context, key string) <-chan peer.AddrInfo {
	return d.dht.FindProvidersAsync(ctx, bucketKey("held "+key), 0)
}
