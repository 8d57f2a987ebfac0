package overlay

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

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
	*allowance
}

func (v *verdict) admitted() bool { return v != nil && v.allowance != nil }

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
		// Saying hello again brings no fresh one.
		if v.allowance = last.allowance; v.allowance == nil {
			v.allowance = newAllowance()
		}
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
