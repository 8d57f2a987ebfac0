package admission

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
)

// The checksum is made right for the second try, or the fuzzer would get no further than that.
func FuzzParseToken(f *testing.F) {
	founder := fuzzed.Keys[0]
	token := Rights{}.Invite(founder, founder.ID, nil, expiry, []*wire.Contact{{Id: []byte(founder.ID)}})
	f.Add([]byte(token.String()))
	f.Add(wire.Marshal(&wire.Token{Seed: token.seed, Invite: token.invite, Seeds: token.Seeds}))
	f.Add(wire.Marshal(&wire.Token{Seed: make([]byte, len(token.seed)), Invite: token.invite}))
	f.Fuzz(func(t *testing.T, data []byte) {
		summed := binary.BigEndian.AppendUint32(slices.Clone(data), crc32.ChecksumIEEE(data))
		for _, text := range []string{string(data), tokenPrefix + base64.RawURLEncoding.EncodeToString(summed)} {
			token, err := ParseToken(text)
			if err != nil {
				continue
			}
			if again, err := ParseToken(token.String()); err != nil || again.String() != token.String() {
				t.Fatalf("it does not survive being printed: %v", err)
			}
			if _, err := Countersign(founder, token.Network, "joiner", token.Claim("joiner"), token.Expires); err != nil {
				t.Fatalf("it is read, and admits nobody: %v", err)
			}
		}
	})
}

// A certificate that verifies is the one that was issued, whoever signs its parts anew, so long as the founder does not.
func FuzzCertificate(f *testing.F) {
	founder, witness, node, forger := fuzzed.Keys[0], fuzzed.Keys[1], fuzzed.Keys[2], fuzzed.Keys[3]
	tokens := []*Token{Rights{Guest: true}.Invite(founder, founder.ID, nil, expiry, nil), Rights{}.Invite(founder, founder.ID, nil, expiry, nil)}
	first, _ := Countersign(founder, founder.ID, witness.ID, tokens[1].Claim(witness.ID), expiry)
	second, _ := Countersign(witness, founder.ID, node.ID, tokens[0].Claim(node.ID), expiry)
	cert := Extend(second, Extend(first, nil))
	want, err := Verify(founder.ID, node.ID, cert)
	if err != nil {
		f.Fatal(err)
	}
	fuzzed.Fuzz(f, 40, func(t *testing.T, s *fuzzed.Script) {
		forged := proto.CloneOf(cert)
		a, key := fuzzed.Pick(s, forged.Chain...), fuzzed.Pick(s, witness, node, forger)
		resign := func(signed **wire.Signed, m proto.Message) {
			_ = proto.Unmarshal((*signed).Payload, m)
			*signed = key.Sign(fuzzed.Spoil(s, m))
		}
		switch s.N(4) {
		case 1:
			resign(&a.Invite, new(wire.Invite))
		case 2:
			resign(&a.Claim, new(wire.Claim))
		case 3:
			resign(&a.Witness, new(wire.Witness))
		}
		forged = fuzzed.Spoil(s, forged)
		if got, err := Verify(founder.ID, node.ID, forged); err == nil && !slices.Equal(got, want) {
			t.Fatalf("it proves %v", got)
		}
		if _, err := Verify(founder.ID, forger.ID, forged); err == nil {
			t.Fatal("it admits another node")
		}
	})
}

// A roll takes only what the founder and its admins have signed, and a node that is given its entries has the same.
func FuzzRoll(f *testing.F) {
	founder, admin, other := fuzzed.Keys[0], fuzzed.Keys[1], fuzzed.Keys[2]
	grant := founder.Sign(&wire.AdminGrant{Node: []byte(admin.ID)})
	fuzzed.Fuzz(f, 4, func(t *testing.T, s *fuzzed.Script) {
		roll := NewRoll(founder.ID)
		for s.More() {
			by := fuzzed.Pick(s, founder, admin, other)
			revocation := &wire.Revocation{Network: []byte(founder.ID), Target: []byte(fuzzed.Pick(s, fuzzed.Keys[:]...).ID), Authority: grant}
			roll.Merge(fuzzed.Spoil(s, &wire.Roll{
				Admins: []*wire.Signed{fuzzed.Pick(s, grant, other.Sign(&wire.AdminGrant{Node: []byte(other.ID)}))}, Revocations: []*wire.Signed{by.Sign(fuzzed.Spoil(s, revocation))},
			}))
		}
		entries, copied := roll.Entries(), NewRoll(founder.ID)
		slices.Reverse(entries.Revocations)
		copied.Merge(entries)
		if _, may := roll.Authority(other.ID); may || len(roll.SignedBy(other.ID)) > 0 || roll.Check(Lineage{{Node: founder.ID}}) != nil {
			t.Fatalf("the roll is %v", entries)
		}
		for _, key := range fuzzed.Keys {
			if step := (Lineage{{Node: key.ID}}); (roll.Check(step) == nil) != (copied.Check(step) == nil) || !bytes.Equal(roll.Digest(), copied.Digest()) {
				t.Fatalf("a copy differs on %s", key.ID)
			}
		}
	})
}

func TestAnAdminCannotFillTheRoll(t *testing.T) {
	founder := found()
	admin, roll := founder.appoint(founder.admit(t, founder.invite())), NewRoll(founder.network)
	for n := range 100 {
		roll.Merge(&wire.Roll{Revocations: []*wire.Signed{admin.Sign(&wire.Revocation{
			Network: []byte(founder.ID), Target: []byte{byte(n)}, Authority: admin.grant, Upheld: [][]byte{make([]byte, 64<<10)},
		})}})
	}
	roll.Merge(&wire.Roll{Revocations: []*wire.Signed{founder.revoke(admin.ID)}})
	if size := proto.Size(roll.Entries()); size > 3<<20 || roll.Check(Lineage{{Node: admin.ID}}) == nil {
		t.Errorf("the roll has %d bytes, and the admin stays: %v", size, roll.Check(Lineage{{Node: admin.ID}}) == nil)
	}
}
