package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
)

// features times each command on a small input, and then, on a new grid, on one ten times as large.
func features(g *grid) error {
	small, large := &survey{grid: g, n: *tasks / 10}, &survey{n: *tasks}
	if err := small.run(); err != nil {
		return err
	}
	if err := withGrid(g.ctx, g.dir, func(g *grid) error { large.grid = g; return large.run() }); err != nil {
		return err
	}
	fmt.Printf("  %-34s %-25s %17s %17s %17s\n", "One run each; small, then tenfold", "", "wall, ms", "client's CPU, ms", "owner's CPU, ms")
	for i, a := range small.rows {
		b := large.rows[i]
		fmt.Printf("  %-34s %-25s %8.0f %8.0f %8.0f %8.0f %8.0f %8.0f\n", a.name, fmt.Sprintf("%d, %d %s", a.size, b.size, a.unit),
			1000*a.wall, 1000*b.wall, 1000*a.client, 1000*b.client, 1000*a.owner, 1000*b.owner)
	}
	return nil
}

// A survey times features on inputs whose sizes follow n. After an error it does nothing more.
type survey struct {
	*grid
	n    int
	rows []cost
	err  error
	// commandsUsed is the processor time of the commands that have been run.
	commandsUsed time.Duration
	// size and unit describe the input of what is timed next.
	size int
	unit string
}

// A cost is in seconds.
type cost struct {
	name, unit          string
	size                int
	wall, client, owner float64
}

func (s *survey) run() error {
	s.file("empty.wasm", emptyModule)
	for _, part := range []func(){s.items, s.manyTasks, s.output, s.flows, s.offline, s.manyJobs, s.network} {
		part()
	}
	return s.err
}

func (s *survey) on(size int, unit string) { s.size, s.unit = size, unit }

func (s *survey) do(work func() error) {
	if s.err == nil {
		s.err = work()
	}
}

// processorTimes gives the seconds used so far by the client, which is this process and its commands, and by the owner.
func (s *survey) processorTimes() (client, owner float64, err error) {
	own, err := (&process.Process{Pid: int32(os.Getpid())}).Times()
	if err != nil {
		return 0, 0, err
	}
	owner, _, err = s.used()
	return own.User + own.System + s.commandsUsed.Seconds(), owner, err
}

func (s *survey) time(name string, work func() error) {
	s.do(func() error {
		client0, owner0, err0 := s.processorTimes()
		wall, err := timing(name, work).run()
		client1, owner1, err1 := s.processorTimes()
		s.rows = append(s.rows, cost{name, s.unit, s.size, wall, client1 - client0, owner1 - owner0})
		return errors.Join(err0, err, err1)
	})
}

// peergrid runs a command line, whose arguments hold no space, and more arguments that may.
func (s *survey) peergrid(line string, more ...string) func() error {
	return func() error {
		words := append(strings.Fields(line), more...)
		cmd := s.nodes[0].Command(s.ctx, words[0], words[1:]...)
		var stderr strings.Builder
		cmd.Dir, cmd.Stderr = s.work, &stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w\n%s", line, err, &stderr)
		}
		s.commandsUsed += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		return nil
	}
}

// commands times command lines under their own names.
func (s *survey) commands(lines ...string) {
	for _, line := range lines {
		s.time(line, s.peergrid(line))
	}
}

func (s *survey) file(name, text string) {
	s.do(func() error {
		return errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(s.work, name)), 0o755), s.write(name, []byte(text)))
	})
}

// lines writes a file with a head and s.size lines.
func (s *survey) lines(name, head string, line func(i int) string) {
	var text strings.Builder
	text.WriteString(head)
	for i := range s.size {
		text.WriteString(line(i) + "\n")
	}
	s.file(name, text.String())
}

// held keeps a job's tasks from starting.
const held = "submit --require cpus>1000 "

func (s *survey) items() {
	s.on(10*s.n, "tasks")
	s.lines("lines.txt", "", func(i int) string { return fmt.Sprint("sample ", i) })
	s.lines("rows.csv", "alpha,city\n", func(i int) string { return fmt.Sprintf("%d.5,\"Town %d, North\"", i%97, i) })
	s.time("submit --array", s.peergrid(held+array(s.size)+" -- echo {}"))
	s.time("submit --each-line", s.peergrid(held+"--each-line lines.txt -- echo {}"))
	s.time("submit --each-row", s.peergrid(held+"--each-row rows.csv -- echo {alpha} {city}"))
	s.commands("why last", "cancel last", "retry last")
	s.do(s.peergrid("cancel last"))

	s.on(s.n, "files")
	for i := range s.size {
		s.file(fmt.Sprintf("in/%d.txt", i), fmt.Sprintf("%1000d", i))
	}
	s.time("submit --each-file", s.peergrid(held+"--each-file in/* -- cat {}"))
	s.time("submit --input with a pattern", s.peergrid(held+fmt.Sprint("--array 0-", s.size-1)+" --input in/{}.* -- true"))
	s.commands("data publish many in", "data list", "data get many --out-dir got")
}

func (s *survey) manyTasks() {
	s.on(10*s.n, "tasks")
	s.time("submit and wait (WebAssembly)", func() error {
		return errors.Join(s.peergrid("submit --name big "+array(s.size)+" -- ./empty.wasm {}")(), s.peergrid("wait big")())
	})
	s.commands("tasks big", "tasks big --json", "logs big", "logs big --json", "logs big 7", "get big", "wait big", "why big")
	s.time("EachTask, in Go", func() error { return s.client.EachTask(s.ctx, "big", func(*apiv1.Task) error { return nil }) })
	s.time("Fetch, in Go", func() error { return s.collect("big") })
	s.commands("rm big")
}

func (s *survey) output() {
	s.on(s.n, "tasks")
	s.time("run, with output and a file each", s.peergrid("run --name out "+array(s.size)+" --shell", "echo {}; echo {} > n"))
	s.commands("logs out", "get out --out-dir again", "get out", "get out --stdout all.txt")
	s.time("Fetch with Save, in Go", func() error {
		_, err := s.client.Fetch(s.ctx, "out", client.FetchOptions{Save: true, Base: s.work, OutDir: "byGo", Stdout: io.Discard})
		return err
	})
	s.commands("rm out")
}

func (s *survey) flows() {
	chain := func(i int) string { return fmt.Sprintf("  s%d: {shell: 'cp {s%d.n} {n}', out: {n: n}}", i+1, i/2) }
	const first = "steps:\n  s0: {shell: 'echo > {n}', out: {n: n}}\n"
	s.on(s.n, "steps")
	s.lines("long.yaml", first, chain)
	s.commands("submit --dry-run long.yaml")
	s.on(s.n/10, "steps")
	s.lines("flow.yaml", first, chain)
	s.commands("run flow.yaml --name flow")
	s.time("run flow.yaml again", s.peergrid("run flow.yaml"))
	s.commands("jobs flow", "tasks flow", "logs flow", "get flow --out-dir steps", "why flow", "rm flow")
}

func (s *survey) offline() {
	random := rand.New(rand.NewPCG(1, 1))
	s.on(s.n, "tasks")
	s.lines("times.txt", fmt.Sprintln(s.size, 16), func(int) string {
		var row []any
		for range 16 {
			row = append(row, 1+random.IntN(1000))
		}
		return strings.TrimSpace(fmt.Sprintln(row...))
	})
	s.commands("plan times.txt", "plan times.txt --policy minmin")
	s.on(10*s.n, "ads")
	s.lines("ads.jsonl", "", func(i int) string {
		return fmt.Sprintf(`{"name": "n%d", "os": "linux", "cpus": %d, "memory": %d}`, i, 1+random.IntN(64), int64(1+random.IntN(256))<<30)
	})
	s.time("find --ads", s.peergrid("find cpus>=60 --ads ads.jsonl --rank memory --limit 10"))
}

func (s *survey) manyJobs() {
	const atOnce = 10
	s.on(s.n, "jobs")
	s.time("Submit and Fetch, 10 at once, in Go", func() error {
		var all sync.WaitGroup
		errs := make([]error, atOnce)
		for i := range errs {
			all.Go(func() {
				for n := 0; n < s.size/atOnce && errs[i] == nil; n++ {
					id, err := s.submit(trivial)
					errs[i] = cmp.Or(err, s.collect(id))
				}
			})
		}
		all.Wait()
		return errors.Join(errs...)
	})
	s.commands("jobs", "jobs --json", "tasks last", "wait last", "run -- /bin/true", "ledger", "ledger --by peer", "ledger --csv", "events", "status", "rm last")
}

func (s *survey) network() {
	s.on(max(len(s.nodes), 3*s.n/1000), "nodes")
	for len(s.nodes) < s.size && s.err == nil {
		s.err = s.join()
	}
	s.do(s.peergrid("run " + array(4*s.size) + " -- sleep 0.1")) // so that there are opinions
	s.commands("nodes", "nodes --json", "find cpus>=1 --rank speed", "find cpus>1000", "find --nodes 2", "grids", "status", "health", "doctor", "trust", "trust node1")
	s.time("Find, in Go", func() error {
		_, err := s.client.Node.Find(s.ctx, &apiv1.FindRequest{Require: "cpus >= 1"})
		return err
	})
}
