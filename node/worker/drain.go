package worker

import "google.golang.org/protobuf/proto"

// mustStop reports whether a job's running tasks may not go on. Draining alone lets them.
func (c *Core) mustStop(j *Job) bool {
	ad := c.ad
	if ad.Draining {
		ad = proto.CloneOf(ad)
		ad.Draining = false
	}
	return j.query.Refusal(c.self, j.key.owner, ad) != ""
}
