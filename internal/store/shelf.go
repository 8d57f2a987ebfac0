package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/peergrid/peergrid/internal/wire"
)

// A blob up to this size is a record on a durable shelf, so that one sync serves many.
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

func (s Shelf) inRecord(size int64) bool { return s.prefix != "" && size <= smallBlob }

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

// Missing lists, once each, the blobs that neither carry their content nor are on the shelf.
func (s Shelf) Missing(blobs []*wire.Blob) []*wire.Blob {
	var missing []*wire.Blob
	seen := map[string]bool{}
	for _, b := range blobs {
		if b.Carried() || seen[string(b.Hash)] {
			continue
		}
		seen[string(b.Hash)] = true
		if r, err := s.Open(b); err == nil {
			r.Close()
		} else {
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
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	blob := &wire.Blob{Hash: hash.Sum(nil), Size: size}
	if err = errors.Join(err, os.MkdirAll(s.dir, 0o700)); err == nil {
		err = os.Link(name, s.Path(blob))
	}
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return blob, err
}

// Remove deletes the shelf with all that is on it.
func (s Shelf) Remove() error {
	err := os.RemoveAll(s.dir)
	if s.prefix != "" {
		err = errors.Join(err, s.store.DeleteAll(s.prefix))
	}
	return err
}

// Batch adds blobs to a shelf. They are sure to be there only after Commit.
type Batch struct {
	shelf   Shelf
	ops     []Op
	pending int
	renamed bool
}

// Batch starts a batch.
func (s Shelf) Batch() *Batch { return &Batch{shelf: s} }

// Add stores the next size bytes of r. If want is given, they must have that hash.
func (b *Batch) Add(r io.Reader, size int64, want []byte) (*wire.Blob, error) {
	hash := sha256.New()
	blob := &wire.Blob{Size: size}
	copyTo := func(w io.Writer) error {
		if _, err := io.CopyN(io.MultiWriter(w, hash), r, size); err != nil {
			return err
		}
		if blob.Hash = hash.Sum(nil); want != nil && !bytes.Equal(want, blob.Hash) {
			return ErrCorrupt
		}
		return nil
	}
	if !b.shelf.inRecord(size) {
		return blob, b.addFile(blob, copyTo)
	}
	data := bytes.NewBuffer(make([]byte, 0, size))
	if err := copyTo(data); err != nil {
		return nil, err
	}
	b.ops = append(b.ops, Op{b.shelf.prefix + string(blob.Hash), data.Bytes()})
	if b.pending += data.Len(); b.pending > 4<<20 {
		return blob, b.Commit()
	}
	return blob, nil
}

func (b *Batch) addFile(blob *wire.Blob, copyTo func(io.Writer) error) error {
	if err := b.shelf.store.Room(blob.Size); err != nil {
		return err
	}
	if err := os.MkdirAll(b.shelf.dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(b.shelf.dir, "part-")
	if err != nil {
		return err
	}
	if err = copyTo(f); err == nil && b.shelf.prefix != "" {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), b.shelf.Path(blob))
	}
	if err != nil {
		os.Remove(f.Name())
		return err
	}
	b.renamed = true
	return nil
}

// Commit makes the blobs added so far last, and then writes ops.
func (b *Batch) Commit(ops ...Op) error {
	if len(b.ops) > 0 {
		if err := b.shelf.store.Room(int64(b.pending)); err != nil {
			return err
		}
	}
	if b.renamed && b.shelf.prefix != "" {
		if err := errors.Join(syncDir(b.shelf.dir), syncDir(filepath.Dir(b.shelf.dir))); err != nil {
			return err
		}
	}
	err := b.shelf.store.Write(append(b.ops, ops...)...)
	*b = Batch{shelf: b.shelf}
	return err
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // A directory cannot be synced there.
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
