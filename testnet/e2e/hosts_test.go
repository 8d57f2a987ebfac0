//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	p2p "github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
)

// bareHost is an overlay host with nothing of a node on it but what prepare adds. Without an inviter it founds a network.
func bareHost(t *testing.T, inviter *overlay.Host, prepare func(*overlay.Host)) *overlay.Host {
	t.Helper()
	key := wire.GenerateKey()
	membership := &wire.Membership{Network: []byte(key.ID), Certificate: new(wire.Certificate)}
	var token *admission.Token
	if inviter != nil {
		token = must(inviter.Invite(time.Now().Add(time.Hour), nil))(t)
		membership = &wire.Membership{Network: []byte(token.Network), Seeds: token.Seeds}
	}
	h := must(overlay.New(overlay.Config{
		Key: key, Membership: membership, Save: func(*wire.Membership) error { return nil },
		Listen: netip.MustParseAddrPort("127.0.0.1:0"), RelayRate: 1 << 20, Log: slog.New(slog.DiscardHandler),
	}))(t)
	t.Cleanup(func() { check(t, h.Close()) })
	prepare(h)
	must(h.Start(0))(t)
	if token != nil {
		check(t, h.Join(t.Context(), token))
	}
	return h
}

func TestAStrangerGetsNothingButARefusal(t *testing.T) {
	n := newNetwork(t)
	member := n.up("member", "--cpus", "1")
	address := netip.MustParseAddrPort(member.status().Addresses[0])
	id := must(p2p.Decode(member.id))(t)
	// ask opens a protocol as a new libp2p peer, says something, and returns all that comes back.
	ask := func(name protocol.ID, say func(crypto.PrivKey) proto.Message) []byte {
		key := wire.GenerateKey()
		stranger := must(libp2p.New(libp2p.NoListenAddrs, libp2p.Identity(key.Private)))(t)
		defer stranger.Close()
		stranger.Peerstore().AddAddr(id, ma.StringCast(strings.Replace("/ip4/"+address.String(), ":", "/tcp/", 1)), time.Hour)
		s := must(stranger.Network().NewStream(member.ctx(), id))(t)
		if err := multistream.SelectProtoOrFail(name, s); err != nil {
			t.Errorf("the node does not speak %s, so this checks nothing: %v", name, err)
		}
		must(protodelim.MarshalTo(s, say(key.Private)))(t)
		answer, _ := io.ReadAll(s) // It ends with a reset.
		return answer
	}
	var asks sync.WaitGroup
	for _, name := range []protocol.ID{
		"/ipfs/id/1.0.0", "/peergrid/kad/1.0.0", "/meshsub/1.1.0", "/libp2p/circuit/relay/0.2.0/hop", "/peergrid/blob/1", "/peergrid/roll/1",
		"/peergrid/probe/1", "/peergrid/keeper/1", "/peergrid/tasks/1", superpeer.MemberProtocol, superpeer.SeekProtocol, superpeer.SearchProtocol,
	} {
		asks.Go(func() {
			if answer := ask(name, func(crypto.PrivKey) proto.Message { return new(wire.Empty) }); len(answer) > 0 {
				t.Errorf("%s answered a stranger with %q", name, answer)
			}
		})
	}
	// It knows the network's name, and brings an invite that it signed itself.
	for _, forge := range []bool{false, true} {
		asks.Go(func() {
			var hello wire.Hello
			check(t, protodelim.UnmarshalFrom(bytes.NewReader(ask("/peergrid/hello/1", func(private crypto.PrivKey) proto.Message {
				key, mine := wire.NewKey(private), &wire.Hello{Generation: 1, Network: []byte(id)}
				if forge {
					mine.Join = admission.Rights{}.Invite(key, id, nil, time.Now().Add(time.Hour), nil).Claim(key.ID)
				}
				return mine
			})), &hello))
			if hello.Refusal == "" || !proto.Equal(&hello, &wire.Hello{Refusal: hello.Refusal}) {
				t.Errorf("the answer to a stranger's hello is %v", &hello)
			}
		})
	}
	asks.Wait()
}

func TestAGridIsFoundThroughTheDHTAlone(t *testing.T) {
	t.Parallel()
	// These hosts run the DHT and nothing else, so there is no other way to hear of a grid.
	directories := map[*overlay.Host]*discovery.Directory{}
	withDHT := func(h *overlay.Host) {
		d := must(discovery.NewDirectory(h))(t)
		directories[h] = d
		t.Cleanup(func() { check(t, d.Close()) })
	}
	hub := bareHost(t, nil, withDHT)
	super := bareHost(t, hub, withDHT)
	card := super.Key.Sign(&wire.Card{Contact: super.Contact(), Name: "far"})
	summary := must(discovery.OpenSummary(super.Key.Sign(&wire.Summary{Grid: "g", Card: card, Buckets: []string{"os=linux", "cpus>=8"}})))(t)
	await(t, "the grid is published", func() bool { return directories[super].Publish(t.Context(), summary) == nil })

	seeker := bareHost(t, hub, withDHT)
	find := func(bucket string) (found *discovery.Summary) {
		var once sync.Once
		directories[seeker].Find(t.Context(), bucket, func(p2p.ID) bool { return true }, func(s *discovery.Summary) { once.Do(func() { found = s }) })
		return found
	}
	await(t, "the grid is found by what it has", func() bool { return find("cpus>=8") != nil })
	if found := find(discovery.EveryGrid); found.Super.Name != "far" || seeker.Connect(t.Context(), found.Super.Contact) != nil {
		t.Errorf("found %v", found)
	}
	if found := find("cpus>=16"); found != nil {
		t.Errorf("found by what it lacks: %v", found)
	}
}

func TestBlobsGoOnlyToThePeerThatAGrantNames(t *testing.T) {
	t.Parallel()
	db := must(store.Open(t.TempDir()))(t)
	defer db.Close()
	scratch := func() overlay.Shelf { return overlay.Shelf{Shelf: db.Scratch(t.TempDir())} }
	shelf := scratch()
	content := bytes.Repeat([]byte("content "), 300_000)
	blobs := []*wire.Blob{must(shelf.Batch().Add(bytes.NewReader(content), int64(len(content)), nil))(t)}
	serve := func(h *overlay.Host) {
		h.ServeBlobs(func(name string) (overlay.Shelf, bool) { return shelf, name == "inputs" })
	}
	holder := bareHost(t, nil, serve)
	asker := bareHost(t, holder, serve)
	for what, grant := range map[string]*wire.Signed{
		"none":            nil,
		"another peer's":  holder.Grant(holder.ID(), "inputs", time.Hour),
		"an expired one":  holder.Grant(asker.ID(), "inputs", -time.Hour),
		"another shelf's": holder.Grant(asker.ID(), "other", time.Hour),
		"one of its own":  asker.Grant(asker.ID(), "inputs", time.Hour),
	} {
		if err := asker.Fetch(t.Context(), holder.Contact(), grant, blobs, scratch()); !errors.Is(err, overlay.ErrNotServed) {
			t.Errorf("with %s for a grant: %v", what, err)
		}
	}
	mine := scratch()
	check(t, asker.Fetch(t.Context(), holder.Contact(), holder.Grant(asker.ID(), "inputs", time.Hour), blobs, mine))
	r := must(mine.Open(blobs[0]))(t)
	defer r.Close()
	if !bytes.Equal(must(io.ReadAll(r))(t), content) {
		t.Error("the content differs")
	}
}

func TestAMemberLeavesASuperPeerThatStarvesIt(t *testing.T) {
	n := newNetwork(t)
	// This super-peer shows an idle worker, and never allocates it.
	miser := bareHost(t, nil, func(h *overlay.Host) {
		card := func() *wire.Signed { return h.Key.Sign(&wire.Card{Contact: h.Contact(), Pin: wire.Pin_PIN_SUPER}) }
		overlay.Serve(h, superpeer.SeekProtocol, func(context.Context, p2p.ID, *wire.Seek) (*wire.Directions, error) {
			return &wire.Directions{Super: card(), Summaries: []*wire.Signed{h.Key.Sign(&wire.Summary{Grid: "g", Card: card(), Members: 1, MaxMembers: 9})}}, nil
		})
		overlay.Serve(h, superpeer.SearchProtocol, func(context.Context, p2p.ID, *wire.Search) (*wire.Searched, error) {
			ad := h.Key.Sign(&wire.Ad{Speed: 1, Lends: &wire.Resources{Cpus: 4}})
			return &wire.Searched{Nodes: 1, Matches: 1, Entries: []*wire.Entry{{Card: card(), Ad: ad, FreeCpus: 4}}}, nil
		})
		h.Handle(superpeer.MemberProtocol, func(s *overlay.Stream) {
			link := s.Link()
			defer link.Close()
			link.Send(&wire.FromSuper{View: &wire.View{Grid: "g", Super: card()}})
			for link.Recv(new(wire.FromMember)) == nil {
				continue
			}
		})
	})
	n.token = must(miser.Invite(time.Now().Add(time.Hour), nil))(t).String()
	member := n.up("member", "--cpus", "1")
	if member.status().SuperPeer != miser.ID().String() {
		t.Fatal("it never joined")
	}
	member.run("run", "--", "true")
	if member.status().Role != "super" {
		t.Error("it is still a member")
	}
}
