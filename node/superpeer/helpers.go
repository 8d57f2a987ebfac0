package superpeer

import (
	"bytes"
	"slices"
	"time"
)

const helpedLately, maxHelpers = 15 * time.Second, 16

// helpers lists the super-peers whose grids have just taken this one's tasks, for the map of the network.
func (c *Core) helpers(now time.Duration) (ids [][]byte) {
	for _, g := range c.known {
		if g.served != nil && now-*g.served < helpedLately && len(ids) < maxHelpers {
			ids = append(ids, []byte(g.id))
		}
	}
	slices.SortFunc(ids, bytes.Compare)
	return ids
}
