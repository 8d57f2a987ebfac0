package wire

// Add counts a task that a worker saw through or did not, and if it did, the seconds that were lost around it.
func (r *Record) Add(success bool, response float64) {
	const memory = 200
	r.Tasks = min(r.Tasks+1, memory)
	r.Success -= r.Success / r.Tasks
	if success {
		r.Success += 1 / r.Tasks
		r.Response += (response - r.Response) / r.Tasks
	}
}

// Judged is what to make of a worker's own record, given what the asker has seen of it, which may be nil. The claim
// weighs as much as five tasks and five minutes, and a guest's nothing: a cautious guess stands in for it.
func (r *Record) Judged(seen *Record, guest bool) *Record {
	const weight = 5
	if r == nil {
		r = &Record{Success: 1, Availability: 1}
	}
	if guest || !(r.Response >= 0 && r.Response < 1e6 && r.Success >= 0 && r.Success <= 1 && r.Availability >= 0 && r.Availability <= 1) {
		r = &Record{Response: 1, Success: 0.5, Availability: 0.5}
	}
	blend := func(claimed, observed, n float64) float64 { return claimed + (observed-claimed)*n/(weight+n) }
	return &Record{
		Response: blend(r.Response, seen.GetResponse(), seen.GetTasks()), Success: blend(r.Success, seen.GetSuccess(), seen.GetTasks()),
		Availability: blend(r.Availability, seen.GetAvailability(), seen.GetMinutes()), Tasks: seen.GetTasks(), Minutes: seen.GetMinutes(),
	}
}

// Price is what the worker asks now for best-effort work.
func (t *Tariff) Price() float64 { return t.GetFloor() * (1 + t.GetSurcharge()) }

// MaxPrice bounds a floor.
const MaxPrice = 1e6

// Valid reports whether a worker could ask this.
func (t *Tariff) Valid() bool {
	return t.GetFloor() >= 0 && t.GetFloor() <= MaxPrice && t.GetSurcharge() >= 0 && t.GetSurcharge() <= 1
}
