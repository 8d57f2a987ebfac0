package job

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Wishes are what a job's user values, and will pay. A job with none is never refused or held back over credits.
type Wishes struct {
	// Optimize is what ParseUtility reads.
	Optimize string `json:"optimize,omitempty"`
	// Deadline counts from submission.
	Deadline Duration `json:"deadline,omitempty"`
	// Budget is the most credits that the job may spend. At 0, it runs only where that is free.
	Budget *float64 `json:"budget,omitempty"`
	// Value is what the job is worth beside its owner's others; 1 if unset.
	Value float64 `json:"value,omitempty"`
}

const maxCredits = 1e9

func (w *Wishes) keys() readers {
	amount := func(text string) (float64, error) {
		n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil {
			return 0, fmt.Errorf("%q is not a number such as 12.5", text)
		}
		return n, nil
	}
	return readers{
		"optimize": one(into(&w.Optimize)),
		"deadline": one(parsed(&w.Deadline, func(text string) (Duration, error) {
			now := time.Now()
			at, err := ParseMoment(text, now)
			if err == nil && !at.After(now) {
				err = errors.New("the deadline has passed")
			}
			return Duration(at.Sub(now)), err
		})),
		"budget": one(parsed(&w.Budget, func(text string) (*float64, error) {
			n, err := amount(text)
			return &n, err
		})),
		"value": one(parsed(&w.Value, amount)),
	}
}

func (w Wishes) validate() error {
	switch {
	case w.Budget != nil && !(*w.Budget >= 0 && *w.Budget <= maxCredits), !(w.Value >= 0 && w.Value <= maxCredits):
		return fmt.Errorf("budget and value must be from 0 to %.0f", maxCredits)
	case w.Deadline < 0:
		return errors.New("the deadline has passed")
	}
	_, err := ParseUtility(w.Optimize)
	return err
}

// Utility weighs the four measures of a job's service.
type Utility struct{ Time, Cost, Success, Availability Curve }

// Curve is what one measure is worth: Weight at Good or better, falling in a line to nothing at Bad. If those two are
// equal, it is worth Weight at the best that can be had, and less in proportion.
type Curve struct{ Weight, Good, Bad float64 }

// Picky reports whether anything but time counts, so that some workers may be passed over.
func (u Utility) Picky() bool { return u.Cost.Weight+u.Success.Weight+u.Availability.Weight > 0 }

// The small weights only break ties.
var presets = map[string]Utility{
	"":            {Time: Curve{Weight: 1}},
	"time":        {Time: Curve{Weight: 1}},
	"cost":        {Cost: Curve{Weight: 1}, Time: Curve{Weight: 0.001}},
	"reliability": {Success: Curve{Weight: 1}, Availability: Curve{Weight: 1}, Time: Curve{Weight: 0.05}},
}

// ParseUtility reads a preset, or a list such as "time=2:10m..1h, cost=1, success=1:0.99..0.9".
func ParseUtility(text string) (u Utility, err error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if preset, ok := presets[text]; ok {
		return preset, nil
	}
	curves := map[string]*Curve{"time": &u.Time, "cost": &u.Cost, "price": &u.Cost, "success": &u.Success, "availability": &u.Availability}
	for entry := range strings.SplitSeq(text, ",") {
		name, rest, _ := strings.Cut(entry, "=")
		weight, ends, shaped := strings.Cut(rest, ":")
		good, bad, _ := strings.Cut(ends, "..")
		c, ok := curves[strings.TrimSpace(name)], true
		number := func(text string, isTime bool) float64 {
			n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			if d, bad := ParseDuration(text); isTime && bad == nil {
				n, err = time.Duration(d).Seconds(), nil
			}
			ok = ok && err == nil && n >= 0 && n <= 1e12
			return n
		}
		if c != nil {
			if c.Weight = number(weight, false); shaped {
				c.Good, c.Bad = number(good, c == &u.Time), number(bad, c == &u.Time)
			}
		}
		switch {
		case c == nil || !ok:
			return u, fmt.Errorf("cannot optimize %q: give time, cost or reliability, or weights for time, cost, success and availability, as in 'time=2:10m..1h, cost=1'", strings.TrimSpace(entry))
		case shaped && (c.Good == c.Bad || (c.Good < c.Bad) != (c == &u.Time || c == &u.Cost)):
			return u, fmt.Errorf("in %q, give the good end of the range first, and then the bad one", strings.TrimSpace(entry))
		}
	}
	if !u.Picky() && u.Time.Weight == 0 {
		return u, errors.New("optimize needs a weight above 0")
	}
	return u, nil
}
