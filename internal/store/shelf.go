package store

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/peergrid/peergrid/internal/wire"
)

// A blob up to this size is a record on a durable shelf, so that one sync serves many. Only its size says where a blob
// lies, so this is part of the Format.
const smallBlob = 32 << 10

// ErrCorrupt means that content does not have the hash that it was promised to have.
var ErrCorrupt = errors.New("content does not match its hash")

// Shelf holds blobs by their SHA-256, and is removed as a whole.
type Shelf struct {
	store *Store
	dir   string
	// prefix is empty on a scratch shelf.
	prefix string
}

// Shelf is a durable shelf with large blobs in dir and small ones under the key prefix.
func (s *Store) Shelf(dir, prefix string) Shelf { return Shelf{s, dir, prefix} }

// Scratch is a shelf of plain files that are never synced, for what can be made or fetched again.
func (s *Store) Scratch(dir string) Shelf { return Shelf{s, dir, ""} }

func (s Shelf) durable() bool { return s.prefix != "" }

func (s Shelf) inRecord(size int64) bool { return s.durable() && size <= smallBlob }

// Path is where a blob that is a file lies.
func (s Shelf) Path(b *wire.Blob) string { return filepath.Join(s.dir, hex.EncodeToString(b.Hash)) }

// Open reads a blob.
func (s Shelf) Open(b *wire.Blob) (io.ReadCloser, error) {
	if b.Carried() {
		return io.NopCloser(bytes.NewReader(b.GetData())), nil
	}
	if s.inRecord(b.Size) {
		data, err := s.store.Get(s.prefix + string(b.Hash))
		return io.NopCloser(bytes.NewReader(data)), err
	}
	return os.Open(s.Path(b))
}

// Read returns a blob's content.
func (s Shelf) Read(b *wire.Blob) ([]byte, error) {
	r, err := s.Open(b)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, b.Size)
	_, err = io.ReadFull(r, data)
	return data, err
}

// OpenAt reads a blob from an offset.
func (s Shelf) OpenAt(b *wire.Blob, offset int64) (io.ReadCloser, error) {
	r, err := s.Open(b)
	if err != nil || offset == 0 {
		return r, err
	}
	if f, ok := r.(*os.File); ok {
		_, err = f.Seek(offset, io.SeekStart)
	} else {
		_, err = io.CopyN(io.Discard, r, offset)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Has reports whether a blob is on the shelf.
func (s Shelf) Has(b *wire.Blob) bool {
	if s.inRecord(b.Size) {
		_, err := s.store.Get(s.prefix + string(b.Hash))
		return err == nil
	}
	info, err := os.Stat(s.Path(b))
	return err == nil && info.Size() == b.Size
}

// Missing lists, once each, the blobs that neither carry their content nor are on the shelf.
func (s Shelf) Missing(blobs []*wire.Blob) []*wire.Blob {
	var missing []*wire.Blob
	seen := map[string]bool{}
	for _, b := range blobs {
		if b.Carried() || seen[string(b.Hash)] {
			continue
		}
		if seen[string(b.Hash)] = true; !s.Has(b) {
			missing = append(missing, b)
		}
	}
	return missing
}

// Adopt puts a file on a scratch shelf without copying it. Nothing may write to the file any more.
func (s Shelf) Adopt(name string) (*wire.Blob, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	hasher := wire.NewHasher(info.Size())
	if _, err = io.CopyN(hasher, f, info.Size()); err != nil {
		return nil, err
	}
	blob := hasher.Blob()
	return blob, s.Batch().link(name, blob)
}

// Remove deletes the shelf with all that is on it.
func (s Shelf) Remove() error {
	err := os.RemoveAll(s.dir)
	if s.durable() {
		err = errors.Join(err, s.store.DeleteAll(s.prefix))
	}
	return err
}
