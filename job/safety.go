package job

// Safety is who may run a job, and how its results are checked.
type Safety struct{}

func (s *Safety) keys() readers { return readers{} }

func (s Safety) validate() error { return nil }
