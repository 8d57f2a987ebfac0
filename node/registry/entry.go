package registry

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
)

// The limits of one entry. That of its files only keeps sums of sizes from overflowing.
const (
	maxArchive     = 1 << 48
	maxDefinition  = 256 << 10
	maxDescription = 4 << 10
	maxLabel       = 200
)

// Entry is a publication with its signature checked.
type Entry struct {
	*wire.Publication
	Signed   *wire.Signed
	Provider peer.ID
	Digest   string
	// Holders are the nodes that said that they keep it, in a lookup.
	Holders []*wire.Contact
}

// A slot is what a provider signs one entry for.
type slot struct {
	kind, name, version string
	provider            peer.ID
}

func (e *Entry) slot() slot { return slot{e.Kind, e.Name, e.Version, e.Provider} }

// A topic is what is announced and looked up: the entries of a kind with one name, or with any.
type topic struct{ kind, name string }

func (e *Entry) topic() topic { return topic{e.Kind, e.Name} }

// weight is the bytes that it takes to keep the entry.
func (e *Entry) weight() int64 { return e.Archive.GetSize() + int64(len(e.Signed.Payload)) }

func (e *Entry) withdrawn() bool { return e.Archive == nil }

// providedBy takes a node's id or its name, or "" for any. A node may call itself by another's id, so an id matches no name.
func (e *Entry) providedBy(provider string) bool {
	if id, err := peer.Decode(provider); err == nil {
		return id == e.Provider
	}
	return provider == "" || provider == e.ProviderName
}

func (e *Entry) String() string { return e.Kind + " " + e.Name + "@" + e.Version }

// Check reports what is wrong with a publication, its archive aside.
func Check(p *wire.Publication) error {
	switch {
	case p.Kind != flow.ServiceKind && p.Kind != flow.DataKind:
		return fmt.Errorf("an entry is a service or data, not %.20q", p.Kind)
	case len(p.Definition) > maxDefinition || len(p.Description) > maxDescription || max(len(p.Type), len(p.ProviderName), len(p.File)) > maxLabel:
		return errors.New("a service's file may have at most 256KiB, a description 4KiB, and a type 200 bytes")
	case p.File != "" && (!fs.ValidPath(p.File) || p.File == "." || strings.ContainsAny(p.File, `/\`)):
		return fmt.Errorf("%q is not the name of a file", p.File)
	}
	return cmp.Or(flow.CheckName(p.Name), flow.CheckVersion(p.Version))
}

func open(signed *wire.Signed) (e *Entry, err error) {
	e = &Entry{Publication: new(wire.Publication), Signed: signed}
	if len(signed.GetPayload()) > 2*maxDefinition {
		return nil, errors.New("the entry is too large")
	}
	if e.Provider, err = signed.Open(e.Publication); err != nil {
		return nil, err
	}
	if a := e.Archive; a != nil && (len(a.Hash) != sha256.Size || a.Size <= 0 || a.Size > maxArchive || len(a.Data) > 0) {
		return nil, errors.New("the entry does not name its files properly")
	}
	sum := sha256.Sum256(slices.Concat(signed.Signer, signed.Payload))
	e.Digest = hex.EncodeToString(sum[:])
	return e, Check(e.Publication)
}

// A tally merges the answers to a lookup.
type tally map[string]*Entry

func (t tally) add(e *Entry, holder *wire.Contact) {
	if t[e.Digest] == nil {
		t[e.Digest] = &Entry{Publication: e.Publication, Signed: e.Signed, Provider: e.Provider, Digest: e.Digest}
	}
	if e := t[e.Digest]; !e.heldBy(holder.Peer()) {
		e.Holders = append(e.Holders, holder)
	}
}

func (e *Entry) heldBy(node peer.ID) bool {
	return slices.ContainsFunc(e.Holders, func(c *wire.Contact) bool { return c.Peer() == node })
}

// standing gives the entries that match and are not withdrawn, by name and then newest version first.
func (t tally) standing(ref flow.Ref, digest string) (list []*Entry) {
	gone := map[slot]bool{}
	for _, e := range t {
		gone[e.slot()] = gone[e.slot()] || e.withdrawn()
	}
	for _, e := range t {
		if !gone[e.slot()] && ref.Allows(e.Version) && (digest == "" || digest == e.Digest) && e.providedBy(ref.Provider) {
			list = append(list, e)
		}
	}
	slices.SortFunc(list, func(a, b *Entry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), flow.CompareVersions(b.Version, a.Version), cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Digest, b.Digest))
	})
	return list
}

// NotFoundError says that a reference names no entry, or those of several providers.
type NotFoundError struct{ error }

// choose picks the newest of a list from standing. Anyone can publish under any name, so it never chooses between providers.
func choose(list []*Entry, kind string, ref flow.Ref, all []*Entry) (*Entry, error) {
	if len(all) == 0 {
		return nil, &NotFoundError{fmt.Errorf("no %s is published as %s; 'peergrid %[1]s list' shows what is", kind, ref.Name)}
	}
	if len(list) == 0 {
		var there []string
		for _, e := range all[:min(len(all), 10)] {
			there = append(there, e.ProviderName+"/"+e.Name+"@"+e.Version)
		}
		return nil, &NotFoundError{fmt.Errorf("the %s %s is not published as asked for, only as %s", kind, ref.Name, strings.Join(there, ", "))}
	}
	at := slices.IndexFunc(list, func(e *Entry) bool { return e.Provider != list[0].Provider })
	if at < 0 {
		return list[0], nil
	}
	a, b := list[0].ProviderName, list[at].ProviderName
	if a == b {
		a, b = list[0].Provider.String(), list[at].Provider.String()
	}
	return nil, &NotFoundError{fmt.Errorf("several nodes publish the %s %s; name one, as in %s/%[2]s or %[4]s/%[2]s", kind, ref.Name, a, b)}
}

// shelfOf names the shelf of a slot's archive.
func shelfOf(at slot) string {
	sum := sha256.Sum256([]byte(at.kind + " " + at.name + " " + at.version + " " + string(at.provider)))
	return hex.EncodeToString(sum[:])
}

func hashOf(r io.Reader, size int64) ([]byte, error) {
	h := sha256.New()
	_, err := io.CopyN(h, r, size)
	return h.Sum(nil), err
}
