package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

var errTooMuch = fmt.Errorf("a scenario has at most %d jobs and %d tasks", MaxJobs, maxTasks)

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,47}$`)

func checkName(name string) error {
	if !plainName.MatchString(name) {
		return fmt.Errorf("the name %q is not 1 to 48 letters, digits, dots and dashes", name)
	}
	return nil
}

// check finds the faults that do not depend on a seed or a trace.
func (s *Scenario) check() error {
	if max(len(s.Policies), len(s.Expect)) > maxCompared {
		return s.errorf(0, "a scenario has at most %d policies, and as many expectations", maxCompared)
	}
	var first error
	at := func(line int, err error) {
		if first == nil && err != nil {
			first = &Error{s.File, line, err}
		}
	}
	nodes, jobs := 0, 0
	for _, m := range s.Machines {
		at(m.Line, m.check())
		if nodes += min(max(m.Count, 1), MaxNodes+1); nodes > MaxNodes {
			at(m.Line, fmt.Errorf("a scenario has at most %d nodes", MaxNodes))
		}
	}
	if len(s.Machines) > 0 && s.Machines[0].Guest {
		at(s.Machines[0].Line, errors.New("the first machine founds the network, and cannot be a guest"))
	}
	var queries discovery.Queries
	for _, w := range s.Workload {
		at(w.Line, w.check(&queries))
		if jobs += min(w.Jobs, MaxJobs+1); jobs > MaxJobs {
			at(w.Line, errTooMuch)
		}
	}
	for _, f := range s.Faults {
		_, _, err := f.action()
		at(f.Line, err)
	}
	for i, p := range s.Policies {
		at(p.Line, checkName(p.Name))
		if slices.ContainsFunc(s.Policies[:i], func(other Policy) bool { return other.Name == p.Name }) {
			at(p.Line, fmt.Errorf("two policies are called %s", p.Name))
		}
		if p.MaxMembers == 1 || p.MaxMembers > 1024 {
			at(p.Line, errors.New("max_members is from 2 to 1024"))
		}
	}
	for _, e := range s.Expect {
		at(e.Line, e.check(s))
	}
	switch {
	case nodes == 0 && !slices.ContainsFunc(s.Workload, func(w Workload) bool { return w.SiteLoad > 0 }):
		at(0, errors.New("there are no machines"))
	case len(s.Workload) == 0 && s.Duration == 0:
		at(0, errors.New("there is nothing to play: give a workload or a duration"))
	case max(s.Latency.WithinSite, s.Latency.BetweenSites) > maxDelay:
		at(0, fmt.Errorf("a latency is at most %s", maxDelay))
	case s.Limit != 0 && s.Limit < s.Duration:
		at(0, errors.New("the limit is shorter than the duration"))
	}
	return first
}

func (m Machines) check() error {
	switch c := m.Churn; {
	case m.Name == "all" || m.Name == "super":
		return fmt.Errorf("machines cannot be called %q, which selects nodes in faults", m.Name)
	case !slices.Contains([]string{"", "auto", "super", "member"}, m.Role):
		return fmt.Errorf("the role %q is not auto, super or member", m.Role)
	case m.Lies.Results+m.Lies.Failures > 1:
		return errors.New("lies about results and failures are shares of all tasks, at most 1 together")
	case m.Speeds != "" && m.Speed.given():
		return errors.New("give speed or speeds, not both")
	case m.Lies.Slander > 1:
		return errors.New("slander is a share, from 0 to 1")
	case m.Guest && m.Role == "super":
		return errors.New("a guest cannot be a super-peer")
	case m.Site != "" && checkName(m.Site) != nil:
		return checkName(m.Site)
	case c == nil:
	case c.Clean > 1:
		return errors.New("clean is a share, from 0 to 1")
	case c.Up.given() != (c.Trace == "") || c.Down.given() != (c.Trace == ""):
		return errors.New("churn takes either up and down, or a trace")
	}
	if m.Name == "" {
		return nil
	}
	return checkName(m.Name)
}

func (w Workload) check(queries *discovery.Queries) error {
	switch {
	case w.SWF == "" && w.Workflow == "" && !w.Run.given():
		return errors.New("say how long tasks take, as in `run: 2s`, or name a trace with swf, or a workflow")
	case w.Workflow != "" && (w.SWF != "" || w.Run.given() || w.Tasks.given() || w.Gang):
		return errors.New("a workflow gives run and tasks itself, and goes with neither swf nor gang")
	case w.SWF != "" && (w.Run.given() || w.Tasks.given() || w.Every.given()):
		return errors.New("a trace gives run, tasks and every itself")
	case w.SiteLoad > 0 && (w.SWF == "" || w.Owner != ""):
		return errors.New("site_load needs a trace, and makes each site the owner of its jobs")
	case w.Deadline.given() && (!w.Estimates || w.Gang || w.Workflow != ""):
		return errors.New("deadlines need `estimates: true`, and are not for gangs or workflows")
	case w.Spread > 5:
		return errors.New("spread is from 0 to 5")
	case w.MinTrust > 1 || w.Guaranteed > 1:
		return errors.New("min_trust and guaranteed are from 0 to 1")
	case w.CPUs > wire.MaxCPUs:
		return fmt.Errorf("a task has at most %d cores", wire.MaxCPUs)
	}
	_, err := queries.Compile(&wire.Needs{Require: w.Require, Rank: w.Rank})
	return cmp.Or(err, w.limits().Validate())
}

// action is what the fault does, and its selector.
func (f Fault) action() (action Action, selector string, err error) {
	given := 0
	for a, text := range map[Action]string{Kill: f.Kill, Stop: f.Stop, Restart: f.Restart, Pause: f.Pause, Partition: f.Partition, Delay: f.Delay} {
		if strings.TrimSpace(text) != "" {
			action, selector, given = a, strings.TrimSpace(text), given+1
		}
	}
	switch {
	case given != 1:
		err = errors.New("a fault has exactly one of kill, stop, restart, pause, partition and delay")
	case (action == Delay) != (f.By > 0):
		err = errors.New("delay and by go together, as in `{delay: node2, by: 200ms}`")
	case f.By > maxDelay:
		err = fmt.Errorf("a delay is at most %s", maxDelay)
	case action == Restart && f.For > 0:
		err = errors.New("a restart is immediate; to keep a node down for a while, use kill with for")
	}
	return action, selector, err
}
