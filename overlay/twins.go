package overlay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	restoredProtocol = "/peergrid/restored/1"
	maxRestored      = 4096
)

// twins keeps two machines from running under one key. A restored node tells each peer that it meets when it was restored,
// and the peer shows that to whoever comes with the same key. A network with no restored node sends nothing.
type twins struct {
	host     *Host
	own      int64
	replaced func(when int64)

	mu     sync.Mutex
	latest map[peer.ID]restoration
}

type restoration struct {
	when   int64
	signed *wire.Signed
}

// WatchForTwin calls replaced on proof that this node was restored elsewhere, later than here. Restored is 0 for
// a node that never was. Times are Unix nanoseconds. Call it before Start.
func (h *Host) WatchForTwin(restored int64, replaced func(when int64)) {
	t := &twins{host: h, own: restored, replaced: replaced, latest: map[peer.ID]restoration{}}
	var own *wire.Signed
	if restored != 0 {
		own = h.Key.Sign(&wire.Restoration{UnixNano: restored})
	}
	Serve(h, restoredProtocol, t.serve)
	h.p2p.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, signed := range []*wire.Signed{own, t.latest[conn.RemotePeer()].signed} {
			if signed != nil {
				go t.tell(conn, signed)
			}
		}
	}})
}

// tell tries a few times, since the call may find a connection to the other twin that is about to be closed.
func (t *twins) tell(conn network.Conn, signed *wire.Signed) {
	h, p := t.host, conn.RemotePeer()
	if h.members.await(h.ctx, p, h.members.expect(p)) != nil {
		return
	}
	for range 3 {
		ctx, cancel := context.WithTimeout(h.ctx, helloTimeout)
		err := h.Call(ctx, &wire.Contact{Id: []byte(p)}, restoredProtocol, signed, new(wire.Empty))
		if cancel(); err == nil && signed.Author() == h.ID() || !Sleep(h.ctx, time.Second) || conn.IsClosed() {
			return
		}
	}
}

func (t *twins) serve(_ context.Context, from peer.ID, signed *wire.Signed) (*wire.Empty, error) {
	var r wire.Restoration
	author, err := signed.Open(&r)
	switch {
	case err != nil || len(signed.Payload) > 64:
		return nil, wire.ErrSignature
	case author == t.host.ID():
		if r.UnixNano > t.own {
			t.replaced(r.UnixNano)
		}
	case author != from:
		return nil, errors.New("not the caller's own restoration")
	default:
		t.mu.Lock()
		defer t.mu.Unlock()
		if last, known := t.latest[from]; r.UnixNano > last.when && (known || len(t.latest) < maxRestored) {
			t.latest[from] = restoration{r.UnixNano, signed}
		}
	}
	return new(wire.Empty), nil
}

// Answers reports whether something at a contact's own addresses proves to have its key. It calls as a stranger.
func Answers(ctx context.Context, c *wire.Contact) (bool, error) {
	addrs := slices.Concat(decodeAddrs(c.GetAddrs()), decodeAddrs(c.GetLanAddrs()))
	if len(addrs) == 0 {
		return false, nil
	}
	stranger, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics(), libp2p.ResourceManager(new(network.NullResourceManager)),
		libp2p.Security(noise.ID, noise.New), libp2p.Transport(tcp.NewTCPTransport))
	if err != nil {
		return false, err
	}
	defer stranger.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	stranger.Peerstore().AddAddrs(c.Peer(), addrs, time.Minute)
	_, err = stranger.Network().DialPeer(ctx, c.Peer())
	return err == nil, nil
}
