package owner

import (
	"strings"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// pin reports whether a result ran in the job's image. The first that ran in any decides which that is.
func (j *Job) pin(r *wire.Result) bool {
	if j.image == "" || !r.Ran() {
		return true
	}
	if !j.pinned && job.CheckImage(r.Image) == nil && sameImage(j.image, r.Image) {
		j.image, j.pinned = r.Image, true
	}
	return j.pinned && j.image == r.Image
}

// sameImage reports whether pinned can be what a worker found under the name asked for. A worker must not be able to
// point the job's other tasks at an image of its own choosing.
func sameImage(asked, pinned string) bool {
	repository := func(name string) string {
		name, _, _ = strings.Cut(name, "@")
		if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
			name = name[:colon]
		}
		return strings.TrimPrefix(strings.TrimPrefix(name, "docker.io/"), "library/")
	}
	_, digest, byDigest := strings.Cut(asked, "@")
	if byDigest {
		return strings.HasSuffix(pinned, "@"+digest)
	}
	return repository(asked) == repository(pinned)
}

// inImage reports whether a result ran in the job's image. A guest has no say in which that is.
func (c *Core) inImage(t *try, result *wire.Result) bool {
	if j := t.job; j.image != "" && !j.pinned && c.isGuest(t.worker.id) {
		result.Image = ""
		return true
	}
	return t.job.pin(result)
}
