package job

// Gang asks for several nodes at once.
type Gang struct{}

// gangKeys are the keys of a job file that describe a gang.
func (d *Draft) gangKeys() readers { return readers{} }

func (s *Spec) validateGang() error { return nil }
