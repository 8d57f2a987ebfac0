package testnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet/lab"
)

// Launcher says how to start the processes of a Network.
type Launcher struct {
	// Program is the peergrid binary for this machine.
	Program string
	// Attributes can detach them, so that they outlive the caller's terminal.
	Attributes *syscall.SysProcAttr
	// Notify, if set, is told of progress and given warnings.
	Notify func(message string)
}

func (l Launcher) notify(format string, args ...any) {
	if l.Notify != nil {
		l.Notify(fmt.Sprintf(format, args...))
	}
}

// Plan describes a Network. It is kept in the network's directory.
type Plan struct {
	// Machines starts with the founder.
	Machines []Machine `json:"machines"`
	// WithinSite and BetweenSites are how long a packet takes, one way.
	WithinSite   time.Duration `json:"within_site,omitempty"`
	BetweenSites time.Duration `json:"between_sites,omitempty"`
	// Compose, if set, puts each node in a container.
	Compose *Compose `json:"compose,omitempty"`
	// MadeDir says that the directory did not exist before, and so is removed with the network.
	MadeDir bool `json:"made_dir"`
}

// Network is a network of real nodes, each a process or a container, that lasts until Down. Any process can open it
// by its directory, one at a time. It is not safe for concurrent use, except for Client and Traffic.
type Network struct {
	Plan
	dir      lab.Dir
	launcher Launcher
	driver   driver
	lock     *flock.Flock
}

// State says whether a node runs.
type State string

// The states of a node.
const (
	Running State = "running"
	Paused  State = "paused"
	Stopped State = "stopped"
)

// A driver runs nodes in one way. Each call returns once it has taken effect.
type driver interface {
	// create prepares for start.
	create(ctx context.Context) error
	start(ctx context.Context, names []string) error
	kill(ctx context.Context, names []string) error
	// leave only asks nodes to stop, and awaitEnd waits until they have.
	leave(ctx context.Context, names []string) error
	awaitEnd(ctx context.Context, names []string) error
	pause(ctx context.Context, names []string) error
	resume(ctx context.Context, names []string) error
	states(ctx context.Context) (map[string]State, error)
	log(ctx context.Context, name string) string
	// remove ends every node, and undoes create.
	remove(ctx context.Context) error
}

// ErrNone means that a directory holds no testnet.
var ErrNone = errors.New("there is no testnet")

// A PlanError is a request that cannot be met as it stands.
type PlanError struct{ error }

func (e PlanError) Unwrap() error { return e.error }

const lockFile = "testnet.lock"

// Up starts a network in a new or empty directory, and returns once the first node sees them all.
// If it fails, it leaves nothing behind.
func Up(ctx context.Context, dir string, plan Plan, launcher Launcher) (*Network, error) {
	if err := checkMachines(plan.Machines); err != nil {
		return nil, PlanError{err}
	}
	_, err := os.Stat(dir)
	plan.MadeDir = errors.Is(err, fs.ErrNotExist)
	if err := lab.Dir(dir).Claim(); err != nil {
		return nil, PlanError{err}
	}
	n, err := Open(ctx, dir, launcher)
	if err != nil {
		return nil, err
	}
	if len(n.Machines) > 0 {
		n.Close()
		return nil, fmt.Errorf("%s already holds a testnet: remove it with 'peergrid testnet down', or give another --dir", dir)
	}
	n.Plan, n.Machines = plan, slices.Clone(plan.Machines)
	n.chooseDriver()
	if err := n.form(ctx); err != nil {
		return nil, errors.Join(err, n.Down(context.WithoutCancel(ctx)))
	}
	return n, nil
}

func (n *Network) form(ctx context.Context) error {
	if n.Compose != nil {
		if err := n.Compose.check(ctx, n); err != nil {
			// Nothing has been made in Docker, which may not even be there to ask.
			n.Compose = nil
			n.chooseDriver()
			return err
		}
	}
	if err := n.save(); err != nil {
		return err
	}
	if err := n.driver.create(ctx); err != nil {
		return err
	}
	// Nodes of one site that start together each found a grid, and those take a while to merge.
	var leaders, others []string
	sites := map[string]bool{}
	for _, m := range n.Machines {
		if sites[m.Site] {
			others = append(others, m.Name)
		} else {
			leaders, sites[m.Site] = append(leaders, m.Name), true
		}
	}
	for _, names := range [][]string{leaders, others} {
		if err := n.Start(ctx, names); err != nil {
			return err
		}
		if err := n.Await(ctx, names); err != nil {
			return err
		}
	}
	if err := n.save(); err != nil {
		return err
	}
	return n.awaitGrids(ctx, len(sites))
}

// mergeTime is how long a site with several grids is given to merge them. It may be too large to.
const mergeTime = 10 * time.Second

// awaitGrids returns once the first node sees them all, in one grid for each site.
func (n *Network) awaitGrids(ctx context.Context, sites int) error {
	ctx, cancel := context.WithTimeout(ctx, n.patience())
	defer cancel()
	seen, start := 0, time.Now()
	for pause := time.Duration(0); overlay.Sleep(ctx, pause); pause = 100 * time.Millisecond {
		found, err := n.Client(n.Machines[0].Name).Node.Find(ctx, new(apiv1.FindRequest))
		if err != nil {
			continue
		}
		supers := map[string]bool{}
		for _, node := range found.Nodes {
			supers[node.SuperPeer] = true
		}
		if seen = int(found.Matches); seen == len(n.Machines) && (len(supers) == sites || time.Since(start) > mergeTime) {
			return nil
		}
	}
	return fmt.Errorf("the first node sees only %d of %d nodes: %w", seen, len(n.Machines), ctx.Err())
}

// patience is how long nodes get to start.
func (n *Network) patience() time.Duration {
	return time.Minute + time.Duration(len(n.Machines))*time.Second
}

// Open takes hold of the network in dir, waiting while another process has it. Close lets go.
func Open(ctx context.Context, dir string, launcher Launcher) (*Network, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	n := &Network{dir: lab.Dir(dir), launcher: launcher}
	if _, err := os.Stat(n.dir.File(lab.Marker)); err != nil {
		return nil, fmt.Errorf("%w in %s", ErrNone, dir)
	}
	n.lock = flock.New(n.dir.File(lockFile))
	if free, err := n.lock.TryLock(); err == nil && !free {
		launcher.notify("waiting for another testnet command in %s to end", dir)
	}
	if _, err := n.lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(n.dir.File(lab.Marker))
	if err == nil && len(data) > 0 {
		if err = json.Unmarshal(data, &n.Plan); err == nil {
			err = checkMachines(n.Machines)
		}
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("reading %s: %w", n.dir.File(lab.Marker), err)
	}
	n.chooseDriver()
	return n, nil
}

func (n *Network) chooseDriver() {
	if n.driver = (processes{n}); n.Compose != nil {
		n.driver = containers{n}
	}
}

// Close lets other processes open the network, which goes on running.
func (n *Network) Close() { n.lock.Close() }

func (n *Network) save() error {
	data, err := json.MarshalIndent(n.Plan, "", "  ")
	if err != nil {
		return err
	}
	return lab.WriteFile(n.dir.File(lab.Marker), data)
}

// Down ends every node, and removes what the network made. Other files in its directory stay.
func (n *Network) Down(ctx context.Context) error {
	defer n.Close()
	if err := n.driver.remove(ctx); err != nil {
		return err
	}
	for _, name := range append([]string{composeFile}, lab.Entries...) {
		if err := removeAll(n.dir.File(name)); err != nil {
			return err
		}
	}
	n.Close()
	err := errors.Join(os.Remove(n.dir.File(lockFile)), os.Remove(n.dir.File(lab.Marker)))
	if n.MadeDir {
		os.Remove(string(n.dir)) // It stays if the user has put files there.
	}
	return err
}

// removeAll also removes the read-only directories that a task may leave.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll says what is still in the way.
		}
		return nil
	})
	return os.RemoveAll(path)
}

// Names lists the nodes, the founder first.
func (n *Network) Names() []string {
	names := make([]string, len(n.Machines))
	for i, m := range n.Machines {
		names[i] = m.Name
	}
	return names
}

// NodeDir is the --dir that reaches a node.
func (n *Network) NodeDir(name string) string { return n.dir.Node(name) }

// Client reaches a node.
func (n *Network) Client(name string) *client.Client { return client.New(n.dir.Node(name)) }

// Traffic is what a running node has sent since it last started.
func (n *Network) Traffic(ctx context.Context, name string) (lab.Traffic, error) {
	return n.dir.Call(ctx, name, nil)
}

// States says which nodes run.
func (n *Network) States(ctx context.Context) (map[string]State, error) { return n.driver.states(ctx) }

// start starts nodes that are stopped, and returns once each is under its conditions.
func (n *Network) start(ctx context.Context, names []string) error {
	if err := n.driver.start(ctx, names); err != nil {
		return err
	}
	return n.await(ctx, names, func(ctx context.Context, position int) error {
		_, err := n.dir.Call(ctx, n.Machines[position].Name, n.conditions(position))
		return err
	})
}

// Await returns once the nodes answer, which they do when they have found a grid or given up on one for now.
func (n *Network) Await(ctx context.Context, names []string) error {
	return n.await(ctx, names, func(ctx context.Context, position int) error {
		m := &n.Machines[position]
		status, err := n.Client(m.Name).Node.Status(ctx, nil)
		if err != nil {
			return err
		}
		if m.ID = status.Id; position == 0 {
			_, err = client.New(string(n.dir)).Node.Status(ctx, nil)
		}
		return err
	})
}

// await repeats a call to each node that is starting, until it works.
func (n *Network) await(ctx context.Context, names []string, call func(ctx context.Context, position int) error) error {
	ctx, cancel := context.WithTimeout(ctx, n.patience())
	defer cancel()
	looked := time.Now()
	for _, name := range names {
		for call(ctx, n.position(name)) != nil {
			if !overlay.Sleep(ctx, 20*time.Millisecond) {
				return fmt.Errorf("%s did not start: %w", name, ctx.Err())
			}
			if time.Since(looked) < time.Second {
				continue
			}
			if states, err := n.States(ctx); err == nil && states[name] == Stopped {
				return fmt.Errorf("%s stopped while starting: %s", name, n.driver.log(ctx, name))
			}
			looked = time.Now()
		}
	}
	return nil
}

func (n *Network) position(name string) int {
	return slices.IndexFunc(n.Machines, func(m Machine) bool { return m.Name == name })
}
