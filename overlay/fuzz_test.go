package overlay

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
)

// What is read from frames can be sent on, and leaves nothing on the peer's tab.
func FuzzFrames(f *testing.F) {
	deep := new(wire.Contact)
	for range 100 {
		deep = &wire.Contact{Relays: []*wire.Contact{deep}}
	}
	f.Add(frame(&wire.FromSuper{Offers: []*wire.Offer{{Worker: deep, Name: "a"}}}))
	f.Add(append(frame(&wire.FromSuper{Offers: slices.Repeat([]*wire.Offer{{}}, smallFrame)}), 0, 0xff, 0xff, 0xff, 0x7f))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := newAllowance()
		r := newReader(bytes.NewReader(data), a)
		for {
			body, err := r.next(1 << 20)
			if err != nil {
				break
			}
			var got, want wire.FromSuper
			if err, plain := r.decode(body, &got), proto.Unmarshal(body, &want); (err == nil) != (plain == nil) {
				t.Fatalf("decoding gives %v, and not %v", err, plain)
			} else if err == nil && len(body) > smallFrame && a.held < len(got.Offers)*partSize {
				t.Fatalf("%d offers count as %d bytes", len(got.Offers), a.held)
			}
		}
		if r.close(); a.held != 0 {
			t.Fatalf("%d bytes stay held", a.held)
		}
	})
}

func FuzzAnnounce(f *testing.F) {
	for _, text := range []string{"grid.example.org:4700", "[::1]", "192.0.2.1", "[fe80::1%eth0]:9", "a/b", "::ffff:0.0.0.0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		a, err := parseAnnounce(text, 7)
		if err != nil {
			return
		}
		shown := Addresses(&wire.Contact{Addrs: encodeAddrs([]ma.Multiaddr{a})})
		if len(shown) != 1 {
			t.Fatalf("%s is not carried in a contact", a)
		}
		if again, err := parseAnnounce(shown[0], 8); err != nil || !again.Equal(a) {
			t.Fatalf("%s is shown as %s: %v", a, shown[0], err)
		}
	})
}

func FuzzContact(f *testing.F) {
	h := depots(f, 1)[0]
	address := tcpAddr(netip.MustParseAddr("127.0.0.1"), 1).Bytes()
	for _, relay := range [][]byte{[]byte(fuzzed.Keys[1].ID), []byte("\x11\x01x"), []byte("\x12\x01x")} {
		f.Add(wire.Marshal(&wire.Contact{Id: []byte(fuzzed.Keys[0].ID), Addrs: [][]byte{address}, Relays: []*wire.Contact{{Id: relay, LanAddrs: [][]byte{address}}}}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := new(wire.Contact)
		if proto.Unmarshal(data, c) != nil || c.Peer() == h.ID() {
			return
		}
		h.learnAddresses(c)
		for _, named := range append(c.Relays, c) {
			defer h.p2p.Peerstore().ClearAddrs(named.Peer())
		}
		ranked := h.rankDials(h.p2p.Peerstore().Addrs(c.Peer()))
		if len(ranked) > (1+maxRelays)*(4*maxAddrs+1) || (ScopeOf(c) == Nowhere) != (len(Addresses(c)) == 0) {
			t.Fatalf("%v would be dialled at %v", c, ranked)
		}
	})
}

// strangerConn is as much of a connection as a hello looks at.
type strangerConn struct {
	network.Conn
	peer peer.ID
}

func (c strangerConn) RemotePeer() peer.ID { return c.peer }
func (strangerConn) RemoteMultiaddr() ma.Multiaddr {
	return tcpAddr(netip.MustParseAddr("127.0.0.1"), 1)
}

// A hello admits the node that it belongs to, with the rights that it was given, or none.
func FuzzHello(f *testing.F) {
	all := depots(f, 2)
	h, joiner := all[0], fuzzed.Keys[0].ID
	token, err := h.InviteGuests(false, time.Now().Add(time.Hour), nil)
	sure(f, err)
	member := all[1].hello(strangerConn{})
	joining := proto.CloneOf(member)
	joining.Certificate, joining.Join = nil, token.Claim(joiner)
	hellos := map[peer.ID]*wire.Hello{all[1].ID(): member, joiner: joining}
	fuzzed.Fuzz(f, 60, func(t *testing.T, s *fuzzed.Script) {
		whose, from := fuzzed.Pick(s, all[1].ID(), joiner), fuzzed.Pick(s, all[1].ID(), joiner, fuzzed.Keys[1].ID)
		hello := fuzzed.Spoil(s, hellos[whose])
		_, lineage, err := h.welcome(strangerConn{peer: from}, hello)
		if err == nil && (from != whose || lineage.Rights().Guest != (from == joiner)) || err != nil && from == whose && proto.Equal(hello, hellos[whose]) {
			t.Fatalf("%s is welcomed as %v: %v", from, lineage, err)
		}
		if _, err := h.checkAnswer(fuzzed.Keys[1].ID, hello); err == nil {
			t.Fatal("a stranger's answer is taken")
		}
		h.place.observed(hello.Observed)
	})
}

// However a blob is described, a fetch ends, and what it leaves on the shelf has the hash that it is named by.
func FuzzBlob(f *testing.F) {
	all := depots(f, 2)
	from, to := all[0], all[1]
	blobs := from.stock(5, blockSize+1, wire.MinChunk+1)
	fuzzed.Fuzz(f, 40, func(t *testing.T, s *fuzzed.Script) {
		b := proto.CloneOf(fuzzed.Pick(s, blobs...))
		if s.N(4) == 3 {
			b.Size, b.Data, b.Marks = 0, []byte("x"), []byte("x")
		}
		if b = fuzzed.Spoil(s, b); b.Check() != nil || b.Carried() || b.Size > 4*wire.MinChunk {
			return
		}
		defer os.Remove(to.shelf.Path(b))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := to.fetch(ctx, from, s.N(2) == 0, []*wire.Blob{b})
		data, missing := os.ReadFile(to.shelf.Path(b))
		if sum := sha256.Sum256(data); err == nil && missing != nil || missing == nil && !bytes.Equal(sum[:], b.Hash) {
			t.Fatalf("a fetch of %d bytes gives %v, and %d bytes: %v", b.Size, err, len(data), missing)
		}
	})
}

// Whatever it is asked, a holder sends no content without a grant for it.
func FuzzFetch(f *testing.F) {
	h := depots(f, 1)[0]
	blobs := h.stock(100, 200)
	secret, _ := io.ReadAll(filler(200))
	fuzzed.Fuzz(f, 40, func(t *testing.T, s *fuzzed.Script) {
		grant := fuzzed.Spoil(s, &wire.Grant{Peer: []byte(h.ID()), Hashes: [][]byte{blobs[0].Hash}, ExpiresUnix: 1 << 40})
		signer := fuzzed.Pick(s, fuzzed.Keys[0], h.Key)
		ask := fuzzed.Spoil(s, &wire.Fetch{Grant: signer.Sign(grant), Spans: slices.Concat(blobs[0].Chunks(), blobs[1].Chunks()), Credit: 1 << 20, Sharer: h.Contact()})
		var sent bytes.Buffer
		serve, _ := h.handlers.Load(protocol.ID(blobProtocol))
		serve.(func(*Stream))(&Stream{Peer: h.ID(), host: h.Host, raw: recorded{&sent}, in: newReader(bytes.NewReader(frame(ask)), nil)})
		if whole := signer.ID == h.ID() && len(grant.Hashes) == 0; bytes.Contains(sent.Bytes(), secret[100:120]) && !whole {
			t.Fatalf("%.300s opens another blob", grant.String())
		}
	})
}

type recorded struct{ io.ReadWriter }

func (recorded) Close() error                { return nil }
func (recorded) Reset() error                { return nil }
func (recorded) SetDeadline(time.Time) error { return nil }
