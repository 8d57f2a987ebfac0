package admission

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

// A roll has at most maxRoll entries, and takes none past maxBytes, since it travels whole. Its last tenth is for the founder,
// so that an admin who has filled it can still be revoked.
const maxRoll, maxBytes = 10_000, 3 << 20

// maxEntry bounds an admin's, with all the nodes that it spares.
const maxEntry = maxBytes / 12

// Roll is a network's admins and revocations. It only grows, so that rolls merge in any order.
type Roll struct {
	network peer.ID
	entries wire.Roll
	bytes   int
	digest  [sha256.Size]byte
	seen    map[string]bool // by signature
	admins  map[peer.ID]*wire.Signed
	revoked map[peer.ID][]revocation
}

type revocation struct {
	signed *wire.Signed
	spared []peer.ID
	upheld [][]byte
}

// NewRoll is the empty roll of a network.
func NewRoll(network peer.ID) *Roll {
	return &Roll{network: network, seen: map[string]bool{}, admins: map[peer.ID]*wire.Signed{}, revoked: map[peer.ID][]revocation{}}
}

// Merge adds the entries that are new, and returns them; nil if there are none. No honest node passes on one that is
// not valid, so it reads no further in that list.
func (r *Roll) Merge(other *wire.Roll) *wire.Roll {
	news := new(wire.Roll)
	for _, s := range other.GetAdmins() {
		var grant wire.AdminGrant
		if !r.wants(s) {
			continue
		}
		if by, err := s.Open(&grant); err != nil || by != r.network {
			break
		}
		s = r.note(s)
		r.admins[peer.ID(grant.Node)], news.Admins = s, append(news.Admins, s)
	}
	for _, s := range other.GetRevocations() {
		var rev wire.Revocation
		if !r.wants(s) {
			continue
		}
		by, err := s.Open(&rev)
		target := peer.ID(rev.Target)
		if err != nil || peer.ID(rev.Network) != r.network || target == r.network || target == "" || !authorised(r.network, by, rev.Authority) {
			break
		}
		s = r.note(s)
		r.revoked[target] = append(r.revoked[target], revocation{s, wire.PeerIDs(rev.Spared), rev.Upheld})
		news.Revocations = append(news.Revocations, s)
	}
	if len(news.Admins)+len(news.Revocations) == 0 {
		return nil
	}
	r.entries.Admins = append(r.entries.Admins, news.Admins...)
	r.entries.Revocations = append(r.entries.Revocations, news.Revocations...)
	return news
}

// Room fails if the roll can take no more from a node.
func (r *Roll) Room(from peer.ID) error {
	tenths := 9
	if from == r.network {
		tenths = 10
	}
	if len(r.seen) >= maxRoll*tenths/10 || r.bytes >= maxBytes*tenths/10 {
		return fmt.Errorf("the network has reached its limit of %d revocations and admins, or %d MiB of them; the last tenth is for the founder", maxRoll, maxBytes>>20)
	}
	return nil
}

func (r *Roll) wants(s *wire.Signed) bool {
	return !r.seen[string(s.GetSignature())] && r.Room(s.Author()) == nil && (len(s.GetPayload()) <= maxEntry || s.Author() == r.network)
}

// note counts an entry, and returns it without whatever those who passed it on have added.
func (r *Roll) note(s *wire.Signed) *wire.Signed {
	s = &wire.Signed{Payload: s.Payload, Signer: s.Signer, Signature: s.Signature}
	r.bytes += proto.Size(s)
	r.seen[string(s.Signature)] = true
	sum := sha256.Sum256(s.Signature)
	subtle.XORBytes(r.digest[:], r.digest[:], sum[:])
	return s
}

// Entries is the whole roll.
func (r *Roll) Entries() *wire.Roll {
	return &wire.Roll{Admins: slices.Clone(r.entries.Admins), Revocations: slices.Clone(r.entries.Revocations)}
}

// Digest is equal for rolls with the same entries.
func (r *Roll) Digest() []byte { return slices.Clone(r.digest[:]) }

// Authority reports whether node may invite and revoke, and returns the grant that it must show. The founder needs none.
func (r *Roll) Authority(node peer.ID) (*wire.Signed, bool) {
	grant := r.admins[node]
	return grant, node == r.network || grant != nil && len(r.standing(node)) == 0
}

// standing lists the revocations of a target that count. Only the founder's count against an admin, and those
// of a revoked admin only if the founder upheld them: it could sign more at any time, with any date.
func (r *Roll) standing(target peer.ID) []revocation {
	return slices.DeleteFunc(slices.Clone(r.revoked[target]), func(rev revocation) bool {
		by := rev.signed.Author()
		overruled := func(of revocation) bool {
			same := func(signature []byte) bool { return bytes.Equal(signature, rev.signed.Signature) }
			return of.signed.Author() == r.network && !slices.ContainsFunc(of.upheld, same)
		}
		return by != r.network && (r.admins[target] != nil || slices.ContainsFunc(r.revoked[by], overruled))
	})
}

// SignedBy lists the signatures of a node's revocations that count, to uphold when it is revoked.
func (r *Roll) SignedBy(node peer.ID) (signatures [][]byte) {
	for target := range r.revoked {
		for _, rev := range r.standing(target) {
			if rev.signed.Author() == node {
				signatures = append(signatures, rev.signed.Signature)
			}
		}
	}
	return signatures
}

// RevokedError says that a certificate no longer counts.
type RevokedError struct {
	// Proof is the revocation.
	Proof *wire.Signed
	what  string
}

func (e *RevokedError) Error() string { return e.what + " has been revoked: ask for a new invite" }

// Check returns a *RevokedError if the lineage is cut. Revoking a node also cuts off those whose admission it
// witnessed, unless the revocation spares them: else it could admit itself again with a false date.
func (r *Roll) Check(lineage Lineage) error {
	for i, step := range lineage {
		for _, part := range []struct {
			id   peer.ID
			what string
		}{{step.Node, "this node"}, {step.Invite, "the invite"}, {step.Issuer, "the admin who made the invite"}} {
			for _, rev := range r.standing(part.id) {
				if i == 0 {
					return &RevokedError{rev.signed, part.what}
				}
				if !slices.ContainsFunc(lineage[:i], func(s Step) bool { return slices.Contains(rev.spared, s.Node) }) {
					return &RevokedError{rev.signed, "the member that let this node in"}
				}
			}
		}
	}
	return nil
}
