package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/peergrid/peergrid/overlay"
)

const (
	trimEvery = 25 * time.Second
	// A node that allocates less than this between two looks is idle.
	idleAllocation = 2 << 20
)

// trimWhileIdle gives back the memory that starting, or a spell of work, has left the process holding.
// It concerns the whole process, so it is here and not in the node, which other programs embed.
func trimWhileIdle(ctx context.Context) {
	allocated := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	// Sandboxes, links and the store close at their own times after work, so it trims at the first few idle looks and then seldom.
	for idle, last := 0, allocated(); overlay.Sleep(ctx, trimEvery); last = allocated() {
		if idle++; allocated()-last > idleAllocation {
			idle = 0
		} else if idle <= 4 || idle%24 == 0 {
			debug.FreeOSMemory()
			dropProgramPages()
		}
	}
}
