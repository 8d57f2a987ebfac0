package main

import (
	"fmt"
	"slices"
	"time"
)

// A contender does some work, and says how many seconds that took.
type contender struct {
	name    string
	run     func() (float64, error)
	seconds []float64
}

func timing(name string, work func() error) *contender {
	return &contender{name: name, run: func() (float64, error) {
		start := time.Now()
		err := work()
		return time.Since(start).Seconds(), err
	}}
}

// contest has the contenders take turns, with a pause before each.
func contest(turns int, pause time.Duration, contenders ...*contender) error {
	for range turns {
		for _, c := range contenders {
			time.Sleep(pause)
			took, err := c.run()
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			c.seconds = append(c.seconds, took)
		}
	}
	return nil
}

// report prints a figure that follows from each turn's seconds.
func (c *contender) report(decimals int, unit string, figure func(turn int, seconds float64) float64) {
	var values []float64
	for turn, s := range c.seconds {
		values = append(values, figure(turn, s))
	}
	slices.Sort(values)
	fmt.Printf("  %-38s %8.*f %s (%.*f to %.*f)\n", c.name, decimals, values[len(values)/2], unit, decimals, values[0], decimals, values[len(values)-1])
}

func reportTimes(contenders ...*contender) {
	for _, c := range contenders {
		c.report(1, "ms", func(_ int, seconds float64) float64 { return 1000 * seconds })
	}
}

func reportRates(tasks int, contenders ...*contender) {
	for _, c := range contenders {
		c.report(0, "tasks/s", func(_ int, seconds float64) float64 { return float64(tasks) / seconds })
	}
}

// reportLead says, turn by turn, how many times as fast c was as a rival that did a part of its work.
func (c *contender) reportLead(rival *contender, part float64) {
	lead := contender{name: "against " + rival.name, seconds: c.seconds}
	lead.report(2, "times as fast", func(turn int, seconds float64) float64 { return rival.seconds[turn] / part / seconds })
}

func reportOne(name string, decimals int, value float64, unit string) {
	fmt.Printf("  %-38s %8.*f %s\n", name, decimals, value, unit)
}
