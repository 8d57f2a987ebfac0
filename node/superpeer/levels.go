package superpeer

import (
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/sched"
)

// spare adjusts a class's option on a worker, so that nodes of a high security level are kept for work that needs them.
func (c *Core) spare(_ *class, _ discovery.Match, _ *sched.Option) {}
