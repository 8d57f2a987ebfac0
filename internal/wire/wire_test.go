package wire

import (
	"crypto/sha256"
	"errors"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
)

func TestASignatureBindsAuthorTypeAndContent(t *testing.T) {
	key, other := GenerateKey(), GenerateKey()
	s := key.Sign(&Claim{Node: []byte("n")})
	var claim Claim
	if author, err := s.Open(&claim); err != nil || author != key.ID || string(claim.Node) != "n" {
		t.Fatal(author, err, &claim)
	}
	for name, forged := range map[string]*Signed{
		"nothing":       nil,
		"other author":  {Payload: s.Payload, Signer: []byte(other.ID), Signature: s.Signature},
		"other content": {Payload: Marshal(&Claim{Node: []byte("m")}), Signer: s.Signer, Signature: s.Signature},
		"other type":    key.Sign(&AdminGrant{Node: []byte("n")}),
	} {
		if _, err := forged.Open(&claim); !errors.Is(err, ErrSignature) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	card := &Card{Contact: &Contact{Id: []byte(key.ID)}}
	if _, err := OpenCard(key.Sign(card)); err != nil {
		t.Error(err)
	}
	if _, err := OpenCard(other.Sign(card)); err == nil {
		t.Error("a node signed another's card")
	}
}

func TestVersionsRiseAcrossRestarts(t *testing.T) {
	before, after := &Versions{Incarnation: 1}, &Versions{Incarnation: 2}
	list := []*Version{nil, before.Next(), before.Next(), after.Next()}
	for i, a := range list {
		for j, b := range list {
			if a.After(b) != (i > j) {
				t.Errorf("%v is after %v: %v", a, b, a.After(b))
			}
		}
	}
}

func TestPaths(t *testing.T) {
	for want, files := range map[bool][][2]string{
		true:  {{"a b/größe", ""}, {"-x", ""}, {"..a", ""}, {"\xff\n", ""}, {"d/link", "../a"}, {"link", "./d/"}, {"d/link", ".."}},
		false: {{"", ""}, {".", ""}, {"/a", ""}, {"a/", ""}, {"a/../b", ""}, {"a\x00", ""}, {strings.Repeat("a", MaxPath+1), ""}, {"link", "/etc"}, {"d/link", "../.."}},
	} {
		for _, f := range files {
			if err := (&File{Path: []byte(f[0]), Link: []byte(f[1])}).Check(); (err == nil) != want {
				t.Errorf("%.20q: got %v", f, err)
			}
		}
	}
	seeded.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`/?((a|\.|\.\.)/){0,3}(a|\.\.)`)
		f := &File{Path: []byte(name.Draw(t, "path")), Link: []byte(name.Draw(t, "link"))}
		at := path.Join("/task", string(f.Path))
		if f.Check() == nil && (!strings.HasPrefix(at, "/task/") || !strings.HasPrefix(path.Join(at, "..", string(f.Link))+"/", "/task/")) {
			t.Fatalf("accepted %v", f)
		}
	})
}

func TestResultsAreChecked(t *testing.T) {
	sum := sha256.Sum256([]byte("x"))
	carried, named := &Blob{Hash: sum[:], Size: 1, Data: []byte("x")}, &Blob{Hash: sum[:], Size: 1}
	good := &Result{Stdout: carried, Outputs: []*File{{Path: []byte("f"), Blob: named}, {Path: []byte("d")}}}
	if err := good.Check(); err != nil || len(good.Blobs()) != 2 || !carried.Carried() || named.Carried() {
		t.Fatal(err, good.Blobs())
	}
	for name, r := range map[string]*Result{
		"wrong content": {Stderr: &Blob{Hash: sum[:], Size: 1, Data: []byte("y")}},
		"short hash":    {Stdout: &Blob{Hash: sum[:4], Size: 9}},
		"negative size": {Outputs: []*File{{Path: []byte("f"), Blob: &Blob{Hash: sum[:], Size: -1}}}},
		"bad path":      {Outputs: []*File{{Path: []byte("../f")}}},
		"long reason":   {Reason: strings.Repeat("x", MaxReason+1)},
	} {
		if r.Check() == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestJobIDs(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		id := NewID(func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "letter") }, 8)
		if !ValidJobID(id) || ValidJobID(id+"\n") || ValidJobID("../"+id) {
			t.Fatalf("wrong about %q", id)
		}
	})
}
