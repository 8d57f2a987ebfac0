//go:build linux

// Soak keeps jobs going on seven real nodes while it kills, freezes and cuts them off, fills their disks and moves their clocks.
// It exits with 1 if a job was lost, an output was wrong, a node stopped by itself, or what the nodes hold did not level off.
// It needs root, iproute2 and nsenter, and touches no network, mount or clock but its own.
//
//	go run ./testnet/soak -for 20m -seed 1
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet"
)

// restTime is long enough for idle sandboxes, links and stores to close.
const restTime = time.Minute

func main() {
	length := flag.Duration("for", 20*time.Minute, "how long to deal faults; caches take some minutes to fill, so a short soak may not level off")
	seed := flag.Uint64("seed", 1, "what the faults and the jobs are drawn from")
	keep := flag.Bool("keep", false, "keep the logs and profiles of a soak that passes too")
	dir := flag.String("inside", "", "for the soak itself: its directory, once it is in its own namespaces")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *dir == "" {
		err = isolate(ctx, *keep)
	} else {
		err = run(ctx, *dir, *seed, *length)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

// isolate builds peergrid, and runs this program again with mounts and a network of its own, which end with it.
func isolate(ctx context.Context, keep bool) error {
	if os.Geteuid() != 0 {
		return errors.New("it needs root, for its namespaces")
	}
	dir, err := os.MkdirTemp("", "soak-")
	if err != nil {
		return err
	}
	if _, err := build(ctx, dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	fmt.Println("logs, samples and profiles go to", dir)
	core, err := testnet.NewSpace()
	if err != nil {
		return err
	}
	defer core.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := core.Command(ctx, slices.Concat([]string{self, "-inside", dir}, os.Args[1:])...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); err != nil || keep {
		return err
	}
	return os.RemoveAll(dir)
}

type soak struct {
	dir      string
	core     *testnet.Space
	machines []*machine
	began    time.Time
	tally    *tally
	// resting is set once every job has been removed.
	resting atomic.Bool
	journal *log.Logger
}

// note writes to the journal alone.
func (s *soak) note(format string, args ...any) { s.journal.Printf(format, args...) }

func (s *soak) say(format string, args ...any) {
	s.note(format, args...)
	fmt.Printf("%7s  %s\n", time.Since(s.began).Round(time.Second), fmt.Sprintf(format, args...))
}

func (s *soak) fail(way, format string, args ...any) {
	s.tally.count(way)
	s.say("FAILED: "+format, args...)
}

func run(ctx context.Context, dir string, seed uint64, length time.Duration) error {
	journal, err := os.Create(filepath.Join(dir, "journal"))
	if err != nil {
		return err
	}
	defer journal.Close()
	s := &soak{dir: dir, tally: newTally(), journal: log.New(journal, "", log.Ltime|log.Lmicroseconds)}
	defer func() {
		for _, m := range s.machines {
			_ = errors.Join(m.kill(), m.space.Close()) // The verdict stands.
		}
	}()
	if err := s.form(ctx); err != nil {
		return err
	}
	s.began = time.Now()
	watching, stopWatching := context.WithCancel(ctx)
	var watchers, work sync.WaitGroup
	for i, m := range s.machines {
		watchers.Go(func() { s.watch(watching, m) })
		for n := 0; m.role == owner && n < lanesPerOwner; n++ {
			l := &lane{s, fmt.Sprint(m.site, n), m, m.process.Client(), rand.New(rand.NewPCG(seed, uint64(i*lanesPerOwner+n)))}
			work.Go(func() { l.run(ctx, s.began.Add(length)) })
		}
	}
	s.strike(ctx, deal(seed, length))
	work.Wait()
	s.resting.Store(true)
	s.say("every job is removed, and the nodes rest")
	overlay.Sleep(ctx, restTime)
	rested := time.Since(s.began)
	overlay.Sleep(ctx, 4*sampleEvery)
	for _, m := range s.machines {
		if err := errors.Join(m.signal(syscall.SIGUSR1), s.core.Sh("du -ak '%s' > '%sfiles' || true", m.disk, m.prefix)); err != nil {
			s.say("no profiles of %s: %v", m.name, err)
		}
	}
	overlay.Sleep(ctx, sampleEvery)
	stopWatching()
	watchers.Wait()
	if ctx.Err() == nil && !s.tally.report(os.Stdout, length, rested) {
		return errors.New("it failed")
	}
	return ctx.Err()
}

// form starts the nodes, on a bridge in this process's namespace.
func (s *soak) form(ctx context.Context) error {
	if interfaces, err := net.Interfaces(); err != nil || len(interfaces) > 1 && slices.ContainsFunc(interfaces[1:], func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return errors.Join(errors.New("-inside is only for a new network namespace"), err)
	}
	s.core = &testnet.Space{PID: os.Getpid()}
	if err := s.core.Bridge("198.51.100"); err != nil {
		return err
	}
	token := ""
	for _, seat := range seats {
		m, err := newMachine(seat, filepath.Join(s.dir, "peergrid"), s.dir, s.core)
		if err != nil {
			return err
		}
		s.machines = append(s.machines, m)
		if err = m.found(ctx, token); err == nil && token == "" {
			token, err = m.run(ctx, "", "invite")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watch samples a node's gauges, and notices if it dies. The end of its next fault starts it again.
func (s *soak) watch(ctx context.Context, m *machine) {
	for overlay.Sleep(ctx, sampleEvery) {
		if pid, died := m.look(); died {
			s.fail(stopped, "%s has stopped by itself", m.name)
		} else if pid == 0 {
			continue
		} else if values, err := m.measure(ctx, pid, s.resting.Load()); err == nil {
			s.tally.sample(m.name, sample{time.Since(s.began), values})
			s.note("%s holds %.0f", m.name, values)
		}
	}
}
