package admission

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
)

var expiry = time.Unix(2_000_000_000, 0)

type member struct {
	wire.Key
	network peer.ID
	cert    *wire.Certificate
	grant   *wire.Signed
}

func found() *member {
	key := wire.GenerateKey()
	return &member{Key: key, network: key.ID}
}

func (m *member) invite() *Token { return Rights{}.Invite(m.Key, m.network, m.grant, expiry, nil) }

func (m *member) admit(t *testing.T, token *Token) *member {
	t.Helper()
	key := wire.GenerateKey()
	a, err := Countersign(m.Key, m.network, key.ID, token.Claim(key.ID), expiry)
	if err != nil {
		t.Fatal(err)
	}
	return &member{Key: key, network: m.network, cert: Extend(a, m.cert)}
}

func (m *member) appoint(admin *member) *member {
	admin.grant = m.Sign(&wire.AdminGrant{Node: []byte(admin.ID)})
	return admin
}

func (m *member) revoke(target peer.ID, spared ...peer.ID) *wire.Signed {
	return m.Sign(&wire.Revocation{Network: []byte(m.network), Target: []byte(target), Spared: wire.RawIDs(spared), Authority: m.grant})
}

func TestWitnessChains(t *testing.T) {
	last := found()
	token := last.invite()
	for steps := 0; steps <= maxChain+1; steps++ {
		if steps < 3 || steps >= maxChain {
			lineage, err := Verify(last.network, last.ID, last.cert)
			if (err == nil) != (steps <= maxChain) || err == nil && len(lineage) != steps {
				t.Fatalf("after %d steps: %d in the lineage, %v", steps, len(lineage), err)
			}
		}
		last = last.admit(t, token)
	}
}

func TestForgeries(t *testing.T) {
	founder, stranger := found(), found()
	token := founder.invite()
	honest := founder.admit(t, token)
	stranger.network = founder.ID
	admitted := func(token *Token, witness *member, at time.Time) *wire.Certificate {
		a := token.Claim(stranger.ID)
		a.Witness = witness.Sign(&wire.Witness{Node: []byte(stranger.ID), Invite: []byte(token.ID), TimeUnix: at.Unix()})
		return Extend(a, witness.cert)
	}
	if _, err := Verify(founder.ID, stranger.ID, admitted(token, honest, expiry)); err != nil {
		t.Fatal(err)
	}
	admin := founder.appoint(founder.admit(t, token))
	borrowed, otherKey := token.Claim(stranger.ID), admitted(stranger.invite(), founder, expiry)
	borrowed.Witness, otherKey.Chain[0].Invite = honest.cert.Chain[0].Witness, token.invite
	for name, cert := range map[string]*wire.Certificate{
		"none":                        nil,
		"an empty step":               {Chain: []*wire.Admission{{}}},
		"another node's":              honest.cert,
		"no witness":                  Extend(token.Claim(stranger.ID), nil),
		"another node's witness":      Extend(borrowed, nil),
		"its own witness":             admitted(token, stranger, expiry),
		"witnessed too late":          admitted(token, honest, expiry.Add(time.Second)),
		"an invite without its key":   otherKey,
		"a plain member's invite":     admitted(honest.invite(), founder, expiry),
		"an invite to another place":  admitted(found().invite(), founder, expiry),
		"another admin's grant":       admitted(Rights{}.Invite(honest.Key, founder.ID, admin.grant, expiry, nil), founder, expiry),
		"a grant by an admin, not it": admitted(admin.appoint(founder.admit(t, token)).invite(), founder, expiry),
	} {
		if _, err := Verify(founder.ID, stranger.ID, cert); err == nil {
			t.Errorf("%s: admitted", name)
		}
	}
	if _, err := Countersign(founder.Key, founder.ID, stranger.ID, token.Claim(stranger.ID), expiry.Add(time.Second)); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("an expired invite gave %v", err)
	}
}

func TestNoBitOfACertificateCanChange(t *testing.T) {
	founder := found()
	admin := founder.appoint(founder.admit(t, founder.invite()))
	node := admin.admit(t, admin.invite())
	seeded.Check(t, func(t *rapid.T) {
		cert := proto.CloneOf(node.cert)
		a := cert.Chain[rapid.IntRange(0, 1).Draw(t, "step")]
		signed := []*wire.Signed{a.Invite, a.Claim, a.Witness}[rapid.IntRange(0, 2).Draw(t, "part")]
		field := [][]byte{signed.Payload, signed.Signer, signed.Signature}[rapid.IntRange(0, 2).Draw(t, "field")]
		field[rapid.IntRange(0, len(field)-1).Draw(t, "byte")] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if _, err := Verify(founder.ID, node.ID, cert); err == nil {
			t.Fatal("admitted")
		}
	})
}

func TestTokens(t *testing.T) {
	founder := found()
	token := Rights{}.Invite(founder.Key, founder.ID, nil, expiry, []*wire.Contact{{Id: []byte(founder.ID)}})
	text := token.String()
	seeded.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(0, len(text)-1).Draw(t, "at")
		got, err := ParseToken(text[:at] + "\r\n " + text[at:] + "\n")
		if err != nil || got.String() != text || got.ID != token.ID || got.Network != founder.ID || !got.Expires.Equal(expiry) {
			t.Fatalf("a wrapped token gave %v, %v", got, err)
		}
		for _, damaged := range []string{text[:at], text[:at] + text[at+1:]} {
			if _, err := ParseToken(damaged); err == nil {
				t.Fatalf("accepted %s", damaged)
			}
		}
	})
}

func TestRevocation(t *testing.T) {
	founder := found()
	token, spare := founder.invite(), founder.invite()
	admin := founder.appoint(founder.admit(t, token))
	witness := founder.admit(t, spare)
	child, sibling := witness.admit(t, token), witness.admit(t, token)
	members := map[string]*member{
		"founder": founder, "admin": admin, "witness": witness, "child": child, "sibling": sibling,
		"grandchild": child.admit(t, token), "invited": founder.admit(t, admin.invite()),
	}
	for name, c := range map[string]struct {
		revocation *wire.Signed
		out        string
	}{
		"a leaf":                 {admin.revoke(sibling.ID), "sibling"},
		"a witness":              {founder.revoke(witness.ID), "child grandchild sibling witness"},
		"a witness, sparing one": {founder.revoke(witness.ID, child.ID), "sibling witness"},
		"sparing the target":     {founder.revoke(sibling.ID, sibling.ID), "sibling"},
		"an invite":              {founder.revoke(spare.ID, child.ID, sibling.ID), "witness"},
		"an admin":               {founder.revoke(admin.ID), "admin invited"},
		"the founder":            {admin.revoke(founder.ID), ""},
		"by a plain member":      {witness.revoke(child.ID), ""},
		"in another network":     {founder.Sign(&wire.Revocation{Network: []byte(admin.ID), Target: []byte(child.ID)}), ""},
	} {
		roll := NewRoll(founder.ID)
		roll.Merge(&wire.Roll{Admins: []*wire.Signed{admin.grant}, Revocations: []*wire.Signed{c.revocation}})
		var out []string
		for who, m := range members {
			lineage, err := Verify(founder.ID, m.ID, m.cert)
			if err != nil {
				t.Fatal(err)
			}
			if revoked, ok := errors.AsType[*RevokedError](roll.Check(lineage)); ok && proto.Equal(revoked.Proof, c.revocation) {
				out = append(out, who)
			}
			if _, may := roll.Authority(m.ID); may != (m == founder || m == admin && name != "an admin") {
				t.Errorf("%s: %s may invite: %v", name, who, may)
			}
		}
		if slices.Sort(out); strings.Join(out, " ") != c.out {
			t.Errorf("%s: %v are out, want %s", name, out, c.out)
		}
	}
}

func TestRollsMergeInAnyOrder(t *testing.T) {
	founder, stranger := found(), found()
	admin := founder.appoint(founder.admit(t, founder.invite()))
	forged := founder.revoke("x")
	forged.Payload = founder.revoke("y").Payload
	parts := []*wire.Roll{
		{Admins: []*wire.Signed{admin.grant}},
		{Revocations: []*wire.Signed{founder.revoke("x"), admin.revoke("z")}},
		{Revocations: []*wire.Signed{founder.revoke(admin.ID), founder.revoke("x")}},
		{Revocations: []*wire.Signed{forged, stranger.revoke("x"), nil}, Admins: []*wire.Signed{stranger.appoint(found()).grant}},
	}
	merged := func(parts []*wire.Roll) *Roll {
		roll := NewRoll(founder.ID)
		for _, part := range parts {
			roll.Merge(part)
		}
		return roll
	}
	want := merged(parts)
	if entries := want.Entries(); len(entries.Admins) != 1 || len(entries.Revocations) != 3 || bytes.Equal(want.Digest(), merged(parts[1:]).Digest()) {
		t.Fatalf("merged to %v, or the digest ignores an entry", entries)
	}
	seeded.Check(t, func(t *rapid.T) {
		got := merged(rapid.Permutation(parts).Draw(t, "order"))
		if !bytes.Equal(got.Digest(), want.Digest()) || got.Merge(want.Entries()) != nil {
			t.Fatalf("merged to %v", got.Entries())
		}
	})
}

func TestARevokedAdminRevokesNoMore(t *testing.T) {
	founder := found()
	admin := founder.appoint(founder.admit(t, founder.invite()))
	early, late := wire.GenerateKey().ID, wire.GenerateKey().ID
	roll := NewRoll(founder.ID)
	roll.Merge(&wire.Roll{Admins: []*wire.Signed{admin.grant}, Revocations: []*wire.Signed{admin.revoke(early)}})
	dismissal := founder.Sign(&wire.Revocation{Network: []byte(founder.ID), Target: []byte(admin.ID), Upheld: roll.SignedBy(admin.ID)})
	roll.Merge(&wire.Roll{Revocations: []*wire.Signed{admin.revoke(late), dismissal}})
	if roll.Check(Lineage{{Node: early}}) == nil {
		t.Error("its earlier revocation was undone")
	}
	if err := roll.Check(Lineage{{Node: late}}); err != nil {
		t.Errorf("its later revocation counts: %v", err)
	}
}

func TestAGuestLetsNobodyIn(t *testing.T) {
	founder := found()
	public := Rights{Guest: true}.Invite(founder.Key, founder.ID, nil, expiry, nil)
	guest := founder.admit(t, public)
	if lineage, err := Verify(founder.ID, guest.ID, guest.cert); err != nil || lineage.Rights() != (Rights{Guest: true}) {
		t.Errorf("a guest has %+v: %v", lineage.Rights(), err)
	}
	for _, token := range []*Token{public, founder.invite()} {
		friend := guest.admit(t, token)
		if _, err := Verify(founder.ID, friend.ID, friend.cert); err == nil {
			t.Error("a guest's witness counted")
		}
	}
}
