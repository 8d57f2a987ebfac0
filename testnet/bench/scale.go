package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/peergrid/peergrid/job"
)

// tenfold reports the cost of an item among few, and among ten times as many.
func tenfold(what string, run func(items int) (float64, error)) error {
	for _, items := range []int{*tasks / 10, *tasks} {
		took, err := run(items)
		if err != nil {
			return err
		}
		reportOne(fmt.Sprintf("%d %s", items, what), 0, 1e6*took/float64(items), "µs each")
	}
	return nil
}

// separateJobs submits them one after another through the Go client, and then reads each one's result.
// The second time the workers are paused until all wait, and the third time each job also has needs of its own.
func separateJobs(g *grid) error {
	onWorkers := func(verb string) (err error) {
		for _, n := range g.nodes[1:] {
			_, failure := output(n.Command(g.ctx, verb))
			err = errors.Join(err, failure)
		}
		return err
	}
	for kind, what := range []string{"jobs", "jobs, all queued first", "jobs of different sizes"} {
		err := tenfold(what, func(items int) (float64, error) {
			return timing("", func() (err error) {
				if kind > 0 {
					err = onWorkers("pause")
				}
				ids, spec := make([]string, items), trivial
				for i := 0; i < items && err == nil; i++ {
					if kind == 2 {
						spec.Memory = job.Size(64<<20 + i<<12)
					}
					ids[i], err = g.submit(spec)
				}
				err = errors.Join(err, onWorkers("resume"))
				for i := 0; i < items && err == nil; i++ {
					err = g.collect(ids[i])
				}
				return err
			}).run()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// smallFiles has each task copy a file of its own, and then one task copy them all.
func smallFiles(g *grid) error {
	for what, args := range map[string][]string{
		"files, a task for each": {"--each-file", "in/*", "--", "cp", "{}", "copy"},
		"files in one task":      {"--input", "in", "--", "cp", "-r", "in", "copy"},
	} {
		err := tenfold(what, func(items int) (_ float64, err error) {
			if g.work, err = os.MkdirTemp(g.dir, "work"); err == nil {
				err = os.Mkdir(filepath.Join(g.work, "in"), 0o755)
			}
			for i := 0; i < items && err == nil; i++ {
				err = g.write(fmt.Sprint("in/", i), fmt.Appendf(nil, "%s %1000d", g.work, i))
			}
			if err != nil {
				return 0, err
			}
			return g.running("", args...).run()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// largeFile sets each way that a file travels beside a plain copy that is synced.
func largeFile(g *grid) error {
	size := fmt.Sprint(*tasks * 100 << 10)
	shell := func(name, script string) *contender {
		return timing(name, func() error {
			cmd := exec.CommandContext(g.ctx, "sh", "-c", script, "sh", size, *binary, g.nodes[0].Dir)
			cmd.Dir = g.work
			_, err := output(cmd)
			return err
		})
	}
	if _, err := shell("", `head -c "$1" /dev/urandom > large && sync large`).run(); err != nil {
		return err
	}
	const run = `"$2" run --dir "$3" `
	ways := []*contender{
		shell("cp and sync", "cp --reflink=never large copy && sync copy"),
		shell("as an input", run+`-- test -s large`),
		shell("as an output", run+`--shell "head -c $1 /dev/zero > out"`),
		shell("on stdout", run+`-- head -c "$1" /dev/zero > printed`),
	}
	if err := contest(1, time.Second, ways...); err != nil {
		return err
	}
	for _, way := range ways {
		reportOne(way.name, 1, way.seconds[0], fmt.Sprintf("s for %d MiB", *tasks*100>>10))
	}
	return nil
}

// largeJob runs WebAssembly tasks, whose results come fastest and so press hardest on the owner.
func largeJob(g *grid) error {
	if err := g.write("empty.wasm", []byte(emptyModule)); err != nil {
		return err
	}
	size := 100 * *tasks
	var id string
	submit := timing(fmt.Sprintf("submitting %d tasks", size), func() (err error) {
		id, err = g.submit(job.Spec{Array: &job.Range{First: 1, Last: int64(size)}, Command: []string{"./empty.wasm", "{}"}})
		return err
	})
	for turn := range *rounds {
		if turn > 0 {
			if _, err := g.cli("cancel", id); err != nil {
				return err
			}
		}
		if err := contest(1, time.Second, submit); err != nil {
			return err
		}
	}
	reportTimes(submit)
	took, err := timing("", func() error { return g.collect(id) }).run()
	if err != nil {
		return err
	}
	_, peak, err := g.used()
	reportOne("running them", 0, float64(size)/took, "tasks/s")
	reportOne("the owner's peak", 0, peak/(1<<20), "MiB resident")
	return err
}
