package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

// pack makes an archive of entries, each a name and its content. With tail, those bytes come last in the tar file.
func pack(tail []byte, entries ...string) []byte {
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.HuffmanOnly)
	archive := tar.NewWriter(zipped)
	for i := 0; i < len(entries); i += 2 {
		// A name that tar cannot hold only leaves its entry out.
		if archive.WriteHeader(&tar.Header{Name: entries[i], Size: int64(len(entries[i+1]))}) == nil {
			_, _ = archive.Write([]byte(entries[i+1]))
		}
	}
	_ = archive.Flush()
	_, _ = zipped.Write(tail)
	_ = zipped.Close()
	return packed.Bytes()
}

func header(format uint32) string { return string(wire.Marshal(&wire.BackupHeader{Format: format})) }

// An archive is refused or unpacked faithfully, and writes nowhere but in its directory.
func FuzzArchive(f *testing.F) {
	records := string(wire.Marshal(&wire.BackupRecords{Keys: [][]byte{[]byte("k")}, Values: [][]byte{[]byte("v")}}))
	f.Add("files/config.yaml", "cpus: 1\n", recordsEntry, records, make([]byte, 1024))
	f.Add("files/jobs/a/b", "x", "files/../out", "y", []byte(nil))
	f.Add("files/a", "x", "files/a", "y", []byte("rubbish"))
	f.Add("files/a", "x", "files/a/b", "y", []byte(nil))
	f.Add(recordsEntry, "\n\x00\x12\x00", "files/.", "", []byte(nil))
	db, err := store.Open(f.TempDir())
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { db.Close() })
	f.Fuzz(func(t *testing.T, name1, content1, name2, content2 string, tail []byte) {
		outer := t.TempDir()
		dir := filepath.Join(outer, "node")
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		err := unpack(pack(tail, headerEntry, header(store.Format), name1, content1, name2, content2), dir, db)
		if entries, _ := os.ReadDir(outer); len(entries) != 1 {
			t.Errorf("it made %v", entries)
		}
		if name, isFile := strings.CutPrefix(name1, filesEntry); isFile && err == nil {
			if data, err := os.ReadFile(filepath.Join(dir, name)); err == nil && string(data) != content1 {
				t.Errorf("%s holds %q", name, data)
			}
		}
		if stored := new(wire.BackupRecords); name2 == recordsEntry && err == nil && proto.Unmarshal([]byte(content2), stored) == nil && len(stored.Keys) > 0 {
			last := len(stored.Keys) - 1
			if value, err := db.Get(string(stored.Keys[last])); err != nil || !bytes.Equal(value, stored.Values[last]) {
				t.Errorf("%q holds %q: %v", stored.Keys[last], value, err)
			}
		}
	})
}

func TestANewerBackupIsRefused(t *testing.T) {
	if _, err := Open(bytes.NewReader(pack(nil, headerEntry, header(store.Format+1)))); err == nil || !strings.Contains(err.Error(), "written by a newer peergrid") {
		t.Error(err)
	}
}

func TestAHugeEntryIsRefusedUnread(t *testing.T) {
	var claim bytes.Buffer
	if err := tar.NewWriter(&claim).WriteHeader(&tar.Header{Name: recordsEntry, Size: maxRecords + 1}); err != nil {
		t.Fatal(err)
	}
	dir, db := open(t)
	if err := unpack(pack(claim.Bytes(), headerEntry, header(store.Format)), dir, db); !errors.Is(err, ErrBad) || !strings.Contains(err.Error(), "the limit is") {
		t.Error(err)
	}
}
