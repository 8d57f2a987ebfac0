package node

import "github.com/libp2p/go-libp2p/core/peer"

// Favour is how much larger a share an owner has on this node's worker.
func (n *Node) Favour(owner peer.ID) float64 { return n.parts.Accounts.Favours()[owner] }
