package superpeer

import (
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/sched"
	"github.com/peergrid/peergrid/trust"
)

// thrift is the share of a task's time that it is worth to run it one security level lower.
const thrift = 0.1

// spare adjusts a class's option on a worker, so that nodes of a high security level are kept for work that needs them.
// Every match has the level that the class demands. What counts here is the level that it could have for a trusting owner.
// When both wait, the class with fewer workers is mapped first in any case.
func (c *Core) spare(_ *class, m discovery.Match, o *sched.Option) {
	o.Risk -= thrift * o.Seconds * float64(trust.Top-trust.LevelOf(1, m.Ad.Sandbox, m.Ad.Guest))
}
