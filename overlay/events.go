package overlay

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// announceRevocations tells of those among the roll's new entries.
func (h *Host) announceRevocations(news *wire.Roll) {
	for _, signed := range news.Revocations {
		var r wire.Revocation
		if admin, err := signed.Open(&r); err == nil {
			h.log.Info("a node or an invite is revoked", "event", "network.revoked", "target", peer.ID(r.Target), "admin", admin)
		}
	}
}
