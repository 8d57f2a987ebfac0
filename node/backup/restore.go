package backup

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

// maxRecords lies well above an entry of records that ends with the largest record.
const maxHeader, maxRecords = 64 << 10, 256 << 20

// ErrBad is in the chain of an error about the archive itself.
var ErrBad = errors.New("not a whole peergrid backup")

// Archive is a backup that is being read.
type Archive struct {
	Header  *wire.BackupHeader
	zipped  io.Reader
	entries *tar.Reader
}

// faults marks what goes wrong in reading as the archive's fault.
type faults struct{ io.Reader }

func (f faults) Read(data []byte) (int, error) {
	n, err := f.Reader.Read(data)
	if err != nil && !errors.Is(err, io.EOF) {
		err = bad(err)
	}
	return n, err
}

func bad(err error) error { return fmt.Errorf("%w (%w)", ErrBad, err) }

// Open reads the header.
func Open(r io.Reader) (*Archive, error) {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, ErrBad
	}
	a := &Archive{new(wire.BackupHeader), zipped, tar.NewReader(zipped)}
	entry, err := a.entries.Next()
	if err != nil || entry.Name != headerEntry || a.message(a.Header, entry.Size, maxHeader) != nil {
		return nil, ErrBad
	}
	if err := store.Readable("the backup", uint64(a.Header.Format)); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Archive) message(m proto.Message, size, limit int64) error {
	if size > limit {
		return bad(fmt.Errorf("it holds an entry of %d bytes, and the limit is %d", size, limit))
	}
	data, err := io.ReadAll(a.entries)
	if err == nil {
		err = proto.Unmarshal(data, m)
	}
	if err != nil {
		return bad(err)
	}
	return nil
}

// Unpack writes the records to db and the files below dir, and returns once they are on disk and the checksum is known to be right.
func (a *Archive) Unpack(db *store.Store, dir string) error {
	for {
		entry, err := a.entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, faults{a.zipped})
			return err
		} else if err != nil {
			return bad(err)
		}
		name, isFile := strings.CutPrefix(entry.Name, filesEntry)
		switch {
		case entry.Name == recordsEntry:
			err = a.records(db, entry.Size)
		case !isFile || !filepath.IsLocal(name):
			err = bad(fmt.Errorf("it holds %q", entry.Name))
		default:
			if err = db.Room(entry.Size); err == nil {
				err = a.file(filepath.Join(dir, name))
			}
		}
		if err != nil {
			return err
		}
	}
}

func (a *Archive) records(db *store.Store, size int64) error {
	var records wire.BackupRecords
	if err := a.message(&records, size, maxRecords); err != nil {
		return err
	}
	if len(records.Keys) != len(records.Values) {
		return ErrBad
	}
	ops := make([]store.Op, len(records.Keys))
	for i, key := range records.Keys {
		ops[i] = store.Op{Key: string(key), Value: append([]byte{}, records.Values[i]...)} // Nil would delete it.
	}
	return db.Write(ops...)
}

func (a *Archive) file(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, faults{a.entries})
	return errors.Join(err, f.Sync(), f.Close())
}
