package overlay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

const rollProtocol = "/peergrid/roll/1"

// ErrNotAdmin refuses what only the founder and admins may do.
var ErrNotAdmin = errors.New("only the founder and admins can do that: ask the founder to run `peergrid admin` for this node")

// members holds the node's own certificate, and what it has decided about each connected peer.
type members struct {
	network peer.ID
	seeds   []*wire.Contact
	save    func(*wire.Membership) error

	mu      sync.Mutex
	cert    *wire.Certificate
	lineage admission.Lineage
	// claim is set while the node is joining.
	claim *wire.Admission
	roll  *admission.Roll
	peers map[peer.ID]*verdict
	// expelled holds the peers that were cut off while connected.
	expelled map[peer.ID]bool
}

// verdict is the outcome of a peer's hello. Its other fields are set before done is closed.
type verdict struct {
	done        chan struct{}
	asked       time.Time // guarded by members.mu
	err         error
	lineage     admission.Lineage
	incarnation uint64
	skew        time.Duration
	// seenAt is the address at which the peer sees this node; zero through a relay.
	seenAt netip.Addr
	calls  *rate.Limiter
}

func (v *verdict) admitted() bool { return v != nil && v.calls != nil }

func newMembers(cfg Config) (*members, error) {
	stored := cfg.Membership
	m := &members{network: peer.ID(stored.Network), seeds: stored.Seeds, save: cfg.Save, cert: stored.Certificate, peers: map[peer.ID]*verdict{}, expelled: map[peer.ID]bool{}}
	m.roll = admission.NewRoll(m.network)
	m.roll.Merge(stored.Roll)
	var err error
	if m.cert != nil {
		m.lineage, err = admission.Verify(m.network, cfg.Key.ID, m.cert)
	}
	return m, err
}

// saveLocked stores the membership.
func (m *members) saveLocked() error {
	return m.save(&wire.Membership{Network: []byte(m.network), Certificate: m.cert, Roll: m.roll.Entries(), Seeds: m.seeds})
}

func (m *members) verdictLocked(p peer.ID) *verdict {
	if m.peers[p] == nil {
		m.peers[p] = &verdict{done: make(chan struct{})}
	}
	m.peers[p].asked = time.Now()
	return m.peers[p]
}

// expect returns the verdict that a peer has, or that its next hello will settle.
func (m *members) expect(p peer.ID) *verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.verdictLocked(p)
}

// expectAnew is expect for a new connection, which an earlier one's failure says nothing about.
func (m *members) expectAnew(p peer.ID) *verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v := m.peers[p]; v != nil && v.err != nil {
		delete(m.peers, p)
	}
	return m.verdictLocked(p)
}

// await waits until the peer has been admitted or refused.
func (m *members) await(ctx context.Context, p peer.ID, v *verdict) error {
	select {
	case <-v.done:
		return v.err
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	select {
	case <-v.done:
		return v.err
	case <-ctx.Done():
		return fmt.Errorf("no hello from %s: %w", p, ctx.Err())
	}
}

// sweep forgets peers that were expected and never came.
func (m *members) sweep(connected func(peer.ID) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.peers, func(p peer.ID, v *verdict) bool { return time.Since(v.asked) > time.Minute && !connected(p) })
}

// decide replaces the verdict on a peer, and wakes whoever awaits it. It returns the one replaced.
func (m *members) decide(p peer.ID, next verdict) verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.verdictLocked(p)
	last := *v
	select {
	case <-v.done:
		v = &verdict{done: make(chan struct{})}
		m.peers[p] = v
	default:
	}
	v.err, v.lineage, v.incarnation, v.skew, v.seenAt = next.err, next.lineage, next.incarnation, next.skew, next.seenAt
	if next.err == nil {
		delete(m.expelled, p)
		v.calls = rate.NewLimiter(callsPerSecond, callsPerSecond)
	}
	close(v.done)
	return last
}

func (m *members) get(p peer.ID) *verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v := m.peers[p]; v.admitted() {
		return v
	}
	return nil
}

// Network is the founder's id, which names the network.
func (h *Host) Network() peer.ID { return h.members.network }

// Seeds are the members named in the invite that the node joined by.
func (h *Host) Seeds() []*wire.Contact { return h.members.seeds }

// Lineage is the node's own admission and those that it rests on, with an error if it has been revoked.
func (h *Host) Lineage() (admission.Lineage, error) {
	m := h.members
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lineage, m.roll.Check(m.lineage)
}

// Admitted reports whether the node has a certificate that is not known to be revoked.
func (h *Host) Admitted() bool {
	m := h.members
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cert != nil && m.roll.Check(m.lineage) == nil
}

// Expelled reports whether a node is known to be revoked: by name, or by its certificate while it was connected.
func (h *Host) Expelled(node peer.ID) bool {
	h.members.mu.Lock()
	defer h.members.mu.Unlock()
	return h.members.expelled[node] || h.members.roll.Check(admission.Lineage{{Node: node}}) != nil
}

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
	return h.learn(ctx, h.ID(), &wire.Roll{Revocations: []*wire.Signed{h.Key.Sign(revocation)}})
}

// NameAdmin lets a node invite and revoke.
func (h *Host) NameAdmin(ctx context.Context, node peer.ID) error {
	if h.ID() != h.Network() {
		return errors.New("only the founder can name admins")
	}
	return h.learn(ctx, h.ID(), &wire.Roll{Admins: []*wire.Signed{h.Key.Sign(&wire.AdminGrant{Node: []byte(node)})}})
}

func (h *Host) serveRoll(_ context.Context, from peer.ID, roll *wire.Roll) (*wire.Empty, error) {
	go h.learnQuietly(from, roll)
	return &wire.Empty{}, nil
}

func (h *Host) learnQuietly(from peer.ID, roll *wire.Roll) {
	if err := h.learn(h.ctx, from, roll); err != nil {
		h.log.Error("cannot store the roll", "error", err)
	}
}

// learn merges entries into the roll, cuts off whom they expel, and floods what was new.
func (h *Host) learn(ctx context.Context, from peer.ID, roll *wire.Roll) error {
	m := h.members
	m.mu.Lock()
	news := m.roll.Merge(roll)
	if news == nil {
		m.mu.Unlock()
		return nil
	}
	saveErr := m.saveLocked()
	var tell []peer.ID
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
	h.announceRevocations(news)
	for p, err := range expelled {
		h.log.Info("cutting off a revoked node", "node", p)
		m.decide(p, verdict{err: err})
		_ = h.p2p.Network().ClosePeer(p) // It is refused from now on in any case.
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var calls sync.WaitGroup
	for _, p := range tell {
		calls.Go(func() { h.pushRoll(ctx, p, news) })
	}
	calls.Wait()
	if saveErr != nil {
		return fmt.Errorf("storing the roll: %w", saveErr)
	}
	return nil
}

// pushRoll drops the connection to a peer that does not confirm, so that its next hello brings it up to date.
func (h *Host) pushRoll(ctx context.Context, p peer.ID, roll *wire.Roll) {
	if err := h.Call(ctx, &wire.Contact{Id: []byte(p)}, rollProtocol, roll, &wire.Empty{}); err != nil {
		_ = h.p2p.Network().ClosePeer(p)
	}
}

// ClockSkews lists how far ahead of this node's clock each connected peer's was when they met.
func (h *Host) ClockSkews() []time.Duration {
	h.members.mu.Lock()
	defer h.members.mu.Unlock()
	var skews []time.Duration
	for _, v := range h.members.peers {
		if v.admitted() {
			skews = append(skews, v.skew)
		}
	}
	return skews
}
