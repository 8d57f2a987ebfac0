package admission

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	tokenPrefix = "pg1."
	maxToken    = 16 << 10
)

// Token is an invite with its private key and the addresses of some members.
type Token struct {
	Network peer.ID
	// ID names the invite in certificates and revocations.
	ID      peer.ID
	Expires time.Time
	Seeds   []*wire.Contact

	seed   []byte
	invite *wire.Signed
}

// Invite makes a token that grants these rights. The issuer is the founder, or an admin with its grant as authority.
func (rights Rights) Invite(issuer wire.Key, network peer.ID, authority *wire.Signed, expires time.Time, seeds []*wire.Contact) *Token {
	t := &Token{Network: network, Expires: expires.Truncate(time.Second), Seeds: seeds, seed: make([]byte, ed25519.SeedSize)}
	rand.Read(t.seed)
	t.ID = t.key().ID
	t.invite = issuer.Sign(&wire.Invite{
		Network: []byte(network), Key: []byte(t.ID), ExpiresUnix: expires.Unix(), Authority: authority, Public: rights.Guest, MaySubmit: rights.MaySubmit,
	})
	return t
}

func (t *Token) key() wire.Key {
	private, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(t.seed))
	if err != nil {
		panic(err)
	}
	return wire.NewKey(private)
}

// Claim is node's admission, still without a witness.
func (t *Token) Claim(node peer.ID) *wire.Admission {
	return &wire.Admission{Invite: t.invite, Claim: t.key().Sign(&wire.Claim{Node: []byte(node)})}
}

// String is the token as users pass it on.
func (t *Token) String() string {
	data := wire.Marshal(&wire.Token{Seed: t.seed, Invite: t.invite, Seeds: t.Seeds})
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// ParseToken reads a token. White space is ignored, since mail and chat programs wrap long lines.
func ParseToken(text string) (*Token, error) {
	body, ok := strings.CutPrefix(strings.Join(strings.Fields(text), ""), tokenPrefix)
	if !ok || len(body) > maxToken {
		return nil, errors.New("this is not an invite token: one starts with " + tokenPrefix + " and is printed by `peergrid invite`")
	}
	damaged := errors.New("the invite token is cut short or damaged: copy the whole of it again")
	data, err := base64.RawURLEncoding.DecodeString(body)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, damaged
	}
	var raw wire.Token
	if proto.Unmarshal(data[:end], &raw) != nil || len(raw.Seed) != ed25519.SeedSize {
		return nil, damaged
	}
	invite, _, err := openInvite(raw.Invite)
	if err != nil {
		return nil, err
	}
	t := &Token{peer.ID(invite.Network), peer.ID(invite.Key), time.Unix(invite.ExpiresUnix, 0), raw.Seeds, raw.Seed, raw.Invite}
	if t.key().ID != t.ID {
		return nil, damaged
	}
	return t, nil
}
