// Package admission decides who belongs to a network. It issues invites, and checks certificates against
// the roll of admins and revocations. It is pure: the time comes in, and nothing here touches the network.
package admission

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// maxChain bounds how many witnesses stand between a node and the founder.
const maxChain = 64

// ErrNoCertificate is the refusal of a stranger.
var ErrNoCertificate = errors.New("this network is private: join it with an invite")

// Lineage is what a valid certificate proves: the node, then each witness behind it. The founder's is empty.
type Lineage []Step

// Step is one admission.
type Step struct {
	Node, Invite, Issuer peer.ID
	Rights
}

// Rights are what an invite grants. A member always may submit jobs.
type Rights struct{ Guest, MaySubmit bool }

// Rights are the node's own.
func (l Lineage) Rights() Rights {
	if len(l) == 0 {
		return Rights{MaySubmit: true}
	}
	return l[0].Rights
}

// Verify checks that the certificate admits node to the network, revocations aside.
// It needs no clock: each witness has signed the time.
func Verify(network, node peer.ID, cert *wire.Certificate) (Lineage, error) {
	if len(cert.GetChain()) > maxChain {
		return nil, fmt.Errorf("the certificate is longer than %d steps: ask the founder for an invite", maxChain)
	}
	var lineage Lineage
	for _, a := range cert.GetChain() {
		step, invite, err := checkClaim(network, node, a)
		if err != nil {
			return nil, err
		}
		if step.Guest && len(lineage) > 0 {
			return nil, errors.New("a guest cannot let other nodes in")
		}
		var w wire.Witness
		witness, err := a.GetWitness().Open(&w)
		if err != nil || peer.ID(w.Node) != node || peer.ID(w.Invite) != step.Invite || w.TimeUnix > invite.ExpiresUnix {
			return nil, errors.New("the certificate has no valid witness")
		}
		lineage, node = append(lineage, step), witness
	}
	if node != network {
		return nil, ErrNoCertificate
	}
	return lineage, nil
}

func checkClaim(network, node peer.ID, a *wire.Admission) (Step, *wire.Invite, error) {
	invite, issuer, err := openInvite(a.GetInvite())
	if err != nil {
		return Step{}, nil, err
	}
	if peer.ID(invite.Network) != network {
		return Step{}, nil, errors.New("the invite is for another network")
	}
	var claim wire.Claim
	key, err := a.GetClaim().Open(&claim)
	if err != nil || key != peer.ID(invite.Key) || peer.ID(claim.Node) != node {
		return Step{}, nil, errors.New("the certificate is another node's")
	}
	return Step{node, key, issuer, Rights{invite.Public, !invite.Public || invite.MaySubmit}}, invite, nil
}

func openInvite(signed *wire.Signed) (*wire.Invite, peer.ID, error) {
	invite := new(wire.Invite)
	issuer, err := signed.Open(invite)
	if err != nil || !authorised(peer.ID(invite.Network), issuer, invite.Authority) {
		return nil, "", errors.New("the invite is not signed by the founder or an admin")
	}
	return invite, issuer, nil
}

// authorised reports whether node is the founder, or has the founder's grant.
func authorised(network, node peer.ID, authority *wire.Signed) bool {
	if node == network {
		return true
	}
	var grant wire.AdminGrant
	founder, err := authority.Open(&grant)
	return err == nil && founder == network && peer.ID(grant.Node) == node
}

// Countersign completes a joiner's admission, if its invite is good at the time given.
func Countersign(witness wire.Key, network, joiner peer.ID, a *wire.Admission, now time.Time) (*wire.Admission, error) {
	step, invite, err := checkClaim(network, joiner, a)
	if err != nil {
		return nil, err
	}
	if now.Unix() > invite.ExpiresUnix {
		return nil, fmt.Errorf("the invite expired at %s: ask for a new one", time.Unix(invite.ExpiresUnix, 0).UTC().Format(time.RFC3339))
	}
	seen := witness.Sign(&wire.Witness{Node: []byte(joiner), Invite: []byte(step.Invite), TimeUnix: now.Unix()})
	return &wire.Admission{Invite: a.Invite, Claim: a.Claim, Witness: seen}, nil
}

// Extend is the certificate of a node whose admission was witnessed by the holder of cert.
func Extend(a *wire.Admission, cert *wire.Certificate) *wire.Certificate {
	return &wire.Certificate{Chain: slices.Concat([]*wire.Admission{a}, cert.GetChain())}
}
