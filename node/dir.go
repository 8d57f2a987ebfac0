package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

// Files in a node's directory that are not the node's own to write.
const (
	ConfigFile = "config.yaml"
	LogFile    = "node.log"
)

const (
	lockFile = "lock"
	// hostFile names the machine that the node runs on, and is rewritten every chore. File locks
	// do not reach across every shared file system.
	hostFile = "host"
	hostLife = 3 * choreEvery
)

// ErrRunning means that a node already runs from the directory.
var ErrRunning = errors.New("a node is already running")

// CheckFormat refuses a directory that a newer peergrid has written.
func CheckFormat(dir string) error { return store.CheckFormat(filepath.Join(dir, storeDir)) }

// PrepareDir makes dir a private directory for a node. It refuses one that holds anything else, since a node deletes files in its own,
// and leaves that of a newer peergrid as it is.
func PrepareDir(dir string) error {
	if err := CheckFormat(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == lockFile }) {
		for _, e := range entries {
			if !slices.Contains([]string{ConfigFile, LogFile, ontology.File, "lost+found"}, e.Name()) {
				return &ConfigError{fmt.Errorf("%s holds other files, such as %s: give the node an empty directory", dir, e.Name())}
			}
		}
	}
	return os.Chmod(dir, 0o700)
}

// claim is a hold on a node's directory.
type claim struct {
	dir  string
	lock *flock.Flock
}

func claimDir(ctx context.Context, dir string) (*claim, error) {
	if err := PrepareDir(dir); err != nil {
		return nil, err
	}
	c := &claim{dir, flock.New(filepath.Join(dir, lockFile))}
	// A node that has just closed its socket is about to let go.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if _, err := c.lock.TryLockContext(ctx, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w in %s: stop it with `peergrid down`, or give this one another --dir", ErrRunning, dir)
	} else if err != nil {
		return nil, err
	}
	hostname, _ := os.Hostname()
	other, _ := os.ReadFile(c.hostFile())
	if info, err := os.Stat(c.hostFile()); err == nil && len(other) > 0 && string(other) != hostname && time.Since(info.ModTime()).Abs() < hostLife {
		err := fmt.Errorf("%w in %s, on the machine %q: give each machine its own --dir", ErrRunning, dir, other)
		return nil, errors.Join(err, c.lock.Unlock())
	}
	if err := c.renew(); err != nil {
		return nil, errors.Join(err, c.release())
	}
	return c, nil
}

func (c *claim) hostFile() string { return filepath.Join(c.dir, hostFile) }

func (c *claim) renew() error {
	hostname, _ := os.Hostname()
	return os.WriteFile(c.hostFile(), []byte(hostname), 0o600)
}

func (c *claim) release() error {
	os.Remove(c.hostFile())
	return c.lock.Unlock()
}

const identityKey = "identity"

// identity is the node's key, made at its first start.
func identity(db *store.Store) (wire.Key, error) {
	data, err := db.Get(identityKey)
	if errors.Is(err, store.ErrNotFound) {
		if data, err = crypto.MarshalPrivateKey(wire.GenerateKey().Private); err == nil {
			err = db.Write(store.Op{Key: identityKey, Value: data})
		}
	}
	if err != nil {
		return wire.Key{}, err
	}
	private, err := crypto.UnmarshalPrivateKey(data)
	if err != nil {
		return wire.Key{}, err
	}
	return wire.NewKey(private), nil
}
