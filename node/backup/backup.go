// Package backup packs a node's directory into one archive, and unpacks that. The archive is a gzipped tar file:
// a header, the store's records as they were at one instant, and the files that those need.
package backup

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	headerEntry, recordsEntry, filesEntry = "peergrid-backup", "records", "files/"
	// recordsSize is the size at which an entry of records is closed.
	recordsSize = 4 << 20

	// StagingDir, in the node's directory, holds links to its files while they are read. What a crash leaves there is garbage.
	StagingDir = "backing-up"
)

// Source is a node to back up.
type Source struct {
	Dir   string
	Store *store.Store
	// Keep says whether an entry at the top of Dir belongs in the backup.
	Keep    func(fs.DirEntry) bool
	Name    string
	Contact *wire.Contact
}

// Write writes the archive. The node may go on running: its store is held up only while its newest files are linked.
func (s Source) Write(w io.Writer) error {
	if err := os.MkdirAll(filepath.Join(s.Dir, StagingDir), 0o700); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Join(s.Dir, StagingDir), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	archive, now := tar.NewWriter(zipped), time.Now()
	add := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: now})
	}
	put := func(name string, data []byte) error {
		if err := add(name, int64(len(data))); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	if err := put(headerEntry, wire.Marshal(&wire.BackupHeader{Format: store.Format, Name: s.Name, Contact: s.Contact, UnixNano: now.UnixNano()})); err != nil {
		return err
	}
	links := &links{Source: s, staging: staging, made: map[string]bool{}}
	if err := links.update(); err != nil {
		return err
	}
	records, size := new(wire.BackupRecords), 0
	err = s.Store.Snapshot(links.update, func(key, value []byte) (err error) {
		records.Keys, records.Values = append(records.Keys, slices.Clone(key)), append(records.Values, slices.Clone(value))
		if size += len(key) + len(value); size > recordsSize {
			err, records, size = put(recordsEntry, wire.Marshal(records)), new(wire.BackupRecords), 0
		}
		return err
	})
	if err == nil {
		err = put(recordsEntry, wire.Marshal(records))
	}
	if err != nil {
		return err
	}
	for _, name := range links.present {
		if err := copyOut(archive, filepath.Join(staging, name), func(size int64) error { return add(filesEntry+name, size) }); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

func copyOut(w io.Writer, path string, announce func(size int64) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = announce(info.Size())
	}
	if err == nil {
		_, err = io.CopyN(w, f, info.Size())
	}
	return err
}

// links holds on to a node's files, so that it can delete them meanwhile.
type links struct {
	Source
	staging string
	made    map[string]bool
	// present are the files that the last update found.
	present []string
}

func (l *links) update() error {
	l.present = l.present[:0]
	return fs.WalkDir(os.DirFS(l.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || name == ".":
			return err
		case name == entry.Name() && (name == StagingDir || !l.Keep(entry)):
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(l.staging, name), 0o700)
		case !l.made[name]:
			if err = l.link(name, entry); errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil {
				return err
			}
		}
		l.made[name], l.present = true, append(l.present, name)
		return nil
	})
}

func (l *links) link(name string, entry fs.DirEntry) error {
	from, to := filepath.Join(l.Dir, name), filepath.Join(l.staging, name)
	if name != entry.Name() {
		if !entry.Type().IsRegular() {
			return fs.ErrNotExist
		}
		return os.Link(from, to)
	}
	// A file at the top is the user's, and may be a symbolic link, a mount or another user's.
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}
