package report

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Plots are laid out here in the units of their SVG, and drawn by the template.
const (
	plotWidth = 520
	// A bar has its label to the left and its value to the right.
	barsLeft, barsRight, barHeight, maxLabel = 130, 385, 18, 20
	// Curves are drawn within these.
	curvesLeft, curvesRight, curvesTop, curvesBottom = 52, 500, 10, 210
)

// palette can be told apart with the common kinds of colour blindness.
var palette = []string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c7a00", "#555555"}

func colour(i int) string { return palette[i%len(palette)] }

type plot struct {
	Title, Note string
	// Empty says why there is nothing to draw.
	Empty         string
	Width, Height float64
	Rules         []rule
	Labels        []label
	Bars          []bar
	Curves        []curve
	Legend        []key
}

type rule struct{ X1, Y1, X2, Y2 float64 }

type label struct {
	X, Y         float64
	Anchor, Text string
}

type bar struct {
	X, Y, Width, Height float64
	Colour, Tip         string
	// Whisker is the path of the confidence interval.
	Whisker string
}

type curve struct {
	key
	// Line and Band are lists of points.
	Line, Band string
}

type key struct{ Name, Colour, Dashes string }

// An axis maps values from 0 up to a round number onto a stretch of the plot.
type axis struct{ step, top, from, to float64 }

func newAxis(most, from, to float64) axis {
	if most <= 0 {
		most = 1
	}
	step := math.Pow(10, math.Floor(math.Log10(most/5)))
	for _, times := range []float64{1, 2, 5, 10} {
		if most/(step*times) <= 5+1e-9 {
			step *= times
			break
		}
	}
	return axis{step, step * math.Ceil(most/step-1e-9), from, to}
}

func (a axis) at(v float64) float64 {
	return math.Round(10*(a.from+(a.to-a.from)*min(max(v/a.top, 0), 1))) / 10
}

func (a axis) ticks(yield func(at float64, text string) bool) {
	for i := 0.0; i*a.step < a.top+a.step/2; i++ {
		text := number(i * a.step)
		if v, prefix := humanize.ComputeSI(i * a.step); a.top >= 1e4 {
			text = number(v) + prefix
		}
		if !yield(a.at(i*a.step), text) {
			return
		}
	}
}

// A row is one label's estimates, one for each series.
type row struct {
	name   string
	values []Estimate
}

// barPlot draws each row's bars side by side. Estimates of nothing are left out.
func barPlot(title, note string, series []Series, rows []row) plot {
	p, most, y := plot{Title: title, Note: note, Width: plotWidth}, 0.0, 4.0
	for _, r := range rows {
		for _, e := range r.values {
			most = max(most, e.Mean+e.Margin)
		}
	}
	x, drawn := newAxis(most, barsLeft, barsRight), make([]bool, len(series))
	for _, r := range rows {
		top := y
		for i, e := range r.values {
			if e.N == 0 {
				continue
			}
			b := bar{X: barsLeft, Y: y, Width: x.at(e.Mean) - barsLeft, Height: barHeight - 3, Colour: colour(i), Tip: series[i].Name + ", " + r.name + ": " + e.String()}
			if e.Margin > 0 {
				b.Whisker = fmt.Sprintf("M%[1]g %[3]gv8m0 -4H%[2]gm0 -4v8", x.at(e.Mean-e.Margin), x.at(e.Mean+e.Margin), y+b.Height/2-4)
			}
			p.Bars, p.Labels = append(p.Bars, b), append(p.Labels, label{x.at(e.Mean+e.Margin) + 5, y + 12, "start", e.String()})
			y, drawn[i] = y+barHeight, true
		}
		if name := []rune(r.name); y > top {
			if len(name) > maxLabel {
				name = append(name[:maxLabel-1], '…')
			}
			p.Labels, y = append(p.Labels, label{barsLeft - 8, (top+y)/2 + 3, "end", string(name)}), y+8
		}
	}
	for at, text := range x.ticks {
		p.Rules, p.Labels = append(p.Rules, rule{at, 0, at, y}), append(p.Labels, label{at, y + 14, "middle", text})
	}
	for i, s := range series {
		if drawn[i] {
			p.Legend = append(p.Legend, key{Name: s.Name, Colour: colour(i)})
		}
	}
	if p.Height = y + 20; len(p.Bars) == 0 {
		p.Empty = "Not measured in these runs."
	}
	return p
}

// A function is a curve to draw. It has no value where N is 0.
type function struct {
	key
	at func(x float64) Estimate
}

const curveSteps = 160

// curvePlot draws functions from 0 to end. The vertical axis ends at ceiling, or if that is 0 where it must.
func curvePlot(title, note, across string, end, ceiling float64, functions []function) plot {
	p, most := plot{Title: title, Note: note, Width: plotWidth, Height: curvesBottom + 38}, ceiling
	values := make([][curveSteps + 1]Estimate, len(functions))
	for i, f := range functions {
		for step := range values[i] {
			if values[i][step] = f.at(end * float64(step) / curveSteps); ceiling == 0 {
				// A band from few seeds can be so wide that the curves would be flattened under it.
				e := values[i][step]
				most = max(most, e.Mean+min(e.Margin, e.Mean/2))
			}
		}
	}
	x, y := newAxis(end, curvesLeft, curvesRight), newAxis(most, curvesBottom, curvesTop)
	for at, text := range x.ticks {
		p.Rules, p.Labels = append(p.Rules, rule{at, curvesBottom, at, curvesBottom + 4}), append(p.Labels, label{at, curvesBottom + 17, "middle", text})
	}
	for at, text := range y.ticks {
		p.Rules, p.Labels = append(p.Rules, rule{curvesLeft, at, curvesRight, at}), append(p.Labels, label{curvesLeft - 6, at + 4, "end", text})
	}
	p.Labels = append(p.Labels, label{(curvesLeft + curvesRight) / 2, curvesBottom + 34, "middle", across})
	for i, f := range functions {
		var line, upper strings.Builder
		lower := ""
		for step, e := range values[i] {
			if at := x.at(end * float64(step) / curveSteps); e.N > 0 {
				fmt.Fprintf(&line, "%g,%g ", at, y.at(e.Mean))
				fmt.Fprintf(&upper, "%g,%g ", at, y.at(e.Mean+e.Margin))
				lower = fmt.Sprintf("%g,%g ", at, y.at(e.Mean-e.Margin)) + lower
			}
		}
		if lower != "" {
			p.Curves, p.Legend = append(p.Curves, curve{f.key, line.String(), upper.String() + lower}), append(p.Legend, f.key)
		}
	}
	if len(p.Curves) == 0 {
		p.Empty = "Not measured in these runs."
	}
	return p
}
