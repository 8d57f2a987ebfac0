package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The chart's measures, in pixels.
const (
	ganttWidth, ganttLeft, ganttPlot, ganttTop = 1200, 110.0, 1050.0, 64.0
	ganttLetter                                = 6.7 // in the 11 px monospaced font
)

// ganttColours are told apart with any colour vision, and are light enough for black text. The last is for all other kinds.
var ganttColours = []string{"#77aadd", "#ee8866", "#44bb99", "#eedd88", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00", "#cccccc"}

// checkChartPath finds, before a long search, what would keep the chart from being written or make it cost a file.
func checkChartPath(path string, inputs ...string) error {
	if !strings.EqualFold(filepath.Ext(path), ".svg") || slices.Contains(inputs, path) {
		return fmt.Errorf("--gantt writes SVG, so give it a file of its own that ends in .svg, and not %s", path)
	}
	_, err := os.Stat(filepath.Dir(path))
	return err
}

type ganttChart struct {
	bytes.Buffer
	in *planInput
	planned
	// scale is pixels a second, and row the height of a machine.
	scale, row float64
}

func writeGantt(path string, in *planInput, p planned, bound float64) error {
	c := &ganttChart{in: in, planned: p, scale: ganttPlot / max(p.Makespan, 1e-300), row: max(2, min(26, math.Floor(1000/float64(in.machines()))))}
	bottom, kinds := ganttTop+c.row*float64(in.machines()), c.kinds()
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%g" viewBox="0 0 %[1]d %[2]g" font-family="monospace" font-size="11">`+"\n",
		ganttWidth, bottom+48+18*float64((len(kinds)+4)/5))
	fmt.Fprintln(c, `<rect width="100%" height="100%" fill="white"/>`)
	c.text(ganttLeft, 22, `font-size="15" font-weight="bold"`, fmt.Sprintf("%s: %s on %s", abridge(filepath.Base(in.name), 60), count(len(p.Slots), "task"), count(in.machines(), "machine")))
	c.text(ganttLeft, 42, "", fmt.Sprintf("policy %s, makespan %s, lower bound %s (dashed)", p.policy, figure(p.Makespan), figure(bound)))
	c.axis(bottom)
	for m, tasks := range p.byMachine(in.machines()) {
		c.machine(m, tasks, kinds)
	}
	fmt.Fprintf(c, `<path d="M%.1f %gV%g" stroke="#b00020" stroke-dasharray="5 3"/>`+"\n", ganttLeft+bound*c.scale, ganttTop-8, bottom+4)
	for i, kind := range kinds {
		x, y := ganttLeft+float64(i%5)*ganttPlot/5, bottom+40+18*float64(i/5)
		fmt.Fprintf(c, `<rect x="%g" y="%g" width="11" height="11" fill="%s"/>`, x, y, ganttColours[i])
		c.text(x+16, y+10, "", abridge(kind, 27))
	}
	fmt.Fprintln(c, "</svg>")
	return os.WriteFile(path, c.Bytes(), 0o666)
}

// kinds lists a workflow's kinds of task, those that take the most time first, for as long as there are colours.
func (c *ganttChart) kinds() (kinds []string) {
	if c.in.workflow == nil {
		return nil
	}
	times := map[string]float64{}
	for i, t := range c.in.workflow.Tasks {
		if _, seen := times[t.Kind]; !seen {
			kinds = append(kinds, t.Kind)
		}
		times[t.Kind] += c.Slots[i].End - c.Slots[i].Start
	}
	slices.SortStableFunc(kinds, func(a, b string) int { return cmp.Compare(times[b], times[a]) })
	if len(kinds) > len(ganttColours) {
		kinds = append(kinds[:len(ganttColours)-1], "all others")
	}
	return kinds
}

func (c *ganttChart) axis(bottom float64) {
	if c.Makespan < 1e-300 {
		return
	}
	step := math.Pow(10, math.Floor(math.Log10(c.Makespan/10)))
	for _, factor := range []float64{2, 2.5, 2} {
		if c.Makespan/step > 10 {
			step *= factor
		}
	}
	for i := 0.0; i*step <= c.Makespan; i++ {
		x := ganttLeft + i*step*c.scale
		fmt.Fprintf(c, `<path d="M%.1f %gV%g" stroke="#ddd"/>`, x, ganttTop, bottom+4)
		c.text(x, bottom+18, `text-anchor="middle"`, figure(i*step))
	}
	c.text(ganttLeft-24, bottom+18, `text-anchor="end"`, "time")
}

func (c *ganttChart) machine(m int, tasks []int, kinds []string) {
	y, height := ganttTop+float64(m)*c.row, math.Ceil(c.row*0.8)
	if every := int(math.Ceil(12 / c.row)); m%every == 0 {
		label := "machine " + strconv.Itoa(m)
		if c.in.speeds != nil {
			label = fmt.Sprintf("%d (×%.4g)", m, c.in.speeds[m])
		}
		c.text(ganttLeft-8, y+height/2+4, `text-anchor="end"`, label)
	}
	for i := 0; len(tasks) > 0; i++ {
		// Tasks that fall within one pixel share a bar, so the file's size is bounded by the picture's.
		first, n := c.Slots[tasks[0]], 1
		for n < len(tasks) && (c.Slots[tasks[n]].End-first.Start)*c.scale < 1 {
			n++
		}
		end, name, colour := c.Slots[tasks[n-1]].End, c.in.id(tasks[0]), ganttColours[i%2*5]
		if kinds != nil {
			colour = ganttColours[(slices.Index(kinds, c.in.workflow.Tasks[tasks[0]].Kind)+len(ganttColours))%len(ganttColours)]
		}
		if n > 1 {
			name += fmt.Sprintf(" and %d more", n-1)
		}
		x, width := ganttLeft+first.Start*c.scale, (end-first.Start)*c.scale
		drawn := max(width, 0.5)
		if width > 3 {
			drawn -= 0.8 // parts it from the next
		}
		fmt.Fprintf(c, `<rect x="%.1f" y="%g" width="%.1f" height="%g" fill="%s"><title>%s: %s to %s</title></rect>`+"\n",
			x, y, drawn, height, colour, markupText(name), figure(first.Start), figure(end))
		if name = printable(name); height >= 12 && float64(utf8.RuneCountInString(name))*ganttLetter+4 < width {
			c.text(x+width/2, y+height/2+4, `text-anchor="middle" pointer-events="none"`, name)
		}
		tasks = tasks[n:]
	}
}

func (c *ganttChart) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, markupText(text))
}

// markupText also spells out the characters that XML forbids.
func markupText(text string) string { return html.EscapeString(printable(text)) }

func abridge(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}
