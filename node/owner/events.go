package owner

import "github.com/peergrid/peergrid/internal/wire"

// announce tells of a job's record that has just been stored, at its start or its end. It passes the storing's error through.
func (s *Service) announce(r *wire.JobRecord, err error) error {
	kind, message := "job.done", "a job is done"
	switch {
	case err != nil || r.Keeper != nil || flowOf(r.Id) != r.Id:
		return err
	case r.FinishedUnixNano == 0:
		s.log.Debug("a job has started", "event", "job.started", "job", r.Id, "name", r.Name, "tasks", r.Tasks)
		return nil
	case r.Cancelled && !r.Doomed:
		kind, message = "job.cancelled", "a job was cancelled"
	case r.Failed > 0 || r.Doomed || r.Flow.GetBroken():
		kind, message = "job.failed", "a job has failed"
	}
	s.log.Debug(message, "event", kind, "job", r.Id, "name", r.Name, "tasks", r.Tasks, "done", r.Done, "failed", r.Failed)
	return nil
}

// announceEnds tells of the jobs that a commit has ended.
func (s *Service) announceEnds(c *Commit) {
	for _, j := range c.Ended {
		_ = s.announce(j.Record, nil)
	}
}

// Figures counts the jobs and steps that have not ended, and their tasks.
type Figures struct{ Jobs, Waiting, Running int }

// Figures is for monitoring.
func (s *Service) Figures() (f Figures) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.core.jobs {
		f.Jobs, f.Running = f.Jobs+1, f.Running+j.running
		f.Waiting += max(0, int(j.Record.Tasks-j.Record.Done-j.Record.Failed)-j.running)
	}
	return f
}
