package scenario

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Expectation bounds a metric's mean over the seeds played.
type Expectation struct {
	Line   int
	Metric string `yaml:"metric"`
	// Policy is the one that it holds for; without it, it holds for each.
	Policy  string  `yaml:"policy"`
	AtLeast *Amount `yaml:"at_least"`
	AtMost  *Amount `yaml:"at_most"`
	// Times names another policy. The bounds are then multiples of that one's figure.
	Times string `yaml:"times"`
}

func (e Expectation) check(s *Scenario) error {
	var names []string
	for _, m := range (Result{}).Metrics() {
		names = append(names, m.Name)
	}
	for _, name := range []string{e.Policy, e.Times} {
		if _, err := s.Policy(name); name != "" && err != nil {
			return err
		}
	}
	switch {
	case !slices.Contains(names, e.Metric):
		return fmt.Errorf("the metric %q is not one of %s", e.Metric, strings.Join(names, ", "))
	case e.AtLeast == nil && e.AtMost == nil:
		return errors.New("an expectation needs at_least or at_most")
	}
	return nil
}

// Policy finds a policy by its name.
func (s *Scenario) Policy(name string) (Policy, error) {
	var names []string
	for _, p := range s.Policies {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return Policy{}, fmt.Errorf("the policy %q is not one of the scenario's: %s", name, strings.Join(names, ", "))
}

// Mean is a metric's mean over the runs of a policy, if there are any that measured it.
func Mean(results []Result, policy, metric string) (mean float64, ok bool) {
	runs := 0.0
	for _, r := range results {
		if r.Policy != policy {
			continue
		}
		if value, measured := r.Measured(metric); measured {
			mean, runs = mean+value, runs+1
		}
	}
	return ratio(mean, runs), runs > 0
}

// Check lists the product's promises that the runs broke, and the expectations that they miss.
// One about a policy that was not played, or a metric that was not measured, is passed over.
func (s *Scenario) Check(results []Result) (missed []error) {
	for _, r := range results {
		for _, v := range r.Violations {
			missed = append(missed, s.errorf(0, "policy %s, seed %d: %s", r.Policy, r.Seed, v))
		}
	}
	for _, e := range s.Expect {
		for _, p := range s.Policies {
			got, ok := Mean(results, p.Name, e.Metric)
			unit, known, of := 1.0, true, ""
			if e.Times != "" {
				unit, known = Mean(results, e.Times, e.Metric)
				of = fmt.Sprintf(" times the %.6g of %s", unit, e.Times)
			}
			switch {
			case !ok || !known || p.Name == e.Times || e.Policy != "" && e.Policy != p.Name:
			case e.AtMost != nil && got > float64(*e.AtMost)*unit:
				missed = append(missed, s.errorf(e.Line, "%s of policy %s is %.6g, and should be at most %g%s", e.Metric, p.Name, got, *e.AtMost, of))
			case e.AtLeast != nil && got < float64(*e.AtLeast)*unit:
				missed = append(missed, s.errorf(e.Line, "%s of policy %s is %.6g, and should be at least %g%s", e.Metric, p.Name, got, *e.AtLeast, of))
			}
		}
	}
	return missed
}
