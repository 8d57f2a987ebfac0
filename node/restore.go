package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/backup"
	"github.com/peergrid/peergrid/overlay"
)

const (
	storeDir = "store"
	// Each holds a Restoration: the node's own, and a later one that it has been shown.
	restoredKey, replacedKey = "restored", "replaced"
)

// worthKeeping leaves out of a backup the log, the locks and sockets, and what tasks have lying about.
func worthKeeping(e fs.DirEntry) bool {
	return e.Name() == ConfigFile || e.Name() == ontology.File || e.IsDir() && !slices.Contains([]string{storeDir, "work", "lost+found"}, e.Name())
}

func (o *operator) Backup(w io.Writer) error {
	n := o.node
	err := backup.Source{Dir: n.cfg.Dir, Store: n.db, Keep: worthKeeping, Name: n.cfg.Name, Contact: n.parts.Host.Contact()}.Write(w)
	if err == nil {
		n.cfg.Log.Info("backed up", "event", "node.backup")
	}
	return err
}

// Backup writes an archive of a node that is not running. A running one is backed up through its API.
func Backup(ctx context.Context, dir string, w io.Writer) (err error) {
	if _, err := os.Stat(filepath.Join(dir, storeDir)); errors.Is(err, fs.ErrNotExist) {
		return &ConfigError{fmt.Errorf("there is no node in %s", dir)}
	}
	claim, err := claimDir(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, claim.release()) }()
	// A long backup must not look like a machine that has let go.
	ctx, stop := context.WithCancel(ctx)
	renewing := make(chan struct{})
	defer func() { stop(); <-renewing }()
	go func() {
		defer close(renewing)
		for overlay.Sleep(ctx, choreEvery) && claim.renew() == nil {
			continue
		}
	}()
	db, err := store.Open(filepath.Join(dir, storeDir))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	key, err := identity(db)
	if err != nil {
		return err
	}
	return backup.Source{Dir: dir, Store: db, Keep: worthKeeping, Contact: &wire.Contact{Id: []byte(key.ID)}}.Write(w)
}

// Restored tells of a node that was restored.
type Restored struct {
	ID       string
	BackedUp time.Time
}

// Restore makes dir, which must be new or empty, the node in a backup. It refuses while the original answers.
// Once the restored node has started, any other machine with its key stops as soon as a peer tells it so.
func Restore(ctx context.Context, dir string, r io.Reader) (*Restored, error) {
	archive, err := backup.Open(r)
	if err != nil {
		return nil, &ConfigError{err}
	}
	held := func() ([]fs.DirEntry, error) {
		entries, err := os.ReadDir(dir)
		return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" }), err
	}
	if entries, err := held(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty, and a restore overwrites nothing: give a new --dir, or move that one away", dir)
	}
	original := archive.Header.Contact
	if running, err := overlay.Answers(ctx, original); err != nil {
		return nil, err
	} else if running {
		return nil, fmt.Errorf("the node %s is still running at %s, and two machines must not run as one: stop it with `peergrid down` first",
			archive.Header.Name, strings.Join(overlay.Addresses(original), ", "))
	}
	// Of two restores, only one makes the store. Until the lock file is there, no node starts in the directory.
	if err := errors.Join(PrepareDir(dir), os.Mkdir(filepath.Join(dir, storeDir), 0o700)); err != nil {
		return nil, err
	}
	if err = unpack(archive, dir); err == nil {
		err = os.WriteFile(filepath.Join(dir, lockFile), nil, 0o600)
	}
	if err == nil {
		return &Restored{original.Peer().String(), time.Unix(0, archive.Header.UnixNano)}, nil
	}
	if errors.Is(err, backup.ErrBad) {
		err = &ConfigError{err}
	}
	entries, _ := held()
	for _, e := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
	}
	return nil, err
}

func unpack(archive *backup.Archive, dir string) (err error) {
	db, err := store.Open(filepath.Join(dir, storeDir))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := archive.Unpack(db, dir); err != nil {
		return err
	}
	if _, err := db.Get(identityKey); err != nil {
		return backup.ErrBad
	}
	restored, err := restoration(db, restoredKey)
	if err != nil {
		return err
	}
	replaced, err := restoration(db, replacedKey)
	if err != nil {
		return err
	}
	// It comes after all that the backup knows of, whatever this machine's clock says.
	now := &wire.Restoration{UnixNano: max(time.Now().UnixNano(), archive.Header.UnixNano, restored+1, replaced+1)}
	return db.Write(store.Op{Key: replacedKey}, store.Op{Key: restoredKey, Value: wire.Marshal(now)})
}

// restoration gives the time under a key, or 0.
func restoration(db *store.Store, key string) (int64, error) {
	var r wire.Restoration
	if err := db.Load(key, &r); err != nil && !errors.Is(err, store.ErrNotFound) {
		return 0, err
	}
	return r.UnixNano, nil
}

func replacedError(dir string, when int64) error {
	return fmt.Errorf("this node was restored elsewhere on %s, and two machines must not run as one. To run it here instead, stop the other, "+
		"`peergrid backup` either, and restore that into a new --dir; for a new node, move %s away", time.Unix(0, when).Format("2006-01-02 15:04"), dir)
}

// watchForTwin stops the node for good once it hears that a restored copy has taken its place.
func (o *operator) watchForTwin() error {
	n := o.node
	restored, err := restoration(n.db, restoredKey)
	if err != nil {
		return err
	}
	n.parts.Host.WatchForTwin(restored, func(when int64) {
		o.replacing.Do(func() {
			cause := errors.Join(replacedError(n.cfg.Dir, when), n.db.Write(store.Op{Key: replacedKey, Value: wire.Marshal(&wire.Restoration{UnixNano: when})}))
			n.cfg.Log.Error("stopping", "event", "node.replaced", "cause", cause)
			o.replaced.Store(&cause)
			go func() {
				select {
				case <-n.done:
				case <-o.started:
					_ = n.Close() // Whoever runs the node gets the same error from Close.
				}
			}()
		})
	})
	n.onClose(func() error {
		if cause := o.replaced.Load(); cause != nil {
			return *cause
		}
		return nil
	})
	return nil
}
