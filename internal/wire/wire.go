// Package wire holds the messages that peers exchange and store, and signs and checks them.
// It decides nothing about who may say what.
package wire

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

// Marshal encodes a message. Text that is not UTF-8 is the only way for that to fail, so
// whatever may be arbitrary bytes is declared as bytes or cleaned before it gets here.
func Marshal(m proto.Message) []byte {
	data, err := proto.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("encoding %T: %v", m, err))
	}
	return data
}

// Key signs in one identity's name.
type Key struct {
	ID      peer.ID
	Private crypto.PrivKey
}

// NewKey wraps an Ed25519 key.
func NewKey(private crypto.PrivKey) Key {
	id, err := peer.IDFromPrivateKey(private)
	if err != nil {
		panic(err)
	}
	return Key{ID: id, Private: private}
}

// GenerateKey makes a new identity.
func GenerateKey() Key {
	private, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		panic(err)
	}
	return NewKey(private)
}

// simulated stands in for a signature. It is told by its address, which no bytes from a peer or a disk can have.
var simulated [64]byte

type simulatedKey struct{ crypto.PrivKey }

// SimulatedKey signs at no cost. What it signs opens only in this process, and only until it is copied or encoded.
func SimulatedKey(id peer.ID) Key { return Key{ID: id, Private: simulatedKey{}} }

// Sign signs m.
func (k Key) Sign(m proto.Message) *Signed {
	payload := Marshal(m)
	if _, ok := k.Private.(simulatedKey); ok {
		return &Signed{Payload: payload, Signer: []byte(k.ID), Signature: simulated[:]}
	}
	signature, err := k.Private.Sign(signedText(m, payload))
	if err != nil {
		panic(err)
	}
	return &Signed{Payload: payload, Signer: []byte(k.ID), Signature: signature}
}

// The type's name is signed too, so that a signature on one kind of message is none on another.
func signedText(m proto.Message, payload []byte) []byte {
	return append([]byte(proto.MessageName(m)+"\x00"), payload...)
}

// ErrSignature means that a message is not by its stated author.
var ErrSignature = errors.New("bad signature")

// Open checks the signature, decodes the message into m and returns its author.
func (s *Signed) Open(m proto.Message) (peer.ID, error) {
	if signature := s.GetSignature(); len(signature) > 0 && &signature[0] == &simulated[0] {
		return s.Author(), proto.Unmarshal(s.Payload, m)
	}
	public, err := s.Author().ExtractPublicKey()
	if err != nil {
		return "", ErrSignature
	}
	if ok, err := public.Verify(signedText(m, s.Payload), s.Signature); err != nil || !ok {
		return "", ErrSignature
	}
	return s.Author(), proto.Unmarshal(s.Payload, m)
}

// Author is who the message claims to be by.
func (s *Signed) Author() peer.ID { return peer.ID(s.GetSigner()) }

// OpenCard checks that a card is by the node that it describes.
func OpenCard(s *Signed) (*Card, error) {
	card := new(Card)
	author, err := s.Open(card)
	if err == nil && author != card.GetContact().Peer() {
		err = ErrSignature
	}
	return card, err
}

// Peer is the node that the contact leads to.
func (c *Contact) Peer() peer.ID { return peer.ID(c.GetId()) }

// Small reports whether a contact is no larger than a card may be, and so fit to be stored and passed on.
func (c *Contact) Small() bool { return proto.Size(c) <= 12<<10 }

// After reports whether v is later than other. Every version is later than nil.
func (v *Version) After(other *Version) bool {
	return cmp.Or(cmp.Compare(v.GetIncarnation(), other.GetIncarnation()), cmp.Compare(v.GetSeq(), other.GetSeq())) > 0
}

// Versions hands out one node's versions, in order.
type Versions struct {
	Incarnation uint64
	seq         atomic.Uint64
}

// Next is later than every version before it.
func (v *Versions) Next() *Version { return &Version{Incarnation: v.Incarnation, Seq: v.seq.Add(1)} }

// Blobs lists the contents that a result refers to.
func (r *Result) Blobs() []*Blob {
	var blobs []*Blob
	for _, b := range []*Blob{r.GetStdout(), r.GetStderr()} {
		if b != nil {
			blobs = append(blobs, b)
		}
	}
	return append(blobs, BlobsOf(r.GetOutputs())...)
}

// Blobs lists the contents that a checkpoint refers to.
func (c *Checkpoint) Blobs() []*Blob {
	return (&Result{Stdout: c.GetStdout(), Stderr: c.GetStderr(), Outputs: c.GetFiles()}).Blobs()
}

// BlobsOf lists the contents of files.
func BlobsOf(files []*File) []*Blob {
	var blobs []*Blob
	for _, f := range files {
		if f.GetBlob() != nil {
			blobs = append(blobs, f.Blob)
		}
	}
	return blobs
}

// Carried reports whether the blob holds its own content.
func (b *Blob) Carried() bool { return int64(len(b.GetData())) == b.GetSize() }

// PeerIDs converts ids from their form on the wire.
func PeerIDs(raw [][]byte) []peer.ID {
	ids := make([]peer.ID, len(raw))
	for i, id := range raw {
		ids[i] = peer.ID(id)
	}
	return ids
}

// RawIDs converts ids to their form on the wire.
func RawIDs(ids []peer.ID) [][]byte {
	raw := make([][]byte, len(ids))
	for i, id := range ids {
		raw[i] = []byte(id)
	}
	return raw
}

// Ran reports whether the command itself decided the outcome.
func (r *Result) Ran() bool {
	return r.GetOutcome() == Outcome_OUTCOME_DONE || r.GetOutcome() == Outcome_OUTCOME_FAILED || r.GetOutcome() == Outcome_OUTCOME_CHECKPOINT
}

// NewID draws a name for a job or a grid, from letters and digits that do not look alike.
func NewID(intN func(int) int, length int) string {
	const letters = "abcdefghjkmnpqrstuvwxyz23456789"
	id := make([]byte, length)
	for i := range id {
		id[i] = letters[intN(len(letters))]
	}
	return string(id)
}
