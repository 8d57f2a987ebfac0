package worker

// diskFull reports whether writes may fail. A disk that is full without a task's files says nothing of the task, and so must never fail it.
func (s *Service) diskFull() bool { return s.db.Room(0) != nil }

// watchMachineLocked looks for what no one task's limits show: too much memory held together, and a disk that is full for a while.
func (s *Service) watchMachineLocked() {
	if len(s.runs) > 0 {
		_, _ = s.db.Free() // The store remembers what it finds.
	}
	s.core.Relieve(func(a *Attempt) int64 { return s.runs[a].memory.Load() })
}

// Relieve evicts tasks that have booked no memory, the newest first, until all together hold no more than is lent.
func (c *Core) Relieve(holds func(*Attempt) int64) {
	excess := -c.ad.Lends.Memory
	for a := range c.running {
		if a.evicted == "" && !a.dropped {
			excess += holds(a)
		}
	}
	if excess <= 0 {
		return
	}
	for _, a := range c.newestFirst() {
		if held := holds(a); excess > 0 && held > 0 && a.Batch.Job.need.Memory == 0 && a.evicted == "" && !a.dropped {
			c.evict(a, "the memory that it lends is in use: set some aside with --memory")
			excess -= held
		}
	}
}
