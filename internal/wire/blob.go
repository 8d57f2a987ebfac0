package wire

import (
	"bytes"
	"crypto/sha256"
	"encoding"
	"encoding/binary"
	"hash"
	"path"
	"slices"

	"github.com/bmatcuk/doublestar/v4"
	"google.golang.org/protobuf/proto"
)

// A blob is cut into at most maxChunks chunks, each a multiple of MinChunk.
const (
	MinChunk  = 1 << 20
	maxChunks = 256
)

// Held reports whether the blob is with a worker and not with its owner.
func (b *Blob) Held() bool { return len(b.GetHolder()) > 0 }

func chunkSize(size int64) int64 { return ((size-1)/(maxChunks*MinChunk) + 1) * MinChunk }

// ChunkSize is the size of each of the blob's chunks but the last.
func (b *Blob) ChunkSize() int64 {
	if size := chunkSize(b.Size); int64(len(b.Marks)) == (b.Size-1)/size*sha256.Size {
		return size
	}
	return b.Size
}

// Chunks lists the spans that can be checked alone.
func (b *Blob) Chunks() (chunks []*Span) {
	for offset, size := int64(0), b.ChunkSize(); offset < b.Size; offset += min(size, b.Size-offset) {
		chunks = append(chunks, &Span{Hash: b.Hash, Size: b.Size, Offset: offset, Length: min(size, b.Size-offset)})
	}
	return chunks
}

// The standard library encodes a SHA-256 under way as this prefix, the state, the unfinished block and the count of bytes.
const statePrefix = "sha\x03"

func stateOf(h hash.Hash) []byte {
	state, err := h.(encoding.BinaryMarshaler).MarshalBinary()
	if err != nil {
		panic(err)
	}
	return state[len(statePrefix):][:sha256.Size]
}

// Hasher works out a blob's hash and marks in one pass over its content.
type Hasher struct {
	hash    hash.Hash
	blob    *Blob
	written int64
}

// NewHasher is for content of the given size.
func NewHasher(size int64) *Hasher { return &Hasher{hash: sha256.New(), blob: &Blob{Size: size}} }

func (h *Hasher) Write(p []byte) (int, error) {
	size := chunkSize(h.blob.Size)
	for rest := p; len(rest) > 0; {
		n := min(int64(len(rest)), size-h.written%size)
		h.hash.Write(rest[:n])
		if rest, h.written = rest[n:], h.written+n; h.written%size == 0 && h.written < h.blob.Size {
			h.blob.Marks = append(h.blob.Marks, stateOf(h.hash)...)
		}
	}
	return len(p), nil
}

// Blob describes what has been written.
func (h *Hasher) Blob() *Blob {
	h.blob.Hash = h.hash.Sum(nil)
	return h.blob
}

// ChunkCheck checks the chunk that is written to it. It starts from the mark before the chunk and must arrive at the next, or at the
// blob's hash. So if every chunk passes, the whole has that hash, whoever made the marks.
type ChunkCheck struct {
	hash.Hash
	want []byte
	last bool
}

// CheckChunk is for the chunk at an offset that Chunks lists.
func (b *Blob) CheckChunk(offset int64) *ChunkCheck {
	size := b.ChunkSize()
	c, at := &ChunkCheck{sha256.New(), b.Hash, b.Size-offset <= size}, offset/size*sha256.Size
	if !c.last {
		c.want = b.Marks[at:][:sha256.Size]
	}
	if at > 0 {
		state := slices.Concat([]byte(statePrefix), b.Marks[at-sha256.Size:at], make([]byte, sha256.BlockSize))
		if err := c.Hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(binary.BigEndian.AppendUint64(state, uint64(offset))); err != nil {
			panic(err)
		}
	}
	return c
}

// Passed reports whether the chunk was right. All of it must have been written.
func (c *ChunkCheck) Passed() bool {
	if c.last {
		return bytes.Equal(c.Sum(nil), c.want)
	}
	return bytes.Equal(stateOf(c.Hash), c.want)
}

// IndexBlobs maps hashes to blobs.
func IndexBlobs(blobs []*Blob) map[string]*Blob {
	index := make(map[string]*Blob, len(blobs))
	for _, b := range blobs {
		index[string(b.Hash)] = b
	}
	return index
}

// Among lists the indexed blobs that the source is for. Whether its grant is good is for the holder to say.
func (s *Source) Among(index map[string]*Blob) (blobs []*Blob) {
	var grant Grant
	if proto.Unmarshal(s.GetGrant().GetPayload(), &grant) != nil {
		return nil
	}
	for _, hash := range grant.Hashes {
		if b := index[string(hash)]; b != nil {
			blobs = append(blobs, b)
		}
	}
	return blobs
}

// Keeps reports whether a file stays on the worker, if a task with those output patterns succeeds and there is room.
func (h *Handling) Keeps(patterns []string, f *File) bool {
	if !h.GetKeepOutputs() || f.Blob == nil || f.Blob.Carried() {
		return false
	}
	for i, pattern := range patterns {
		for name := string(f.Path); slices.Contains(h.Except, int32(i)) && name != "." && name != "/"; name = path.Dir(name) {
			if doublestar.MatchUnvalidated(pattern, name) {
				return false
			}
		}
	}
	return true
}

// With is a copy of a regular file that has another blob.
func (f *File) With(b *Blob) *File {
	return &File{Path: f.Path, Mode: f.Mode, ModifiedUnixNano: f.ModifiedUnixNano, Blob: b}
}
