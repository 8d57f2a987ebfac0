package worker

// mustStop reports whether a job's running tasks may not go on. Draining alone lets them.
func (c *Core) mustStop(j *Job) bool { return c.refusal(j) != "" }
