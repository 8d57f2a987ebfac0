package flows

import (
	"slices"

	"github.com/peergrid/peergrid/internal/wire"
)

// maxRemakes is how often one task is made again before its step's outputs are no longer left on the workers.
const maxRemakes = 2

// losses is what a run knows of the files on workers, beyond what the results say.
type losses struct {
	// gone has the copies that nobody can supply, and remade the newest copy of what has been made again, by hash.
	gone   map[copyKey]bool
	remade map[string]*wire.Blob
}

type copyKey struct{ hash, holder string }

func copyOf(b *wire.Blob) copyKey { return copyKey{string(b.Hash), string(b.Holder)} }

func (l *losses) lose(blobs []*wire.Blob) {
	for _, b := range blobs {
		l.gone[copyOf(b)] = true
	}
}

// found takes the outputs of a task that was made again.
func (l *losses) found(files []*wire.File) {
	for _, b := range wire.BlobsOf(files) {
		if !b.Carried() {
			l.remade[string(b.Hash)] = b
			delete(l.gone, copyOf(b))
		}
	}
}

// latest is the newest copy of a blob.
func (l *losses) latest(b *wire.Blob) *wire.Blob {
	if b != nil && b.Held() && l.remade[string(b.Hash)] != nil {
		return l.remade[string(b.Hash)]
	}
	return b
}

// makers lists the tasks that made the members of which something is lost.
func (l *losses) makers(members []member) (makers []Ref) {
	if len(l.gone) == 0 {
		return nil
	}
	for _, m := range members {
		if slices.ContainsFunc(m.files, func(f *wire.File) bool { return f.Blob != nil && l.gone[copyOf(l.latest(f.Blob))] }) {
			makers = append(makers, m.maker)
		}
	}
	return makers
}

// update points a list of files at their newest copies.
func (l *losses) update(files []*wire.File) {
	for i, f := range files {
		if b := l.latest(f.Blob); b != f.Blob {
			files[i] = moved(f, string(f.Path))
			files[i].Blob = b
		}
	}
}
