package overlay

import (
	"errors"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	hop "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

// ErrGuest refuses what only members may do.
var ErrGuest = errors.New("this node is a guest: it lends, and cannot submit jobs. Ask for an invite that is not public, or one with --may-submit")

// The protocols that a guest takes part in, by prefix. Any other is for members alone, so a new one is safe until it is listed.
var (
	bothWays = []string{
		"/peergrid/roll/", "/peergrid/probe/", "/peergrid/seek/", "/peergrid/blob", "/ipfs/id/", "/meshsub/", "/floodsub/", "/libp2p/dcutr",
	}
	guestsOpen      = []string{"/peergrid/member/", "/peergrid/search/", "/peergrid/knock/", "/peergrid/opinions/", hop.ProtoIDv2Hop}
	guestsServe     = []string{"/peergrid/tasks/", "/peergrid/tail/", "/peergrid/receipts/", hop.ProtoIDv2Stop}
	submittersOpen  = []string{"/peergrid/tasks/", "/peergrid/tail/", "/peergrid/receipts/", "/peergrid/keeper/"}
	submittersServe = []string{"/peergrid/knock/"}
)

// allowed reports whether a node with these rights may open a stream, or else serve one.
func allowed(rights admission.Rights, id protocol.ID, opens bool) bool {
	in := func(list []string) bool {
		return slices.ContainsFunc(list, func(prefix string) bool { return strings.HasPrefix(string(id), prefix) })
	}
	switch {
	case !rights.Guest || in(bothWays):
		return true
	case opens:
		return in(guestsOpen) || rights.MaySubmit && in(submittersOpen)
	}
	return in(guestsServe) || rights.MaySubmit && in(submittersServe)
}

// permit checks the rights at both ends of a stream.
func (m *members) permit(v *verdict, id protocol.ID, dir network.Direction) error {
	m.mu.Lock()
	own := m.lineage.Rights()
	m.mu.Unlock()
	if !allowed(v.lineage.Rights(), id, dir == network.DirInbound) || !allowed(own, id, dir == network.DirOutbound) {
		return errors.New("guests have no part in " + string(id))
	}
	return nil
}

// Standing is what a node's certificate and its connection show of it.
type Standing struct {
	admission.Rights
	// Invite is the one that it came in by.
	Invite peer.ID
	// Address is where it connects from. It is empty through a relay, and on this machine.
	Address string
}

// Standing describes this node or a connected one.
func (h *Host) Standing(id peer.ID) (s Standing, known bool) {
	lineage, _ := h.Lineage() // Being revoked changes nothing here.
	if id != h.ID() {
		v := h.members.get(id)
		if v == nil {
			return Standing{Rights: admission.Rights{Guest: true}}, false
		}
		lineage = v.lineage
	}
	if s.Rights = lineage.Rights(); len(lineage) > 0 {
		s.Invite = lineage[0].Invite
	}
	for _, conn := range h.p2p.Network().ConnsToPeer(id) {
		if ip := ipOf(conn.RemoteMultiaddr()); isDirect(conn) && !ip.IsLoopback() {
			s.Address = ip.String()
		}
	}
	return s, true
}

// Guest reports whether a node is a guest, or might be: only a connection proves that another is not.
func (h *Host) Guest(id peer.ID) bool {
	s, _ := h.Standing(id)
	return s.Guest
}

// MaySubmit fails with ErrGuest if this node may not own jobs.
func (h *Host) MaySubmit() error {
	if s, _ := h.Standing(h.ID()); !s.MaySubmit {
		return ErrGuest
	}
	return nil
}

// Certificate is the node's own.
func (h *Host) Certificate() *wire.Certificate {
	h.members.mu.Lock()
	defer h.members.mu.Unlock()
	return h.members.cert
}

// IsRevoked reports whether a certificate was refused only because of a revocation.
func IsRevoked(err error) bool { return errors.As(err, new(*admission.RevokedError)) }

// Rights checks the certificate of a node that need not be connected.
func (h *Host) Rights(id peer.ID, cert *wire.Certificate) (admission.Rights, error) {
	lineage, err := admission.Verify(h.Network(), id, cert)
	if err != nil {
		return admission.Rights{}, err
	}
	h.members.mu.Lock()
	defer h.members.mu.Unlock()
	return lineage.Rights(), h.members.roll.Check(lineage)
}
