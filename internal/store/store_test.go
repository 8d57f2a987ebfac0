package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	s, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func scan(t rapid.TB, s *Store, prefix string) (records []string) {
	must(t, s.Scan(prefix, func(key string, value []byte) error {
		records = append(records, key+"="+string(value))
		return nil
	}))
	return records
}

func TestBehavesAsASortedMap(t *testing.T) {
	s := open(t, t.TempDir())
	seeded.Check(t, func(t *rapid.T) {
		must(t, s.DeleteAll("k"))
		model, keys := map[string][]byte{}, rapid.StringMatching("k[ab]{0,3}")
		var ops []Op
		for range rapid.IntRange(0, 20).Draw(t, "ops") {
			op := Op{keys.Draw(t, "key"), rapid.SampledFrom([][]byte{nil, {}, {'x'}, {'y'}}).Draw(t, "value")}
			ops, model[op.Key] = append(ops, op), op.Value
		}
		must(t, s.Write(ops...))
		gone := keys.Draw(t, "prefix") + "a"
		must(t, s.DeleteAll(gone))
		var want []string
		for _, key := range slices.Sorted(maps.Keys(model)) {
			there := model[key] != nil && !strings.HasPrefix(key, gone)
			if there {
				want = append(want, key+"="+string(model[key]))
			}
			if _, err := s.Get(key); errors.Is(err, ErrNotFound) == there {
				t.Fatalf("%s gave %v", key, err)
			}
		}
		if got := scan(t, s, "k"); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAWriteMayExceedATransaction(t *testing.T) {
	s := open(t, t.TempDir())
	ops := make([]Op, 3*s.db.MaxBatchCount())
	for i := range ops {
		ops[i] = Op{fmt.Sprint("k", i), []byte("v")}
	}
	must(t, s.Write(ops...))
	written := len(scan(t, s, "k"))
	must(t, s.DeleteAll("k"))
	if left := len(scan(t, s, "k")); written != len(ops) || left != 0 {
		t.Errorf("%d of %d were written, and %d not deleted", written, len(ops), left)
	}
}

func TestReopening(t *testing.T) {
	const future = 1 << 60
	dir := t.TempDir()
	s := open(t, dir)
	must(t, errors.Join(s.Write(Op{incarnationKey, binary.AppendUvarint(nil, future)}), s.Close()))
	if s = open(t, dir); s.Incarnation <= future {
		t.Errorf("the incarnation fell to %d with the clock", s.Incarnation)
	}
}

func diskUse(t *testing.T, dir string) (size int64) {
	tables, err := filepath.Glob(filepath.Join(dir, "*.sst"))
	must(t, err)
	for _, name := range tables {
		info, err := os.Stat(name)
		must(t, err)
		size += info.Size()
	}
	return size
}

func TestDeletingManyRecordsFreesTheirSpace(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	ops := make([]Op, 500)
	for i := range ops {
		ops[i] = Op{fmt.Sprint("b/", i), make([]byte, smallBlob)}
	}
	must(t, errors.Join(s.Write(append(ops, Op{"a", []byte("1")}, Op{"c", []byte("2")})...), s.Close()))
	before := diskUse(t, dir)

	// Others go on meanwhile.
	s = open(t, dir)
	deleted := make(chan error)
	go func() { deleted <- s.DeleteAll("b/") }()
	for waiting := true; waiting; {
		select {
		case err := <-deleted:
			must(t, err)
			waiting = false
		default:
			must(t, s.Write(Op{"c", []byte("3")}))
			if _, err := s.Get("a"); err != nil {
				t.Error(err)
			}
		}
	}
	must(t, s.Close())
	after := diskUse(t, dir)
	s = open(t, dir)
	if before < 15<<20 || after > 1<<20 || len(scan(t, s, "b/")) > 0 || len(scan(t, s, "a")) != 1 || len(scan(t, s, "c")) != 1 {
		t.Errorf("it took %d bytes, and takes %d for %d records", before, after, len(scan(t, s, "")))
	}
}

func TestShelves(t *testing.T) {
	for _, prefix := range []string{"", "blob/"} {
		dir, files := t.TempDir(), filepath.Join(t.TempDir(), "shelf")
		s := open(t, dir)
		batch := s.Shelf(files, prefix).Batch()
		var blobs, refused []*wire.Blob
		for _, size := range []int64{0, 1, smallBlob, smallBlob + 1, 1 << 20} {
			data := bytes.Repeat([]byte{'x'}, int(size))
			blob, err := batch.Add(bytes.NewReader(data), size, nil)
			must(t, err)
			blobs = append(blobs, blob)
			if size == 0 {
				continue
			}
			promised := sha256.Sum256(fmt.Append(nil, size))
			refused = append(refused, &wire.Blob{Hash: promised[:], Size: size})
			if _, err := batch.Add(bytes.NewReader(data), size, promised[:]); !errors.Is(err, ErrCorrupt) {
				t.Errorf("%d wrong bytes gave %v", size, err)
			}
			if _, err := batch.Add(bytes.NewReader(data[1:]), size, nil); err == nil {
				t.Errorf("a blob of %d bytes was cut short unnoticed", size)
			}
		}
		if _, err := batch.Add(nil, 1<<60, nil); !errors.Is(err, ErrDiskFull) {
			t.Errorf("a blob larger than the disk gave %v", err)
		}
		must(t, errors.Join(batch.Commit(), s.Close()))

		shelf := open(t, dir).Shelf(files, prefix)
		for _, blob := range blobs {
			r, err := shelf.Open(blob)
			must(t, err)
			data, err := io.ReadAll(r)
			must(t, errors.Join(err, r.Close()))
			if sum := sha256.Sum256(data); !bytes.Equal(sum[:], blob.Hash) || int64(len(data)) != blob.Size {
				t.Errorf("the blob of %d bytes changed", blob.Size)
			}
		}
		parts, _ := filepath.Glob(filepath.Join(files, "part-*"))
		if missing := shelf.Missing(slices.Concat(blobs, refused, refused)); !slices.Equal(missing, refused) || len(parts) > 0 {
			t.Errorf("missing %v, and left %v", missing, parts)
		}
		must(t, shelf.Remove())
		if missing := shelf.Missing(blobs); !slices.Equal(missing, blobs[1:]) {
			t.Errorf("only %v were removed", missing)
		}
	}
}

func TestAnAdoptedFileOutlivesItsName(t *testing.T) {
	dir := t.TempDir()
	shelf, name := open(t, t.TempDir()).Scratch(filepath.Join(dir, "shelf")), filepath.Join(dir, "file")
	for range 2 {
		must(t, os.WriteFile(name, []byte("same"), 0o600))
		blob, err := shelf.Adopt(name)
		must(t, errors.Join(err, os.Remove(name)))
		if data, err := os.ReadFile(shelf.Path(blob)); err != nil || string(data) != "same" || blob.Size != 4 {
			t.Fatal(string(data), err, blob)
		}
	}
}
