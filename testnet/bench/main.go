// Bench times a real grid beside xargs, TaskVine and Dask on the same cores. It needs Linux.
//
// Each measure gets a new grid of an owner and two one-core workers, each a process with default settings:
// tasks are sandboxed, results are synced to disk, and output is kept.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/testnet"
)

var (
	tasks  = flag.Int("tasks", 10_000, "tasks in a round; the other sizes follow it")
	rounds = flag.Int("rounds", 5, "rounds of each contender, taken in turn")
	python = flag.String("peers", "", "a Python with the conda-forge packages ndcctools and distributed; without it, TaskVine and Dask are left out")
	binary = flag.String("binary", "", "the peergrid to time (default: built from this module)")
)

type measure struct {
	name, about string
	run         func(*grid) error
}

var measures = []measure{
	{"tasks", "/bin/true tasks", nativeTasks},
	{"wasm", "Trivial WebAssembly tasks", wasmTasks},
	{"one", "A new job of one task", oneTask},
	{"join", "From `up` to a first task", joining},
	{"far", "Tasks of 100 ms, over round trips of 100 ms", farWorkers},
	{"jobs", "Separate jobs", separateJobs},
	{"files", "Small files in and out", smallFiles},
	{"large", "One large file", largeFile},
	{"flows", "Flows", flows},
	{"million", "One large job", largeJob},
	{"features", "Every other command", features},
	{"idle", "At rest", idle},
}

func main() {
	var names []string
	for _, m := range measures {
		names = append(names, m.name)
	}
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: bench [flags] [measure...]\nMeasures (default: all): %s\n", strings.Join(names, " "))
		flag.PrintDefaults()
	}
	flag.Parse()
	if *tasks < 100 || *rounds < 1 || slices.ContainsFunc(flag.Args(), func(name string) bool { return !slices.Contains(names, name) }) {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(only []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "peergrid-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if *binary == "" {
		if *binary, err = testnet.Build(ctx, dir); err != nil {
			return err
		}
	}
	fmt.Println("Figures are medians, with the range.")
	for _, m := range measures {
		if len(only) > 0 && !slices.Contains(only, m.name) {
			continue
		}
		fmt.Printf("\n%s\n", m.about)
		if err := withGrid(ctx, dir, m.run); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}
