package store

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/peergrid/peergrid/internal/wire"
)

// The file is stamped only if it is empty or holds a format that is not newer. Any other is left as it was.
func FuzzFormat(f *testing.F) {
	for _, text := range []string{"", "1\n", "1\r\n", "2\n", "1.1", "-1", "18446744073709551617"} {
		f.Add([]byte(text))
	}
	dir := f.TempDir()
	name := filepath.Join(dir, formatFile)
	f.Fuzz(func(t *testing.T, text []byte) {
		must(t, os.WriteFile(name, text, 0o600))
		refused := stampFormat(dir)
		after, err := os.ReadFile(name)
		must(t, err)
		number := func(text []byte) int {
			n, err := strconv.Atoi(string(bytes.TrimSpace(text)))
			if err != nil && len(text) > 0 {
				return Format + 1
			}
			return n
		}
		if refused != nil && !bytes.Equal(after, text) || refused == nil && (number(text) > Format || number(after) != Format) {
			t.Errorf("it became %q: %v", after, refused)
		}
	})
}

// Whatever marks a blob is described with and whatever a crash left in its file, if every chunk is inherited then the content is right.
func FuzzPartial(f *testing.F) {
	content := bytes.Repeat([]byte("0123456789abcde"), 2*wire.MinChunk/15+9)
	hasher := wire.NewHasher(int64(len(content)))
	_, _ = hasher.Write(content)
	truth := hasher.Blob()
	f.Add(truth.Marks, truth.Size, uint32(0), []byte(nil))
	f.Add(truth.Marks, truth.Size, uint32(wire.MinChunk-1), []byte("torn"))
	f.Add([]byte(nil), truth.Size, uint32(0), []byte(nil))
	f.Add(truth.Marks[:sha256.Size], int64(2*wire.MinChunk), uint32(0), []byte(nil))
	s, err := Open(f.TempDir())
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { s.Close() })
	shelf := s.Scratch(f.TempDir())
	f.Fuzz(func(t *testing.T, marks []byte, size int64, at uint32, damage []byte) {
		blob, left := &wire.Blob{Hash: truth.Hash, Size: size, Marks: marks}, bytes.Clone(content)
		copy(left[int(at)%len(left):], damage)
		must(t, os.WriteFile(shelf.Path(blob)+PartSuffix, left, 0o600))
		p, err := shelf.Partial(blob)
		if err != nil {
			return
		}
		whole := size > 0 && !slices.ContainsFunc(blob.Chunks(), func(chunk *wire.Span) bool { return !p.Inherited(chunk) })
		must(t, p.Close(true))
		if right := size == truth.Size && bytes.Equal(left, content); whole && !right || right && !whole && bytes.Equal(marks, truth.Marks) {
			t.Errorf("taken for whole: %t", whole)
		}
	})
}
