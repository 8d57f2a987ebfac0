package report

import (
	"cmp"
	_ "embed" // For the template.
	"html/template"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/peergrid/peergrid/testnet/scenario"
)

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{"number": number}).Parse(pageText))

type page struct {
	Title, Versions string
	Series          []Series
	Metrics         []scenario.Metric
	Plots           []plot
	Runs            []scenario.Result
	// Sources has one run of each scenario's text.
	Sources []scenario.Result
}

// HTML writes a page with plots, which has no script and loads nothing.
func HTML(w io.Writer, results []scenario.Result) error {
	all := Group(results)
	p := page{Series: all, Runs: results, Metrics: scenario.Result{}.Metrics()}
	var titles, versions []string
	for _, r := range results {
		titles, versions = appendNew(titles, r.Scenario), appendNew(versions, r.Version)
		if !slices.ContainsFunc(p.Sources, func(s scenario.Result) bool { return s.Source == r.Source }) {
			p.Sources = append(p.Sources, r)
		}
	}
	p.Title, p.Versions = strings.Join(titles, ", "), strings.Join(versions, ", ")
	metric := func(name, metric string) row {
		return rowOf(name, all, func(r scenario.Result) (float64, bool) { return r.Measured(metric) })
	}
	p.Plots = []plot{
		barPlot("Makespan", "Seconds from the first job's arrival to the last result", all, []row{metric("makespan", "makespan")}),
		barPlot("Utilisation", "Share of all slots' time that went into results", all, []row{metric("utilisation", "utilisation")}),
		barPlot("Waiting", "Seconds from a job's arrival to the start of each task", all,
			[]row{metric("mean", "wait_mean"), metric("median", "wait_median"), metric("95th percentile", "wait_p95")}),
		messagePlot(all),
		loadPlot("Tasks waiting", all, func(s scenario.Sample) int { return s.Waiting }),
		loadPlot("Tasks running", all, func(s scenario.Sample) int { return s.Running }),
		gridPlot(all),
		trustPlot(all),
	}
	return pageTemplate.Execute(w, p)
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func rowOf(name string, all []Series, value func(scenario.Result) (float64, bool)) row {
	r := row{name: name}
	for _, s := range all {
		r.values = append(r.values, s.estimate(value))
	}
	return r
}

// eachRun visits the runs of every series.
func eachRun(all []Series, visit func(scenario.Result)) {
	for _, s := range all {
		for _, r := range s.Runs {
			visit(r)
		}
	}
}

func messagePlot(all []Series) plot {
	var kinds []string
	eachRun(all, func(r scenario.Result) {
		for _, m := range r.Messages {
			if m.Count > 0 {
				kinds = appendNew(kinds, m.Kind)
			}
		}
	})
	var rows []row
	for _, kind := range kinds {
		rows = append(rows, rowOf(kind, all, func(r scenario.Result) (float64, bool) {
			i := slices.IndexFunc(r.Messages, func(m scenario.Messages) bool { return m.Kind == kind })
			if i < 0 {
				return 0, false
			}
			return float64(r.Messages[i].Count), true
		}))
	}
	return barPlot("Messages", "Sent by all nodes, by kind", all, rows)
}

// timeAxis gives the length of the longest run, in a unit that suits it.
func timeAxis(all []Series) (end, unit float64, name string) {
	eachRun(all, func(r scenario.Result) { end = max(end, r.Elapsed) })
	switch {
	case end > 4*86400:
		return end / 86400, 86400, "days"
	case end > 4*3600:
		return end / 3600, 3600, "hours"
	case end > 10*60:
		return end / 60, 60, "minutes"
	}
	return end, 1, "seconds"
}

// during is the series, or no runs once its longest has ended. Until then, shorter runs keep their last values.
func (s Series) during(at float64) Series {
	if slices.ContainsFunc(s.Runs, func(r scenario.Result) bool { return at <= r.Elapsed*(1+1e-9) }) {
		return s
	}
	return Series{}
}

func loadPlot(title string, all []Series, value func(scenario.Sample) int) plot {
	end, unit, across := timeAxis(all)
	var functions []function
	for i, s := range all {
		functions = append(functions, function{key{Name: s.Name, Colour: colour(i)}, func(x float64) Estimate {
			return s.during(x * unit).estimate(func(r scenario.Result) (float64, bool) {
				after := sort.Search(len(r.Timeline), func(i int) bool { return r.Timeline[i].At > x*unit })
				if after == 0 {
					return 0, false
				}
				return float64(value(r.Timeline[after-1])), true
			})
		}})
	}
	return curvePlot(title, "Over time", across, end, 0, functions)
}

// maxGridBars is how many bars can be read. Past it, grids are drawn as a curve, by rank.
const maxGridBars = 24

func gridPlot(all []Series) plot {
	const title = "Load per grid"
	// A site names a grid alike in every run, if it has only one.
	name := func(r scenario.Result, g scenario.GridLoad) string {
		if g.Site == "" || slices.ContainsFunc(r.Grids, func(other scenario.GridLoad) bool { return other.Site == g.Site && other.Name != g.Name }) {
			return "grid of " + g.Name
		}
		return g.Site
	}
	var names []string
	eachRun(all, func(r scenario.Result) {
		for _, g := range r.Grids {
			if len(names) <= maxGridBars {
				names = appendNew(names, name(r, g))
			}
		}
	})
	if len(names)*len(all) <= maxGridBars {
		var rows []row
		for _, grid := range names {
			rows = append(rows, rowOf(grid, all, func(r scenario.Result) (float64, bool) {
				i := slices.IndexFunc(r.Grids, func(g scenario.GridLoad) bool { return name(r, g) == grid })
				if i < 0 {
					return 0, false
				}
				return r.Grids[i].Utilisation, true
			}))
		}
		return barPlot(title, "Utilisation of each grid's slots", all, rows)
	}
	var functions []function
	for i, s := range all {
		ranked := Series{Runs: slices.Clone(s.Runs)}
		for i, r := range ranked.Runs {
			ranked.Runs[i].Grids = slices.SortedFunc(slices.Values(r.Grids), func(a, b scenario.GridLoad) int { return cmp.Compare(b.Utilisation, a.Utilisation) })
		}
		functions = append(functions, function{key{Name: s.Name, Colour: colour(i)}, func(percent float64) Estimate {
			return ranked.estimate(func(r scenario.Result) (float64, bool) {
				if len(r.Grids) == 0 {
					return 0, false
				}
				return r.Grids[min(int(percent/100*float64(len(r.Grids))), len(r.Grids)-1)].Utilisation, true
			})
		}})
	}
	return curvePlot(title, "Utilisation of each grid's slots", "per cent of grids, busiest first", 100, 1, functions)
}

// dashes tell the series apart where colour is taken by the groups.
var dashes = []string{"", "7 4", "2 3", "10 3 2 3"}

func trustPlot(all []Series) plot {
	end, unit, across := timeAxis(all)
	var groups []string
	eachRun(all, func(r scenario.Result) {
		for _, sample := range r.Trust {
			groups = appendNew(groups, sample.Group)
		}
	})
	var functions []function
	for g, group := range groups {
		for i, s := range all {
			k := key{group, colour(g), dashes[i%len(dashes)]}
			if len(all) > 1 {
				k.Name += ", " + s.Name
			}
			functions = append(functions, function{k, func(x float64) Estimate {
				return s.during(x * unit).estimate(func(r scenario.Result) (trust float64, known bool) {
					for _, sample := range r.Trust {
						if sample.Group == group && sample.At <= x*unit*(1+1e-9) {
							trust, known = sample.Trust, true
						}
					}
					return trust, known
				})
			}})
		}
	}
	return curvePlot("Trust over time", "The owners' mean trust in each group of machines", across, end, 1, functions)
}
