package main

import (
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

type planJSON struct {
	Makespan   float64
	LowerBound float64 `json:"lower_bound"`
	Tasks      []struct {
		ID         any
		Machine    int
		Start, End float64
	}
}

// planFiles makes them in a new current directory.
func planFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	t.Setenv("PEERGRID_DIR", t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func planOf(t *testing.T, line string) (plan planJSON) {
	t.Helper()
	var stdout, stderr strings.Builder
	if status := execute(t.Context(), strings.Fields("plan --json "+line), &stdout, &stderr); status != 0 {
		t.Fatalf("%s: exit %d: %s", line, status, &stderr)
	}
	if err := json.Unmarshal([]byte(stdout.String()), &plan); err != nil {
		t.Fatal(err)
	}
	return plan
}

const planFork = `{"workflow": {"specification": {"tasks": [
{"id": "a", "children": ["b", "</title><script>&\u0000"], "outputFiles": ["f"]}, {"id": "b", "inputFiles": ["f"]}, {"id": "</title><script>&\u0000", "inputFiles": ["f"]}],
"files": [{"id": "f", "sizeInBytes": 2048}]},
"execution": {"tasks": [{"id": "a", "runtimeInSeconds": 2}, {"id": "b", "runtimeInSeconds": 8}, {"id": "</title><script>&\u0000", "runtimeInSeconds": 8}]}}}`

func TestPlan(t *testing.T) {
	planFiles(t, map[string]string{"m": "\ufeff3 2\r\n1 2\r\n4 inf\r\n1 2\r\n", "short": "2 2\n1 2 3", "w": planFork, "book": "PK\x03\x04\x00"})
	expect(t, "plan m --json", 0, `^{"policy":"default","makespan":4,"lower_bound":4,"solve_ms":[\d.]+,"tasks":\[{"id":0,"machine":1,"start":0,"end":2},{"id":1,"machine":0,`, "^$")
	expect(t, "plan m --policy minmin", 0, `Makespan +6\nLower bound +4\nGap +50.00%.*\n0 +6 +6 +3 +0, 1, 2\n`, "^$")
	expect(t, "plan m --compare", 0, `^POLICY.*\nqos-minmin +4 +0.00%.*\nminmin +6 +50.00%.*\nlower bound +4 `, "^$")
	expect(t, "plan m --compare --json", 0, `^\[{"policy":"anneal","makespan":4,`, "^$")
	for line, want := range map[string]float64{
		"m --policy heft": 4, "w --speeds 2x2": 5, "w --speeds 2,2 --bandwidth 1K/s": 7, "w --speeds 2,2 --bandwidth 100 --policy heft": 9,
	} {
		if got := planOf(t, line).Makespan; got != want {
			t.Errorf("%s: the makespan is %v, want %v", line, got, want)
		}
	}
	for line, want := range map[string]string{
		"absent":                           "absent: no such file",
		"short":                            "short: line 1 gives 2 tasks",
		"book":                             "not UTF-8 text",
		"m --policy best":                  "not one of anneal, default",
		"m --speeds 1,2":                   "m is a matrix",
		"m --iterations -1":                "0 or more",
		"m --gantt m":                      "ends in .svg",
		"m --gantt absent/m.svg":           "no such file",
		"w":                                "give its machines",
		"w --speeds 1,0":                   `"0" is not a speed`,
		"w --speeds 99999x1":               "at most 10,000 machines",
		"w --speeds 1 --policy mct":        "use --policy default or heft",
		"w --speeds 1 --bandwidth 0":       "not a rate above 0",
		"w --speeds 1 --bandwidth 100Mb/s": "bytes, not bits",
	} {
		expect(t, "plan "+line, 2, "^$", want)
	}
}

func TestPlanRepeatsBySeed(t *testing.T) {
	text, random := "200 8\n", rand.New(rand.NewPCG(1, 1))
	for range 1600 {
		text += fmt.Sprintln(random.Float64())
	}
	planFiles(t, map[string]string{"m": text})
	first := planOf(t, "m --seed 3 --iterations 50000")
	if !reflect.DeepEqual(first, planOf(t, "m --seed 3 --iterations 50000")) {
		t.Error("one seed gave two plans")
	}
	if minMin := planOf(t, "m --policy minmin"); first.Makespan >= minMin.Makespan || first.Makespan < first.LowerBound {
		t.Errorf("the makespan is %v, Min-Min's %v, and the bound %v", first.Makespan, minMin.Makespan, first.LowerBound)
	}
}

func TestNamesInAGanttChartStayText(t *testing.T) {
	planFiles(t, map[string]string{"w": planFork})
	planOf(t, "w --speeds 1,1 --gantt w.svg")
	svg, err := os.ReadFile("w.svg")
	var texts []string
	for tokens := xml.NewDecoder(strings.NewReader(string(svg))); err == nil; {
		var token xml.Token
		token, err = tokens.Token()
		if start, ok := token.(xml.StartElement); ok && !slices.Contains([]string{"svg", "rect", "text", "path", "title"}, start.Name.Local) {
			t.Errorf("the chart has a %s", start.Name.Local)
		} else if text, ok := token.(xml.CharData); ok {
			texts = append(texts, string(text))
		}
	}
	if !errors.Is(err, io.EOF) || !slices.Contains(texts, `</title><script>&\x00: 2 to 10`) {
		t.Errorf("%v: %q", err, texts)
	}
}

func TestPlanGivesTheScheduleOfTheHEFTPaper(t *testing.T) {
	data := os.Getenv("PEERGRID_DATA")
	if data == "" {
		t.Skip("PEERGRID_DATA does not name the folder with the paper's example")
	}
	table := func(name string) [][]string {
		text, err := os.ReadFile(filepath.Join(data, "workflows", "heft", name+".csv"))
		if err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		return rows[1:]
	}
	times, costs, want := table("task_exe_time"), table("task_connectivity"), table("expected_schedule")
	matrix := fmt.Sprintln(len(times), len(times[0])-1)
	var tasks, files, runs []string
	for i, row := range times {
		var children, inputs, outputs []string
		for j := range times {
			if bytes := costs[i][j+1]; bytes != "0" {
				children, outputs = append(children, fmt.Sprintf(`"%d"`, j)), append(outputs, fmt.Sprintf(`"%d-%d"`, i, j))
				files = append(files, fmt.Sprintf(`{"id": "%d-%d", "sizeInBytes": %s}`, i, j, bytes))
			} else if costs[j][i+1] != "0" {
				inputs = append(inputs, fmt.Sprintf(`"%d-%d"`, j, i))
			}
		}
		tasks = append(tasks, fmt.Sprintf(`{"id": "%d", "children": [%s], "inputFiles": [%s], "outputFiles": [%s]}`,
			i, strings.Join(children, ","), strings.Join(inputs, ","), strings.Join(outputs, ",")))
		runs, matrix = append(runs, fmt.Sprintf(`{"id": "%d", "runtimeInSeconds": 1}`, i)), matrix+strings.Join(row[1:], " ")+"\n"
	}
	planFiles(t, map[string]string{"times": matrix, "graph": fmt.Sprintf(`{"workflow": {"specification": {"tasks": [%s], "files": [%s]}, "execution": {"tasks": [%s]}}}`,
		strings.Join(tasks, ","), strings.Join(files, ","), strings.Join(runs, ","))})
	plan := planOf(t, "graph --times times --bandwidth 1 --policy heft")
	var got [][]string
	for _, task := range plan.Tasks {
		got = append(got, strings.Fields(fmt.Sprintln(task.ID, task.Machine, task.Start, task.End)))
	}
	if plan.Makespan != 80 || !reflect.DeepEqual(got, want) {
		t.Errorf("got a makespan of %v and %v, want 80 and %v", plan.Makespan, got, want)
	}
	if got := planOf(t, "graph --times times --bandwidth 1 --iterations 200000").Makespan; got > 73 {
		t.Errorf("the default takes %v, where 73 is possible", got)
	}
}
