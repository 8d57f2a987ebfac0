package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

const rollProtocol = "/peergrid/roll/1"

// ErrNotAdmin refuses what only the founder and admins may do.
var ErrNotAdmin = errors.New("only the founder and admins can do that: ask the founder to run `peergrid admin` for this node")

// Admin reports whether this node may invite and revoke.
func (h *Host) Admin() bool {
	_, err := h.authority()
	return err == nil
}

func (h *Host) authority() (*wire.Signed, error) {
	h.members.mu.Lock()
	defer h.members.mu.Unlock()
	grant, ok := h.members.roll.Authority(h.ID())
	if !ok {
		return nil, ErrNotAdmin
	}
	return grant, nil
}

// Invite makes a token that leads to this node and the others given.
func (h *Host) Invite(expires time.Time, others []*wire.Contact) (*admission.Token, error) {
	return h.invite(admission.Rights{}, expires, others)
}

// InviteGuests is Invite for a token that can be made public.
func (h *Host) InviteGuests(maySubmit bool, expires time.Time, others []*wire.Contact) (*admission.Token, error) {
	return h.invite(admission.Rights{Guest: true, MaySubmit: maySubmit}, expires, others)
}

func (h *Host) invite(rights admission.Rights, expires time.Time, others []*wire.Contact) (*admission.Token, error) {
	grant, err := h.authority()
	if err != nil {
		return nil, err
	}
	var seeds []*wire.Contact
	for _, c := range slices.Concat([]*wire.Contact{h.Contact()}, others) {
		addrs := c.Addrs
		if c.Peer() == h.ID() {
			addrs = slices.Concat(addrs, c.LanAddrs)
		}
		if len(addrs) > 0 {
			seeds = append(seeds, &wire.Contact{Id: c.Id, Addrs: addrs})
		}
	}
	return rights.Invite(h.Key, h.Network(), grant, expires, seeds), nil
}

// Revoke expels a node or an invite. Spared lists nodes that stay although an expelled one witnessed their admission.
func (h *Host) Revoke(ctx context.Context, target peer.ID, spared []peer.ID) error {
	grant, err := h.authority()
	if err != nil {
		return err
	}
	h.members.mu.Lock()
	_, admin := h.members.roll.Authority(target)
	upheld := h.members.roll.SignedBy(target)
	h.members.mu.Unlock()
	if target == h.Network() || admin && h.ID() != h.Network() {
		return errors.New("only the founder can revoke an admin, and nobody the founder")
	}
	revocation := &wire.Revocation{Network: []byte(h.Network()), Target: []byte(target), Spared: wire.RawIDs(spared), Authority: grant, Upheld: upheld}
	return h.enrol(ctx, &wire.Roll{Revocations: []*wire.Signed{h.Key.Sign(revocation)}})
}

// NameAdmin lets a node invite and revoke.
func (h *Host) NameAdmin(ctx context.Context, node peer.ID) error {
	if h.ID() != h.Network() {
		return errors.New("only the founder can name admins")
	}
	return h.enrol(ctx, &wire.Roll{Admins: []*wire.Signed{h.Key.Sign(&wire.AdminGrant{Node: []byte(node)})}})
}

// enrol adds this node's own decision to the roll, and waits briefly for its peers to have it.
func (h *Host) enrol(ctx context.Context, entry *wire.Roll) error {
	h.members.mu.Lock()
	err := h.members.roll.Room(h.ID())
	h.members.mu.Unlock()
	if err != nil {
		return err
	}
	news, tell, err := h.learn(h.ID(), entry)
	h.flood(ctx, news, tell)
	return err
}

func (h *Host) serveRoll(ctx context.Context, from peer.ID, roll *wire.Roll) (*wire.Empty, error) {
	return new(wire.Empty), h.InTurn(ctx, from, func() time.Duration {
		start := time.Now()
		h.hearRoll(from, roll)
		return time.Since(start)
	})
}

func (h *Host) hearRoll(from peer.ID, roll *wire.Roll) {
	news, tell, err := h.learn(from, roll)
	if err != nil {
		h.log.Error("the roll is not on disk", "error", err)
	}
	if len(tell) > 0 {
		go h.flood(h.ctx, news, tell)
	}
}

// learn merges entries into the roll, and cuts off whom they expel. It returns what was new, and whom to tell of it.
func (h *Host) learn(from peer.ID, roll *wire.Roll) (news *wire.Roll, tell []peer.ID, err error) {
	m := h.members
	m.mu.Lock()
	if news = m.roll.Merge(roll); news == nil {
		m.mu.Unlock()
		return nil, nil, nil
	}
	if err = m.saveLocked(); err != nil {
		err = fmt.Errorf("storing the roll: %w", err)
	}
	expelled := map[peer.ID]error{}
	for p, v := range m.peers {
		if !v.admitted() {
			continue
		}
		if err := m.roll.Check(v.lineage); err != nil {
			expelled[p], m.expelled[p] = err, true
		} else if p != from {
			tell = append(tell, p)
		}
	}
	m.mu.Unlock()
	for _, signed := range news.Revocations {
		var r wire.Revocation
		if admin, err := signed.Open(&r); err == nil {
			h.log.Info("a node or an invite is revoked", "event", "network.revoked", "target", peer.ID(r.Target), "admin", admin)
		}
	}
	for p, err := range expelled {
		h.log.Info("cutting off a revoked node", "node", p)
		m.decide(p, verdict{err: err})
		_ = h.p2p.Network().ClosePeer(p) // It is refused from now on in any case.
	}
	return news, tell, err
}

func (h *Host) flood(ctx context.Context, news *wire.Roll, to []peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var calls sync.WaitGroup
	for _, p := range to {
		calls.Go(func() { h.pushRoll(ctx, p, news) })
	}
	calls.Wait()
}

// pushRoll drops the connection to a peer that does not confirm, so that its next hello brings it up to date.
func (h *Host) pushRoll(ctx context.Context, p peer.ID, roll *wire.Roll) {
	if err := h.Call(ctx, &wire.Contact{Id: []byte(p)}, rollProtocol, roll, &wire.Empty{}); err != nil {
		_ = h.p2p.Network().ClosePeer(p)
	}
}
