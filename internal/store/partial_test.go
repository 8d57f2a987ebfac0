package store

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/peergrid/peergrid/internal/wire"
)

func TestAPartialKeepsItsGoodChunksUntilItIsSwept(t *testing.T) {
	s := open(t, t.TempDir())
	data := make([]byte, 3*wire.MinChunk+5)
	_, _ = io.ReadFull(rand.NewChaCha8([32]byte{}), data)
	blob, err := s.Scratch(t.TempDir()).Batch().Add(bytes.NewReader(data), int64(len(data)), nil)
	must(t, err)
	chunks := blob.Chunks()
	if sum := sha256.Sum256(data); !bytes.Equal(blob.Hash, sum[:]) || len(chunks) != 4 {
		t.Fatalf("%d chunks, with the hash %x", len(chunks), blob.Hash)
	}
	dir := t.TempDir()
	shelf := s.Shelf(dir, "blob/")
	resume := func(want ...bool) *Partial {
		t.Helper()
		p, err := shelf.Partial(blob)
		must(t, err)
		for i, c := range chunks {
			if p.Inherited(c) != want[i] {
				t.Errorf("chunk %d is inherited: %t", i, !want[i])
			}
		}
		return p
	}
	write := func(p *Partial, at, from int) {
		_, err := p.WriteAt(data[chunks[from].Offset:][:chunks[from].Length], chunks[at].Offset)
		must(t, err)
	}

	p := resume(false, false, false, false)
	write(p, 0, 0)
	must(t, errors.Join(p.Close(false), shelf.Sweep()))
	p = resume(false, false, false, false)
	write(p, 3, 3)
	write(p, 1, 1)
	write(p, 2, 1)
	must(t, p.Close(false))
	p = resume(false, true, false, true)
	write(p, 0, 0)
	write(p, 2, 2)
	batch := shelf.Batch()
	must(t, errors.Join(batch.Finish(p), batch.Commit(), shelf.Sweep()))
	got, err := shelf.Read(blob)
	if files, _ := os.ReadDir(dir); err != nil || !bytes.Equal(got, data) || len(files) != 1 {
		t.Errorf("the blob differs, or is not alone: %v, %v", err, files)
	}
}
