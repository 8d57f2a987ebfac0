package scenario

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peergrid/peergrid/job"
)

// Amount is a number, or a length of time in seconds.
type Amount float64

const maxAmount = 1e18

// UnmarshalText reads 1.5 or 90s.
func (a *Amount) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil {
		var d job.Duration
		d, err = job.ParseDuration(string(text))
		n = time.Duration(d).Seconds()
	}
	if err != nil || !(n >= 0 && n <= maxAmount) {
		return fmt.Errorf("%q is neither a number from 0 to %g nor a time such as 90s", strings.TrimSpace(string(text)), maxAmount)
	}
	*a = Amount(n)
	return nil
}

// Distribution is a fixed Amount, or one of uniform(LOW, HIGH), exp(MEAN), weibull(SHAPE, SCALE),
// lognormal(MEDIAN, SIGMA) and choice(A, B, ...).
type Distribution struct {
	kind string
	args []float64
	// upTo, for a choice with weights, has their running sum.
	upTo []float64
}

var forms = map[string]string{
	"uniform": "uniform(LOW, HIGH)", "exp": "exp(MEAN)", "weibull": "weibull(SHAPE, SCALE)", "lognormal": "lognormal(MEDIAN, SIGMA)", "choice": "choice(A, B, ...)",
}

// UnmarshalText reads a distribution.
func (d *Distribution) UnmarshalText(raw []byte) error {
	text := strings.ToLower(strings.TrimSpace(string(raw)))
	kind, rest, isCall := strings.Cut(text, "(")
	list, closed := strings.CutSuffix(rest, ")")
	parts := strings.Split(list, ",")
	switch kind = strings.TrimSpace(kind); {
	case !isCall:
		kind, parts = "choice", []string{text}
	case forms[kind] == "":
		return fmt.Errorf("%q is not uniform, exp, weibull, lognormal or choice", kind)
	case !closed:
		return fmt.Errorf("%q lacks its closing bracket; inside braces, put a distribution in quotes", text)
	case kind != "choice" && len(parts) != 1+strings.Count(forms[kind], ","):
		return fmt.Errorf("write %s", forms[kind])
	}
	*d = Distribution{kind: kind}
	for _, part := range parts {
		var a Amount
		if err := a.UnmarshalText([]byte(part)); err != nil {
			return err
		}
		d.args = append(d.args, float64(a))
	}
	if kind == "uniform" && d.args[0] > d.args[1] || kind == "weibull" && d.args[0] == 0 {
		return fmt.Errorf("%q is not a possible %s", text, forms[kind])
	}
	return nil
}

func (d Distribution) given() bool { return d.kind != "" }

// draw gives a value, or the fallback if no distribution was given.
func (d Distribution) draw(random *rand.Rand, fallback float64) float64 {
	switch d.kind {
	case "uniform":
		return d.args[0] + (d.args[1]-d.args[0])*random.Float64()
	case "exp":
		return d.args[0] * random.ExpFloat64()
	case "weibull":
		return d.args[1] * min(math.Pow(random.ExpFloat64(), 1/d.args[0]), maxAmount)
	case "lognormal":
		return d.args[0] * min(math.Exp(d.args[1]*random.NormFloat64()), maxAmount)
	case "weighted":
		at, _ := slices.BinarySearch(d.upTo, random.Float64()*d.upTo[len(d.upTo)-1])
		return d.args[at]
	case "choice":
		return d.args[random.IntN(len(d.args))]
	}
	return fallback
}

// longest keeps sums of times from overflowing.
const longest = 3650 * 24 * time.Hour

func seconds(s float64) time.Duration {
	return time.Duration(min(s, longest.Seconds()) * float64(time.Second))
}
