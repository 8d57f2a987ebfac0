package store

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/peergrid/peergrid/internal/wire"
)

// PartSuffix, after a blob's Path, names the file that it grows in.
const PartSuffix = ".part"

const maxAllocation = 64 << 20

// Partial is a large blob that arrives chunk by chunk, in any order. What has arrived outlasts a failed fetch and, on a durable shelf,
// the process. A shelf must have only one for a blob at a time.
type Partial struct {
	shelf Shelf
	blob  *wire.Blob
	flush *flusher
	// left is how much an earlier one left in the file.
	left int64

	mu   sync.RWMutex
	file *os.File // nil once closed
}

// Partial starts or resumes a blob.
func (s Shelf) Partial(blob *wire.Blob) (*Partial, error) {
	p, name := &Partial{shelf: s, blob: blob}, s.Path(blob)+PartSuffix
	need := blob.Size
	if info, err := os.Stat(name); err == nil && info.Size() <= blob.Size {
		p.left, need = info.Size(), max(0, need-allocated(info))
	} else if err == nil {
		if err := os.Remove(name); err != nil {
			return nil, err
		}
	}
	err := s.Batch().makeRoom(need)
	if err == nil {
		p.file, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, err
	}
	p.flush = s.flusher(p.file)
	return p, nil
}

// Inherited reports whether an earlier fetch left the chunk here. The content itself is the only record of that.
func (p *Partial) Inherited(chunk *wire.Span) bool {
	if chunk.Offset+chunk.Length > p.left {
		return false
	}
	check := p.blob.CheckChunk(chunk.Offset)
	_, err := io.Copy(check, io.NewSectionReader(p, chunk.Offset, chunk.Length))
	return err == nil && check.Passed()
}

// WriteAt may be called by several at once, and until Finish or Close.
func (p *Partial) WriteAt(data []byte, offset int64) (int, error) {
	// A chunk at a time, so that a peer cannot fill the disk by only claiming a size.
	if size := p.blob.ChunkSize(); offset%size == 0 && len(data) > 0 {
		allocate(p.file, offset, min(size, p.blob.Size-offset, maxAllocation))
	}
	defer p.flush.wrote(len(data))
	return p.file.WriteAt(data, offset)
}

// ReadAt may be called at any time. After Finish it reads the blob on the shelf.
func (p *Partial) ReadAt(data []byte, offset int64) (int, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.file != nil {
		return p.file.ReadAt(data, offset)
	}
	f, err := os.Open(p.shelf.Path(p.blob))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(data, offset)
}

// Finish adds a blob whose chunks have all passed their checks.
func (b *Batch) Finish(p *Partial) error {
	if err := p.flush.wait(); err != nil {
		return errors.Join(err, p.Close(true))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.file
	p.file = nil
	return b.place(f, p.blob)
}

// Close leaves an unfinished blob for a later fetch, or deletes it.
func (p *Partial) Close(discard bool) error {
	err := p.flush.wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.file == nil {
		return nil
	}
	if err = errors.Join(err, p.file.Close()); discard || err != nil {
		err = errors.Join(err, os.Remove(p.file.Name()))
	}
	p.file = nil
	return err
}

// Sweep deletes the blobs that were left unfinished.
func (s Shelf) Sweep() (err error) {
	files, _ := os.ReadDir(s.dir) // There may be none.
	for _, f := range files {
		if strings.HasSuffix(f.Name(), PartSuffix) {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, f.Name())))
		}
	}
	return err
}
