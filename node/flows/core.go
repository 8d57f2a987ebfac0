// Package flows runs flows on their owner. It decides when a task's inputs exist, whether an earlier result can stand
// for it, and what to make again when a file is lost. Each step runs as one of the owner's jobs, so where a task runs,
// and which of its results counts, is left to the owner.
//
// Core follows the graph, and does no I/O. Service reads and writes the results, and feeds the owner.
package flows

import "slices"

// State is where a task stands. It is stored.
type State byte

const (
	// Waiting is for the tasks before it, or for a lost input to be made again.
	Waiting State = iota
	// Ready is in its step's queue, and Out has been taken from it.
	Ready
	Out
	Done
	// Reused is done, with the result of an earlier flow.
	Reused
	Failed
)

func (s State) done() bool { return s == Done || s == Reused }

// Counts are the tasks in each state.
type Counts [Failed + 1]int

// Done counts those that have succeeded, in this flow or an earlier one.
func (c Counts) Done() int { return c[Done] + c[Reused] }

func (c Counts) busy() bool { return c[Ready]+c[Out] > 0 }

// Ref names a task by its step and its position there.
type Ref struct{ Step, Task int32 }

// Shape is what a step depends on. Steps come after those that they depend on.
type Shape struct {
	// Each lists the steps whose task at the same position a task needs, and All those that must be wholly done.
	Each, All []int32
}

type node struct {
	Shape
	// chained and barred are the steps that have this one in Each and in All.
	chained, barred []int32
	// open says that its tasks are known, and broken that they cannot be, or are not to start.
	open, broken bool
	states       []State
	counts       Counts
	// queue may also hold tasks that have stopped being ready.
	queue []int32
}

// remake is a task that is done and runs again, because others need its lost files.
type remake struct {
	// out says that it has been taken from the queue.
	out     bool
	waiters []Ref
}

// Core is the state of one flow's tasks.
//
// A task's result always belongs to the present results of the tasks before it. If a task is made again and
// comes out differently, all that was built on it starts over.
type Core struct {
	steps   []node
	total   Counts
	remakes map[Ref]*remake
	// due are the steps that may have something for Next or Openable.
	due     []int32
	isDue   []bool
	effects Effects
	// obstacles has those that have been worked out since the last change.
	obstacles map[int32]Obstacle
}

// Effects is what the driver is to undo.
type Effects struct {
	// Withdraw are tasks that are out, and whose results are no longer wanted.
	Withdraw []Ref
	// Closed are steps whose tasks are no longer known, with the number that they had.
	Closed []Ref
}

// NewCore starts a flow with no step open.
func NewCore(shapes []Shape) *Core {
	c := &Core{steps: make([]node, len(shapes)), remakes: map[Ref]*remake{}, isDue: make([]bool, len(shapes))}
	for i, shape := range shapes {
		c.steps[i].Shape = shape
		for _, from := range shape.Each {
			c.steps[from].chained = append(c.steps[from].chained, int32(i))
		}
		for _, from := range shape.All {
			c.steps[from].barred = append(c.steps[from].barred, int32(i))
		}
		c.Touch(int32(i))
	}
	return c
}

// Touch puts a step among those that Due returns.
func (c *Core) Touch(step int32) {
	if !c.isDue[step] {
		c.isDue[step], c.due = true, append(c.due, step)
	}
}

// Due returns, in order, the steps that have changed since the last call.
func (c *Core) Due() []int32 {
	due := c.due
	c.due = nil
	for _, step := range due {
		c.isDue[step] = false
	}
	slices.Sort(due)
	return due
}

// Effects returns what has been decided since the last call.
func (c *Core) Effects() Effects {
	e := c.effects
	c.effects = Effects{}
	return e
}

func (n *node) done() bool { return n.open && n.counts.Done() == len(n.states) }

func (c *Core) set(r Ref, to State) {
	n := &c.steps[r.Step]
	from := n.states[r.Task]
	n.counts[from]--
	c.total[from]--
	n.counts[to]++
	c.total[to]++
	n.states[r.Task], c.obstacles = to, nil
}

// State tells where a task stands. One that its step does not have is waiting.
func (c *Core) State(r Ref) State {
	if states := c.steps[r.Step].states; r.Task >= 0 && int(r.Task) < len(states) {
		return states[r.Task]
	}
	return Waiting
}

// IsOut reports whether a task is out, for the first time or to be made again.
func (c *Core) IsOut(r Ref) bool { return c.State(r) == Out || c.remakes[r] != nil && c.remakes[r].out }

// Openable reports whether it is time to work out a step's tasks, and to call Open or Break.
func (c *Core) Openable(step int32) bool {
	n := &c.steps[step]
	return !n.open && !n.broken &&
		!slices.ContainsFunc(n.All, func(from int32) bool { return !c.steps[from].done() }) &&
		!slices.ContainsFunc(n.Each, func(from int32) bool { return !c.steps[from].open })
}

// Open gives a step its tasks. It has as many as each step in its Each.
func (c *Core) Open(step int32, tasks int) {
	n := &c.steps[step]
	n.open, n.states, n.counts = true, make([]State, tasks), Counts{Waiting: tasks}
	c.total[Waiting], c.obstacles = c.total[Waiting]+tasks, nil
	for task := range int32(tasks) {
		c.consider(Ref{step, task})
	}
	for _, next := range slices.Concat(n.chained, n.barred) {
		c.Touch(next)
	}
}

// Break fails a step whose tasks cannot be worked out, or stops one that is open.
func (c *Core) Break(step int32) {
	n := &c.steps[step]
	n.broken, c.obstacles = true, nil
	for task, state := range n.states {
		if r := (Ref{step, int32(task)}); state == Ready || state == Out || c.remakes[r] != nil {
			c.reset(r)
		}
	}
}

// Restore puts a step of a new core as it stood when its flow ended.
func (c *Core) Restore(step int32, open, broken bool, states []byte) {
	n := &c.steps[step]
	n.open, n.broken, n.states = open, broken, make([]State, len(states))
	for task, state := range states {
		n.states[task] = min(State(state), Failed)
		n.counts[n.states[task]]++
		c.total[n.states[task]]++
	}
}

// Saved is what Restore takes.
func (c *Core) Saved(step int32) []byte {
	saved := make([]byte, len(c.steps[step].states))
	for task, state := range c.steps[step].states {
		saved[task] = byte(state)
	}
	return saved
}

func (c *Core) consider(r Ref) {
	n := &c.steps[r.Step]
	if int(r.Task) < len(n.states) && !n.broken && n.states[r.Task] == Waiting &&
		!slices.ContainsFunc(n.Each, func(from int32) bool { return !c.steps[from].states[r.Task].done() }) {
		c.set(r, Ready)
		c.enqueue(r)
	}
}

func (c *Core) enqueue(r Ref) {
	c.steps[r.Step].queue = append(c.steps[r.Step].queue, r.Task)
	c.Touch(r.Step)
}

// Next takes a task whose inputs have been made. It is out until a call of Finish, Await or Return.
func (c *Core) Next(step int32) (Ref, bool) {
	for n := &c.steps[step]; len(n.queue) > 0; {
		r := Ref{step, n.queue[0]}
		n.queue = n.queue[1:]
		if n.states[r.Task] == Ready {
			c.set(r, Out)
			return r, true
		}
		if m := c.remakes[r]; m != nil && !m.out {
			m.out = true
			return r, true
		}
	}
	return Ref{}, false
}

// Remaking reports whether a task is done, and is to run again for its files.
func (c *Core) Remaking(r Ref) bool { return c.remakes[r] != nil }

// Return puts a task that is out back in the queue.
func (c *Core) Return(r Ref) {
	c.park(r)
	c.wake(r)
}

func (c *Core) park(r Ref) {
	if m := c.remakes[r]; m != nil {
		m.out = false
	} else {
		c.set(r, Waiting)
	}
}

func (c *Core) wake(r Ref) {
	if c.remakes[r] != nil {
		c.enqueue(r)
	} else {
		c.consider(r)
	}
}

// Await holds back a task that is out, and has the makers of its lost inputs, which are done, run again.
func (c *Core) Await(r Ref, makers []Ref) {
	c.park(r)
	for _, maker := range makers {
		if c.remakes[maker] == nil {
			c.remakes[maker] = new(remake)
			c.enqueue(maker)
		}
	}
	// It is looked at again when the last has ended, and waits anew if another has not.
	last := c.remakes[makers[len(makers)-1]]
	last.waiters = append(last.waiters, r)
}

// Finish ends a task that is out. For one that was made again, same says that its files are as before.
func (c *Core) Finish(r Ref, to State, same bool) {
	n := &c.steps[r.Step]
	if m := c.remakes[r]; m != nil && to == Done && same {
		c.set(r, Done)
		c.endRemake(r)
		return
	} else if m != nil {
		m.out = false
		c.reset(r)
	}
	if c.set(r, to); to.done() {
		for _, next := range n.chained {
			c.consider(Ref{next, r.Task})
		}
		if n.done() {
			for _, next := range n.barred {
				c.Touch(next)
			}
		}
	}
}

// Retract takes back the result of a task that is done. The task has then Failed, or is Waiting to run again.
func (c *Core) Retract(r Ref, to State) {
	c.reset(r)
	c.set(r, to)
	c.consider(r)
}

func (c *Core) endRemake(r Ref) {
	waiters := c.remakes[r].waiters
	delete(c.remakes, r)
	for _, waiter := range waiters {
		c.wake(waiter)
	}
}

// reset takes a task back to waiting, with all that was built on it.
func (c *Core) reset(r Ref) {
	n := &c.steps[r.Step]
	was, whole := n.states[r.Task], n.done()
	if c.IsOut(r) {
		c.effects.Withdraw = append(c.effects.Withdraw, r)
	}
	// Whatever waited for its files was built on it.
	delete(c.remakes, r)
	if c.set(r, Waiting); !was.done() {
		return
	}
	for _, next := range n.chained {
		if c.steps[next].open {
			c.reset(Ref{next, r.Task})
		}
	}
	if whole {
		for _, next := range n.barred {
			c.close(next)
		}
	}
}

// close forgets a step's tasks, since they may now be others.
func (c *Core) close(step int32) {
	n := &c.steps[step]
	if n.broken, c.obstacles = false, nil; !n.open {
		return
	}
	for task := range int32(len(n.states)) {
		c.reset(Ref{step, task})
	}
	c.total[Waiting] -= len(n.states)
	c.effects.Closed = append(c.effects.Closed, Ref{step, int32(len(n.states))})
	n.open, n.states, n.queue, n.counts = false, nil, nil, Counts{}
	for _, next := range slices.Concat(n.chained, n.barred) {
		c.close(next)
	}
}

// Expects reports whether more of a step's tasks are on their way to being taken.
func (c *Core) Expects(step int32) bool {
	seen := map[int32]bool{}
	var coming func(n *node) bool
	coming = func(n *node) bool {
		return n.counts[Waiting] > 0 && slices.ContainsFunc(n.Each, func(from int32) bool {
			first := !seen[from]
			seen[from] = true
			return first && (c.steps[from].counts.busy() || coming(&c.steps[from]))
		})
	}
	return len(c.steps[step].queue) > 0 || coming(&c.steps[step])
}

// Over reports whether nothing more can run. The tasks that still wait are behind a failure.
func (c *Core) Over() bool { return len(c.due)+len(c.remakes) == 0 && !c.total.busy() }

// Obstacle is a step that another waits for, if one is Found.
type Obstacle struct {
	Step          int32
	Found, Failed bool
}

// Obstacle finds a step before this one that has failed, or else one that is not done.
func (c *Core) Obstacle(step int32) Obstacle {
	o, ok := c.obstacles[step]
	if ok {
		return o
	} else if c.obstacles == nil {
		c.obstacles = map[int32]Obstacle{}
	}
	for _, from := range slices.Concat(c.steps[step].All, c.steps[step].Each) {
		switch n := &c.steps[from]; {
		case o.Failed || n.done():
		case n.broken || n.counts[Failed] > 0:
			o = Obstacle{from, true, true}
		default:
			if o = c.Obstacle(from); !o.Failed {
				o = Obstacle{Step: from, Found: true}
			}
		}
	}
	c.obstacles[step] = o
	return o
}
