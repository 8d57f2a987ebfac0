// Package report writes the results of experiments as JSON, as CSV, and as one HTML page that needs no other file.
// Runs of one scenario, policy and player are compared as a series, with a 95% confidence interval over their seeds.
package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// The files that Write makes.
const (
	JSONFile = "results.json"
	CSVFile  = "results.csv"
	HTMLFile = "report.html"
)

// Write puts all three forms in a directory, which it makes if need be. They replace those of an earlier report.
func Write(dir string, results []scenario.Result) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	var errs []error
	for name, write := range map[string]func(io.Writer, []scenario.Result) error{JSONFile: JSON, CSVFile: CSV, HTMLFile: HTML} {
		var text bytes.Buffer
		err := write(&text, results)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), text.Bytes(), 0o666)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// JSON writes an array with all that is known of each run.
func JSON(w io.Writer, results []scenario.Result) error {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(append([]scenario.Result{}, results...))
}

// CSV writes a row for each run. A figure that the player did not measure is empty.
func CSV(w io.Writer, results []scenario.Result) error {
	header := []string{"version", "scenario", "policy", "player", "seed", "nodes", "slots", "jobs", "tasks"}
	for _, m := range (scenario.Result{}).Metrics() {
		header = append(header, m.Name)
	}
	rows := [][]string{append(header, "violations")}
	for _, r := range results {
		row := []string{job.Cell(r.Version), job.Cell(r.Scenario), job.Cell(r.Policy), job.Cell(r.Player)}
		for _, n := range []any{r.Seed, r.Nodes, r.Slots, r.Jobs, r.Tasks} {
			row = append(row, fmt.Sprint(n))
		}
		for _, m := range r.Metrics() {
			cell := ""
			if _, ok := r.Measured(m.Name); ok {
				cell = strconv.FormatFloat(m.Value, 'f', -1, 64)
			}
			row = append(row, cell)
		}
		rows = append(rows, append(row, job.Cell(strings.Join(r.Violations, "; "))))
	}
	return csv.NewWriter(w).WriteAll(rows)
}
