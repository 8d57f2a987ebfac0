package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// A batch writes its records, and looks at the free space again, after this many bytes.
	batchBytes = 4 << 20
	diskBlock  = 4096
	// Large content is copied in blocks of copyBlock, and goes to the disk in the background after each flushEvery.
	copyBlock, flushEvery = 512 << 10, 32 << 20
)

// Batch adds blobs to a shelf. They are sure to be there only after Commit.
type Batch struct {
	shelf   Shelf
	ops     []Op
	pending int
	// room is how many more bytes of files are known to fit.
	room    int64
	renamed bool
}

// Batch starts a batch.
func (s Shelf) Batch() *Batch { return &Batch{shelf: s} }

// Add stores the next size bytes of r. If want is given, they must have that hash.
func (b *Batch) Add(r io.Reader, size int64, want []byte) (*wire.Blob, error) {
	hasher := wire.NewHasher(size)
	check := func(err error) error {
		if err == nil && want != nil && !bytes.Equal(want, hasher.Blob().Hash) {
			return ErrCorrupt
		}
		return err
	}
	if size > copyBlock {
		err := b.addFile(size, func(f *os.File) (*wire.Blob, error) {
			flush := b.shelf.flusher(f)
			err := copyBlocks(r, size, hasher, func(block []byte) error {
				_, err := f.Write(block)
				flush.wrote(len(block))
				return err
			})
			return hasher.Blob(), errors.Join(check(err), flush.wait())
		})
		return hasher.Blob(), err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(io.TeeReader(r, hasher), data)
	if err := check(err); err != nil {
		return nil, err
	}
	return hasher.Blob(), b.Put(hasher.Blob(), data)
}

// copyBlocks hashes each block while it writes that one and reads the next.
func copyBlocks(r io.Reader, size int64, hasher io.Writer, write func([]byte) error) error {
	const blocks = 4
	free, full := make(chan []byte, blocks), make(chan []byte, blocks)
	var hashing sync.WaitGroup
	hashing.Go(func() {
		for block := range full {
			_, _ = hasher.Write(block) // A hash takes anything.
			free <- block
		}
	})
	defer hashing.Wait()
	defer close(full)
	for made := 0; size > 0; made++ {
		var block []byte
		if made < blocks {
			block = make([]byte, min(size, copyBlock))
		} else {
			block = (<-free)[:min(size, copyBlock)]
		}
		if _, err := io.ReadFull(r, block); err != nil {
			return err
		}
		full <- block
		if err := write(block); err != nil {
			return err
		}
		size -= int64(len(block))
	}
	return nil
}

// Put stores content that is known to be the blob's.
func (b *Batch) Put(blob *wire.Blob, data []byte) error {
	if !b.shelf.inRecord(blob.Size) {
		return b.addFile(blob.Size, func(f *os.File) (*wire.Blob, error) {
			_, err := f.Write(data)
			return blob, err
		})
	}
	b.ops = append(b.ops, Op{b.shelf.prefix + string(blob.Hash), append([]byte{}, data...)})
	if b.pending += len(data); b.pending > batchBytes {
		return b.Commit()
	}
	return nil
}

// Link stores a blob that is on another of the node's shelves. A file is not copied.
func (b *Batch) Link(from Shelf, blob *wire.Blob) error {
	if !from.inRecord(blob.Size) && !b.shelf.inRecord(blob.Size) {
		return b.link(from.Path(blob), blob)
	}
	r, err := from.Open(blob)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = b.Add(r, blob.Size, blob.Hash)
	return err
}

func (b *Batch) link(name string, blob *wire.Blob) error {
	err := os.MkdirAll(b.shelf.dir, 0o700)
	if err == nil && b.shelf.durable() {
		err = syncFile(name, os.O_RDWR)
	}
	if err == nil {
		err = os.Link(name, b.shelf.Path(blob))
	}
	if b.renamed = true; errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func (b *Batch) makeRoom(size int64) error {
	if size >= b.room {
		if err := b.shelf.store.Room(size); err != nil {
			return err
		}
		if err := os.MkdirAll(b.shelf.dir, 0o700); err != nil {
			return err
		}
		// So little comes out of the reserve, at worst.
		b.room = batchBytes
	}
	b.room -= size + diskBlock
	return nil
}

func (b *Batch) addFile(size int64, fill func(*os.File) (*wire.Blob, error)) error {
	if err := b.makeRoom(size); err != nil {
		return err
	}
	f, err := os.CreateTemp(b.shelf.dir, "part-")
	if err != nil {
		return err
	}
	blob, err := fill(f)
	if err != nil {
		f.Close()
	} else {
		err = b.place(f, blob)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

// place closes a whole file, and gives it the blob's name.
func (b *Batch) place(f *os.File, blob *wire.Blob) (err error) {
	if b.shelf.durable() {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	b.renamed = true
	return os.Rename(f.Name(), b.shelf.Path(blob))
}

// Commit makes the blobs added so far last, and then writes ops.
func (b *Batch) Commit(ops ...Op) error {
	if len(b.ops) > 0 {
		if err := b.shelf.store.Room(int64(b.pending)); err != nil {
			return err
		}
	}
	// A directory cannot be synced on Windows.
	if b.renamed && b.shelf.durable() && runtime.GOOS != "windows" {
		if err := errors.Join(syncFile(b.shelf.dir, os.O_RDONLY), syncFile(filepath.Dir(b.shelf.dir), os.O_RDONLY)); err != nil {
			return err
		}
	}
	err := b.shelf.store.Write(append(b.ops, ops...)...)
	*b = Batch{shelf: b.shelf}
	return err
}

func syncFile(name string, flag int) error {
	f, err := os.OpenFile(name, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// flusher syncs a file of a durable shelf while it grows, so that the last sync has little left to do.
type flusher struct {
	file *os.File // nil on a scratch shelf

	mu      sync.Mutex
	dirty   int
	busy    bool
	err     error
	syncing sync.WaitGroup
}

func (s Shelf) flusher(f *os.File) *flusher {
	if !s.durable() {
		return new(flusher)
	}
	return &flusher{file: f}
}

func (f *flusher) wrote(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dirty += n; f.file == nil || f.busy || f.dirty < flushEvery {
		return
	}
	f.dirty, f.busy = 0, true
	f.syncing.Go(func() {
		err := f.file.Sync()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.busy, f.err = false, errors.Join(f.err, err)
	})
}

// wait returns what went wrong in the background, which the system may report only once.
func (f *flusher) wait() error {
	f.syncing.Wait()
	return f.err
}
