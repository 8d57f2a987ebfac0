package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet"
)

// emptyModule is a WASI command whose _start returns at once. It has one page of memory.
const emptyModule = "\x00asm\x01\x00\x00\x00" +
	"\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00" + "\x0a\x04\x01\x02\x00\x0b"

func array(tasks int) string { return fmt.Sprint("--array=1-", tasks) }

// nativeTasks gives the peers a fifth of the tasks, which takes them longer.
func nativeTasks(g *grid) error {
	return g.withPeers(func(peers []*peer) error {
		own, xargs := g.running("peergrid run", array(*tasks), "--env", "LANG=C", "--", "/bin/true", "{}"), g.xargs(*tasks)
		others := rivals(peers, *tasks/5)
		if err := contest(*rounds, time.Second, append(others, xargs, own)...); err != nil {
			return err
		}
		reportRates(*tasks, own, xargs)
		reportRates(*tasks/5, others...)
		own.reportLead(xargs, 1)
		for _, rival := range others {
			own.reportLead(rival, 0.2)
		}
		return nil
	})
}

func wasmTasks(g *grid) error {
	if err := g.write("empty.wasm", []byte(emptyModule)); err != nil {
		return err
	}
	own, xargs := g.running("peergrid run", array(5**tasks), "--", "./empty.wasm", "{}"), g.xargs(*tasks)
	if err := contest(*rounds, time.Second, xargs, own); err != nil {
		return err
	}
	reportRates(5**tasks, own)
	own.reportLead(xargs, 0.2)
	return nil
}

// farWorkers has a network of its own, whose packets are held up. Slots count as idle from before the job is submitted.
func farWorkers(g *grid) error {
	const slots, each = 4, 200
	machines := []testnet.Machine{{Name: "owner"}, {Name: "a", CPUs: slots / 2, Memory: 1 << 30}, {Name: "b", CPUs: slots / 2, Memory: 1 << 30}}
	far, err := testnet.Up(g.ctx, filepath.Join(g.dir, "far"), testnet.Plan{Machines: machines, WithinSite: 50 * time.Millisecond}, testnet.Launcher{Program: *binary})
	if err != nil {
		return err
	}
	defer far.Down(g.ctx) //nolint:errcheck // Its directory is about to go.
	g.client = far.Client("owner")
	start := time.Now()
	id, err := g.submit(job.Spec{Array: &job.Range{First: 1, Last: slots * each}, Command: []string{"sleep", "0.1"}})
	if err == nil {
		err = g.collect(id)
	}
	if err != nil {
		return err
	}
	took := time.Since(start).Seconds()
	var busy float64
	err = g.client.EachTask(g.ctx, id, func(t *apiv1.Task) error {
		busy += t.Seconds
		return nil
	})
	reportOne(fmt.Sprintf("%d tasks on %d slots", slots*each, slots), 1, 100*busy/slots/took, "% busy")
	return err
}
