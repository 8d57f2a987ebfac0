package node

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/overlay"
)

const (
	membershipKey = "membership"
	portKey       = "port"
	joinTimeout   = 15 * time.Second
)

func (n *Node) saveMembership(m *wire.Membership) error {
	return n.db.Write(store.Op{Key: membershipKey, Value: wire.Marshal(m)})
}

// membership decides whether the node founds a network, joins one or resumes. A joiner's is stored only once it is admitted.
func (n *Node) membership(self peer.ID) (*wire.Membership, error) {
	stored, token := new(wire.Membership), n.cfg.token
	err := n.db.Load(membershipKey, stored)
	fresh := errors.Is(err, store.ErrNotFound)
	switch {
	case err != nil && !fresh:
		return nil, err
	case token == nil && fresh:
		founded := &wire.Membership{Network: []byte(self), Certificate: new(wire.Certificate)}
		return founded, n.saveMembership(founded)
	case token == nil:
		return stored, nil
	case peer.ID(stored.Network) == token.Network:
		// A new invite brings new addresses.
		stored.Seeds = token.Seeds
		return stored, n.saveMembership(stored)
	// Someone who tried `up` before they had an invite has founded a network of one, which is no loss.
	case fresh || peer.ID(stored.Network) == self && !member.HasMet(n.db):
		return &wire.Membership{Network: []byte(token.Network), Seeds: token.Seeds}, nil
	}
	return nil, fmt.Errorf("the node in %s belongs to another network: give a new --dir to join this one", n.cfg.Dir)
}

func (n *Node) openHost(context.Context) error {
	cfg := n.cfg
	key, err := identity(n.db)
	if err != nil {
		return err
	}
	membership, err := n.membership(key.ID)
	if err != nil {
		return err
	}
	n.parts.Host, err = overlay.New(overlay.Config{
		Key: key, Incarnation: n.db.Incarnation, Membership: membership, Save: n.saveMembership, Log: cfg.Log, Simulated: cfg.Experiment.Transport,
		Listen: cfg.listen, Announce: cfg.Announce, RelayRate: int64(cfg.RelayBandwidth), MDNS: cfg.MDNS, PortMap: cfg.PortMap,
	})
	if err == nil {
		n.onClose(n.parts.Host.Close)
	}
	return err
}

// connect listens, on the port of last time if none was given, and gets a certificate if the node needs one.
func (n *Node) connect(ctx context.Context) error {
	host := n.parts.Host
	stored, _ := n.db.Get(portKey) // A new node has none.
	last, _ := strconv.ParseUint(string(stored), 10, 16)
	port, err := host.Start(uint16(last))
	if err != nil {
		return err
	}
	if port != uint16(last) {
		if last != 0 && n.cfg.listen.Port() == 0 {
			n.cfg.Log.Warn("the node's port is taken, so invites made before now no longer lead to it", "old", last, "new", port)
		}
		if err := n.db.Write(store.Op{Key: portKey, Value: fmt.Append(nil, port)}); err != nil {
			return err
		}
	}
	n.cfg.Log.Info("listening", "id", host.ID(), "port", port)
	if n.cfg.token == nil || host.Admitted() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if err := host.Join(ctx, n.cfg.token); err != nil {
		return fmt.Errorf("cannot join: %w", err)
	}
	return nil
}
