package client

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// DefaultDir gives $PEERGRID_DIR, or else the user's state directory for this machine. It is empty if there is no
// home directory.
func DefaultDir() string {
	if dir := os.Getenv("PEERGRID_DIR"); dir != "" {
		return dir
	}
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return ""
		}
		return filepath.Join(dir, "peergrid")
	}
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		state = filepath.Join(home, ".local", "state")
	}
	// The machines of a lab share home directories, and each needs a state of its own.
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return filepath.Join(state, "peergrid", host)
}

const (
	socketName = "node.sock"
	// maxSocketPath fits sun_path on every system.
	maxSocketPath = 103
)

// SocketPath gives the address at which this process can listen on, or dial, the socket of the node in dir.
// The directory must exist. For one with a long path, the address means nothing to another process.
func SocketPath(dir string) string {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	plain := filepath.Join(dir, socketName)
	if len(plain) <= maxSocketPath {
		return plain
	}
	// A short name in a shared directory such as /tmp could be taken by another user first.
	if runtime.GOOS == "linux" {
		if file := holdOpen(dir); file != nil {
			return fmt.Sprintf("/proc/self/fd/%d/%s", file.Fd(), socketName)
		}
	} else if cache, err := os.UserCacheDir(); err == nil {
		private := filepath.Join(cache, "peergrid")
		if os.MkdirAll(private, 0o700) == nil {
			sum := sha256.Sum256([]byte(dir))
			return filepath.Join(private, fmt.Sprintf("%x.sock", sum[:8]))
		}
	}
	return plain
}

// held keeps directories open for the life of the process, since a listener uses its address again when it closes.
var held struct {
	sync.Mutex
	dirs []*os.File
}

func holdOpen(dir string) *os.File {
	want, err := os.Stat(dir)
	if err != nil {
		return nil
	}
	held.Lock()
	defer held.Unlock()
	for _, file := range held.dirs {
		if info, err := file.Stat(); err == nil && os.SameFile(info, want) {
			return file
		}
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	held.dirs = append(held.dirs, file)
	return file
}
