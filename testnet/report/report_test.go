package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/testnet/scenario"
)

func run(policy string, seed uint64, makespan float64) scenario.Result {
	return scenario.Result{
		Version: "v1.2.3", Scenario: "trial", Source: "machines: []", Policy: policy, Seed: seed, Player: "sim", Makespan: makespan, Elapsed: makespan,
		Grids:    []scenario.GridLoad{{Name: "node1", Utilisation: 0.5}},
		Messages: []scenario.Messages{{Kind: "ad", Count: 7, Bytes: 700}},
		Timeline: []scenario.Sample{{Waiting: 4}, {At: makespan / 2, Running: 4}, {At: makespan}},
		Trust:    []scenario.TrustSample{{Group: "lab", Trust: 0.5}, {At: makespan, Group: "lab", Trust: 0.9}},
	}
}

func pageOf(t *testing.T, results ...scenario.Result) string {
	t.Helper()
	var page strings.Builder
	if err := HTML(&page, results); err != nil {
		t.Fatal(err)
	}
	for _, bad := range []string{"NaN", "Inf", "ZgotmplZ", "<script", "href=", "src="} {
		if strings.Contains(page.String(), bad) {
			t.Errorf("the page holds %s", bad)
		}
	}
	return page.String()
}

func TestConfidenceIntervals(t *testing.T) {
	// The values 1 to n have a variance of n(n+1)/12.
	for n, student := range map[int]float64{2: 12.706, 5: 2.776, 11: 2.228, 12: 2.201, 31: 2.042, 121: 1.980} {
		var values []float64
		for i := range n {
			values = append(values, float64(i+1))
		}
		got, want := estimate(values), student*math.Sqrt(float64(n+1)/12)
		if math.Abs(got.Mean-float64(n+1)/2) > 1e-9 || math.Abs(got.Margin/want-1) > 0.002 {
			t.Errorf("1 to %d give %+v, want a margin of %g", n, got, want)
		}
	}
	if got := estimate([]float64{1234.5}).String(); got != "1,235" {
		t.Errorf("one value gives %s", got)
	}
}

func TestTheFilesHoldEveryRun(t *testing.T) {
	dir, results := filepath.Join(t.TempDir(), "new"), []scenario.Result{run("a", 1, 10), run("b", 1, 30), run("a", math.MaxUint64, 12)}
	if err := Write(dir, results); err != nil {
		t.Fatal(err)
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var back []scenario.Result
	if err := json.Unmarshal(read(JSONFile), &back); err != nil || !reflect.DeepEqual(back, results) {
		t.Errorf("the JSON gives %v (%v)", back, err)
	}
	rows, err := csv.NewReader(bytes.NewReader(read(CSVFile))).ReadAll()
	if err != nil || len(rows) != 4 {
		t.Fatalf("the CSV has %d rows (%v)", len(rows), err)
	}
	for column, want := range map[string]string{"version": "v1.2.3", "seed": "18446744073709551615", "makespan": "12", "messages": "7", "member_traffic": ""} {
		if got := rows[3][slices.Index(rows[0], column)]; got != want {
			t.Errorf("%s is %q, want %q", column, got, want)
		}
	}
	page := string(read(HTMLFile))
	for _, want := range []string{"v1.2.3", "18446744073709551615", "machines: []", "a, makespan: 11 ± 12.8", "b, makespan: 30<"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if plots := strings.Count(page, `role="img"`); plots != 8 {
		t.Errorf("the page has %d plots", plots)
	}
}

func TestTextStaysText(t *testing.T) {
	const markup = `"><script>alert(1)</script>`
	r := run(markup, 1, 10)
	r.Scenario, r.Source, r.Violations = " =1+1,\n2", "</pre>"+markup, []string{"@" + markup}
	r.Grids[0].Site, r.Messages[0].Kind, r.Trust[0].Group = markup, markup, markup
	pageOf(t, r)
	var text bytes.Buffer
	if err := CSV(&text, []scenario.Result{r}); err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(&text).ReadAll()
	if err != nil || rows[1][1] != "' =1+1,\n2" || rows[1][2] != markup || rows[1][len(rows[1])-1] != "'@"+markup {
		t.Errorf("the CSV is %q (%v)", rows, err)
	}
}

func TestRunsWithLittleOrMuchToPlot(t *testing.T) {
	pageOf(t)
	if page := pageOf(t, scenario.Result{}); !strings.Contains(page, "Not measured") {
		t.Error("the page does not say what is missing")
	}
	large := run("a", 1, 1e6)
	for i := range 2000 {
		large.Grids = append(large.Grids, scenario.GridLoad{Name: fmt.Sprint("n", i), Utilisation: float64(i) / 2000})
	}
	if page := pageOf(t, large); !strings.Contains(page, "busiest first") || !strings.Contains(page, ">days<") || len(page) > 100<<10 {
		t.Errorf("2,000 grids over 11 days give a page of %d bytes, or the wrong axes", len(page))
	}
}
