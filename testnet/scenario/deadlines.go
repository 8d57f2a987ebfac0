package scenario

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/peergrid/peergrid/job"
)

// wish draws a job's deadline, value and service level, if its workload has deadlines.
func (w Workload) wish(j *Job, random *rand.Rand) {
	if !w.Deadline.given() {
		return
	}
	j.Limits.Deadline = job.Duration(seconds(j.Run.Seconds()*w.Deadline.draw(random, 0)) + time.Duration(w.Grace))
	if j.Limits.Value = w.Value.draw(random, 1); random.Float64() < w.Guaranteed {
		j.Limits.QoS = job.Guaranteed
	}
}

// Deadlines is how the jobs that have one have fared.
type Deadlines struct {
	Jobs    int `json:"jobs"`
	Refused int `json:"refused"`
	// Promised counts the guaranteed jobs that were admitted, and Kept those of them that ended in time.
	Promised int `json:"promised"`
	Kept     int `json:"kept"`
	// Utility is the sum of the values of all jobs that ended in time.
	Utility float64 `json:"utility"`
}

func (p *Plan) deadlines(tasks []Task) (d Deadlines) {
	inTime := make([]int, len(p.Jobs))
	for _, t := range tasks {
		j := p.Jobs[t.Job]
		inTime[t.Job] += count(!t.Failed && t.Ended <= j.At+time.Duration(j.Limits.Deadline))
	}
	for i, j := range p.Jobs {
		if j.Limits.Deadline > 0 {
			promised, met := count(j.Limits.QoS == job.Guaranteed), count(inTime[i] == j.Tasks)
			d.Jobs, d.Promised, d.Kept, d.Utility = d.Jobs+1, d.Promised+promised, d.Kept+promised*met, d.Utility+float64(met)*cmp.Or(j.Limits.Value, 1)
		}
	}
	return d
}

// Refuse takes a job that was not admitted out of the result.
func (r *Result) Refuse(j Job) {
	r.Tasks, r.Unfinished = r.Tasks-j.Tasks, r.Unfinished-j.Tasks
	for i := range r.Timeline {
		if s := &r.Timeline[i]; s.At >= j.At.Seconds() {
			s.Waiting -= j.Tasks
		}
	}
	r.Deadlines.Refused, r.Deadlines.Promised = r.Deadlines.Refused+1, r.Deadlines.Promised-count(j.Limits.QoS == job.Guaranteed)
}
