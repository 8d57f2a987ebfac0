package owner

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// Run times are taken to be lognormal. Until they are measured, the variance of their logarithm is priorNoise among the
// tasks on one worker, and priorSpread among workers of the same speed.
const priorNoise, priorSpread = 0.25, 0.1

// mean is of the latest values, roughly.
type mean struct {
	value float64
	n     int
}

func (m *mean) add(x float64) {
	m.n = min(m.n+1, 64)
	m.value += (x - m.value) / float64(m.n)
}

// pace is what a job has learnt of its run times, all scaled to speed 1.
type pace struct {
	// seconds is their mean, over samples tasks; told is what the super-peer was last given.
	seconds, told float64
	samples       int
	// logs has their logarithms, and noise the squares of how far those lie from the worker's own.
	logs, noise mean
	byWorker    map[peer.ID]*mean
	// paces is worked out again once unlisted results have come to a quarter of the workers.
	paces    []*wire.Pace
	unlisted int

	// worked is the sum of the run times since began.
	worked float64
	began  time.Duration
}

// timed learns from the run time of a result.
func (c *Core) timed(now time.Duration, t *try, result *wire.Result) {
	j, took := t.job, time.Duration(result.WallNanos)
	seconds := max(took.Seconds()*t.worker.speed, 1e-6)
	if j.samples == 0 {
		j.began, j.byWorker, j.noise = now-took, map[peer.ID]*mean{}, mean{priorNoise, 1}
	}
	j.samples, j.faults, j.worked = min(j.samples+1, 64), 0, j.worked+seconds
	j.seconds += (seconds - j.seconds) / float64(j.samples)
	c.stale = c.stale || j.seconds > 1.2*j.told || j.seconds < 0.8*j.told
	// Among the shortest tasks a worker's record says more of its moment than of the machine.
	if j.seconds < 0.05 {
		return
	}
	own, x := j.byWorker[t.worker.id], math.Log(seconds)
	if own == nil {
		own = new(mean)
		j.byWorker[t.worker.id] = own
	} else {
		j.noise.add((x - own.value) * (x - own.value) * float64(own.n) / float64(own.n+1))
	}
	own.add(x)
	j.logs.add(x)
	j.unlisted++
	c.watch(j)
}

// variance is that of the logarithm of run times on one worker.
func (j *Job) variance() float64 {
	if j.noise.n == 0 {
		return priorNoise
	}
	return max(j.noise.value, 0.01)
}

// lag is the logarithm of how much longer the job's tasks take on a worker than its speed says. Few results, or
// scattered ones, move it little.
func (j *Job) lag(id peer.ID) float64 {
	own := j.byWorker[id]
	if own == nil {
		return 0
	}
	return (own.value - j.logs.value) * float64(own.n) / (float64(own.n) + j.variance()/priorSpread)
}

// expected is a task's mean run time on a worker.
func (j *Job) expected(w *worker) float64 { return j.seconds * math.Exp(j.lag(w.id)) / w.speed }

// listPaces names the workers on which run times are clearly not what their speed says.
func (c *Core) listPaces(j *Job) []*wire.Pace {
	if 4*j.unlisted > len(j.byWorker) {
		j.paces, j.unlisted = nil, 0
		for _, id := range slices.Sorted(maps.Keys(j.byWorker)) {
			if w := c.workers[id]; w != nil && math.Abs(j.lag(id)) > 0.25 {
				j.paces = append(j.paces, &wire.Pace{Worker: []byte(id), Seconds: j.expected(w)})
			}
		}
	}
	return j.paces
}

// outlook is how much longer a running try should take, and how many times the job's mean its task seems to be.
// One that is far past any likely time is put down to its worker, and taken to need as long again.
func (t *try) outlook(now time.Duration) (left, size float64) {
	const farPast = 2.5 // standard deviations
	if t.fetching || t.since == 0 {
		return 0, 1
	}
	expected, elapsed, sigma := t.job.expected(t.worker), max((now-t.since).Seconds(), 1e-9), math.Sqrt(t.job.variance())
	z := math.Log(elapsed/expected)/sigma + sigma/2
	if z > farPast && elapsed > 2*expected {
		return elapsed, 1
	}
	z = min(z, 2*farPast)
	size = math.Erfc((z-sigma)/math.Sqrt2) / math.Erfc(z/math.Sqrt2)
	return max(size*expected-elapsed, 0), size
}

// remaining is the seconds that the job has left, if that is known.
func (j *Job) remaining(now time.Duration) *float64 {
	if j.seconds == 0 || j.held {
		return nil
	}
	// Work and rate are at speed 1.
	var work, rate, longest float64
	unstarted := int(j.Record.Tasks - j.Record.Done - j.Record.Failed)
	for _, t := range j.tasks {
		if try := t.running(); try != nil {
			left, _ := try.outlook(now)
			speed := j.seconds / j.expected(try.worker)
			work, rate, longest, unstarted = work+left*speed, rate+speed, max(longest, left), unstarted-1
		}
	}
	// Short tasks end before they are known to have begun.
	if j.seconds < 1 && j.out > 0 && now > j.began {
		rate = j.worked / (now - j.began).Seconds()
	}
	if rate == 0 {
		return nil
	}
	return new(max(longest, (work+float64(unstarted)*j.seconds)/rate))
}
