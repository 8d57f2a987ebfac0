// Package batch maps a batch of independent tasks to machines that run one task at a time, so that the last ends early.
// It is pure: times come in as seconds from now, and chance and the clock as part of a Budget.
// The order of the tasks on a machine, and how much of a plan to commit, are the caller's choice.
package batch

import (
	"math"
	"slices"
)

// Problem is what a policy solves. No policy changes it.
type Problem struct {
	Classes []Class
	// Ready is when each machine can start its first task. It is finite and not negative.
	Ready []float64
}

// Class is a number of like tasks. Classes may share their Seconds.
type Class struct {
	Count int
	// Seconds is one task's expected time on each machine: zero or more, and +Inf where the machine is not eligible.
	Seconds []float64
}

// Plan is a policy's answer. It places every task, except those of a class for which no machine is eligible.
type Plan struct {
	// Placements are in order of class, then machine.
	Placements []Placement
	// Makespan is when the last task placed ends.
	Makespan float64
}

// Placement puts Count tasks of a class on a machine.
type Placement struct{ Class, Machine, Count int }

// Policy is a way to solve a problem. Only those that search use the budget.
type Policy func(*Problem, Budget) Plan

// Policies names every policy.
func Policies() map[string]Policy {
	return map[string]Policy{
		"default": Default, "minmin": MinMin, "qos-minmin": QoSMinMin, "maxmin": MaxMin, "sufferage": Sufferage, "mct": MCT, "anneal": Anneal,
	}
}

var never = math.Inf(1)

// eligible counts the machines that can run the class.
func (c Class) eligible() (n int) {
	for _, s := range c.Seconds {
		if s < never {
			n++
		}
	}
	return n
}

// placeable lists the classes that have tasks and somewhere to run them.
func (p *Problem) placeable() []int {
	classes := make([]int, 0, len(p.Classes))
	for c, class := range p.Classes {
		if class.Count > 0 && slices.ContainsFunc(class.Seconds, func(s float64) bool { return s < never }) {
			classes = append(classes, c)
		}
	}
	return classes
}

// draft is a plan being built.
type draft struct {
	*Problem
	end    []float64 // by machine
	left   []int     // by class
	placed []int32   // by class, then machine
}

func newDraft(p *Problem) *draft {
	d := &draft{p, slices.Clone(p.Ready), make([]int, len(p.Classes)), make([]int32, len(p.Classes)*len(p.Ready))}
	for c, class := range p.Classes {
		d.left[c] = class.Count
	}
	return d
}

func (d *draft) place(class, machine int) {
	d.end[machine] += d.Classes[class].Seconds[machine]
	d.left[class]--
	d.placed[class*len(d.end)+machine]++
}

// plan adds the times up afresh, so that equal placements have equal makespans in whatever order they were made.
func (d *draft) plan() Plan {
	plan, end := Plan{Placements: make([]Placement, 0, len(d.Classes))}, slices.Clone(d.Ready)
	for c, class := range d.Classes {
		for m, n := range d.placed[c*len(end):][:len(end)] {
			if n > 0 {
				plan.Placements = append(plan.Placements, Placement{c, m, int(n)})
				end[m] += float64(n) * class.Seconds[m]
				plan.Makespan = max(plan.Makespan, end[m])
			}
		}
	}
	return plan
}
