package wire

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"time"
)

// MaxPath bounds the path of a file in a task.
const MaxPath = 4096

var jobID = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

// ValidJobID reports whether id is safe as part of a key or a path.
func ValidJobID(id string) bool { return jobID.MatchString(id) }

// Check refuses a file that would lie outside the directory that it is put in.
func (f *File) Check() error {
	name := string(f.GetPath())
	if len(name) > MaxPath || name == "." || path.Clean(name) != name || !filepath.IsLocal(name) || bytes.IndexByte(f.Path, 0) >= 0 {
		return fmt.Errorf("%q is not a path inside the task's directory", name)
	}
	if link := string(f.Link); link != "" && (path.IsAbs(link) || !filepath.IsLocal(path.Join(path.Dir(name), link))) {
		return fmt.Errorf("the link %q points outside the task's directory", name)
	}
	if f.Blob != nil {
		return f.Blob.Check()
	}
	return nil
}

// Check refuses a malformed blob, and one whose content does not have its hash.
func (b *Blob) Check() error {
	if len(b.Hash) != sha256.Size || b.Size < 0 {
		return fmt.Errorf("malformed blob")
	}
	if b.Carried() {
		if sum := sha256.Sum256(b.Data); !bytes.Equal(sum[:], b.Hash) {
			return fmt.Errorf("content does not match its hash")
		}
	}
	return nil
}

// MaxReason bounds the reason in a result.
const MaxReason = 1000

// Check refuses a result with a bad file or blob.
func (r *Result) Check() error {
	if len(r.Reason) > MaxReason {
		return fmt.Errorf("the reason is too long")
	}
	for _, f := range r.Outputs {
		if err := f.Check(); err != nil {
			return err
		}
	}
	for _, b := range []*Blob{r.Stdout, r.Stderr} {
		if b != nil {
			if err := b.Check(); err != nil {
				return err
			}
		}
	}
	return nil
}

// MaxCPUs is the most cores that one node can lend.
const MaxCPUs = 4096

// Valid reports whether a task could ask for these resources.
func (r *Resources) Valid() bool {
	return r.GetCpus() >= 1 && r.GetCpus() <= MaxCPUs && r.GetMemory() >= 0 && r.GetDisk() >= 0 && r.GetGpus() >= 0
}

// Amount is the resources in a form that converts to the scheduler's.
func (r *Resources) Amount() struct{ CPUs, Memory, Disk, GPUs int64 } {
	return struct{ CPUs, Memory, Disk, GPUs int64 }{int64(r.GetCpus()), r.GetMemory(), r.GetDisk(), int64(r.GetGpus())}
}

// MaxSecrets bounds the bytes of a job's secrets together.
const MaxSecrets = 1 << 20

// MaxReservations bounds those on one worker, and MaxUses the owners whose use a worker remembers.
const MaxReservations, MaxUses = 256, 256

// A reservation lasts for at most MaxReserved, and ends within MaxAhead.
const MaxReserved, MaxAhead = 14 * 24 * time.Hour, 365 * 24 * time.Hour
