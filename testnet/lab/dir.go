package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"github.com/peergrid/peergrid/client"
)

// Dir is a testnet's directory.
type Dir string

// Marker is the file by which a directory is known to be a testnet's. It is made before anything else there.
const Marker = "peergrid-testnet.json"

const (
	inviteFile = "invite"
	publicFile = "public-invite"
	// These are in each node's Lab.
	lockFile, pidFile, conditionsFile = "lock", "pid", "conditions.json"
)

// Entries is what nodes make in a Dir.
var Entries = []string{"nodes", "lab", inviteFile, inviteFile + ".new", publicFile, publicFile + ".new", "node.sock"}

// File is a path in the directory.
func (d Dir) File(name string) string { return filepath.Join(string(d), name) }

// Node is a node's own directory, as given to --dir.
func (d Dir) Node(name string) string { return filepath.Join(string(d), "nodes", name) }

// Lab holds a node's control socket and its conditions.
func (d Dir) Lab(name string) string { return filepath.Join(string(d), "lab", name) }

// ErrForeign means that a directory holds files and is no testnet's.
var ErrForeign = errors.New("a testnet did not create it")

// Claim makes the directory a testnet's, unless it is one already. It must be new or empty.
func (d Dir) Claim() error {
	entries, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Lstat(d.File(Marker)); err == nil {
		return nil
	}
	if len(entries) > 0 {
		return fmt.Errorf("%s holds %s, and %w: give a new or empty --dir", d, entries[0].Name(), ErrForeign)
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	marker, err := os.OpenFile(d.File(Marker), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	// The founder's socket is here, and whoever reaches that controls the network.
	return errors.Join(marker.Close(), os.Chmod(string(d), 0o700))
}

// Hold takes a lock that lasts as long as the process, so that the process id beside it is known to be good.
func (d Dir) Hold(name string) (release func(), err error) {
	if err := os.MkdirAll(d.Lab(name), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(d.Lab(name), lockFile))
	// PID takes the lock for a moment to see whether it is free.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("%s is already running", name)
	}
	return func() { lock.Close() }, WriteFile(filepath.Join(d.Lab(name), pidFile), fmt.Append(nil, os.Getpid()))
}

// PID is the process id of a node that runs on this machine, or 0 if it does not run.
func (d Dir) PID(name string) (int, error) {
	lock := flock.New(filepath.Join(d.Lab(name), lockFile))
	free, err := lock.TryRLock()
	if free || errors.Is(err, fs.ErrNotExist) {
		// Under the lock, so that the next process is never taken for the last.
		os.Remove(filepath.Join(d.Lab(name), pidFile))
		return 0, lock.Close()
	} else if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(filepath.Join(d.Lab(name), pidFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// CheckName refuses a node's name that could not also be a directory's and a container's.
func CheckName(name string) error {
	if !plainName.MatchString(name) {
		return fmt.Errorf("%q cannot name a testnet's node: use up to 63 letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// WriteFile replaces a file so that no reader sees a part of it.
func WriteFile(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Listen opens the socket of a directory, where package client would look for a node.
func Listen(dir string) (net.Listener, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	os.Remove(client.SocketPath(dir))
	return net.Listen("unix", client.SocketPath(dir))
}

// Forward joins each connection to a new one from dial, until the listener closes.
func Forward(listener net.Listener, dial func() (net.Conn, error)) {
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		go func(near net.Conn) {
			defer near.Close()
			if far, err := dial(); err == nil {
				Splice(near, far)
			}
		}(near)
	}
}

// Splice copies both ways until far has no more to say, and closes far.
func Splice(near, far net.Conn) {
	defer far.Close()
	go func() {
		_, _ = io.Copy(far, near) // Either end sees a failure as a broken connection.
		if half, ok := far.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}()
	_, _ = io.Copy(near, far)
}
