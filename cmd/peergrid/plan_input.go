package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched/batch"
	"github.com/peergrid/peergrid/sched/dag"
)

// planInput is either a matrix, or a workflow with its graph.
type planInput struct {
	name string
	// seconds is by task, then machine.
	seconds  [][]float64
	matrix   *batch.Problem
	workflow *dag.Workflow
	graph    *dag.Problem
	// speeds is nil unless they were given.
	speeds []float64
}

// planMachines is the flags that say what a workflow runs on.
type planMachines struct{ speeds, times, bandwidth string }

func (in *planInput) machines() int { return len(in.seconds[0]) }

func (in *planInput) id(task int) string {
	if in.workflow != nil {
		return in.workflow.Tasks[task].ID
	}
	return strconv.Itoa(task)
}

func readPlanInput(path string, on planMachines) (*planInput, error) {
	in := &planInput{name: path}
	if path == "-" {
		in.name = "standard input"
	}
	data, err := readPlanFile(path)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) || bytes.Contains(data, []byte(`"workflow":`)) {
		if in.workflow, err = dag.ParseWfFormat(data); err != nil {
			return nil, fmt.Errorf("%s: %w", in.name, err)
		}
		return in, in.place(on)
	}
	if in.matrix, err = batch.ParseMatrix(string(data)); err != nil {
		return nil, fmt.Errorf("%s: %w", in.name, err)
	}
	if on != (planMachines{}) {
		return nil, fmt.Errorf("--speeds, --times and --bandwidth are for a workflow, and %s is a matrix", in.name)
	}
	for _, class := range in.matrix.Classes {
		in.seconds = append(in.seconds, class.Seconds)
	}
	return in, nil
}

func readPlanFile(path string) (data []byte, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	tooLarge := fmt.Errorf("%s is over the limit of %s", path, job.Size(dag.MaxFile))
	if info, err := file.Stat(); err == nil && info.Size() > dag.MaxFile {
		return nil, tooLarge
	}
	switch data, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), dag.MaxFile+1)); {
	case len(data) > dag.MaxFile:
		return nil, tooLarge
	case bytes.IndexByte(data, 0) >= 0:
		return nil, fmt.Errorf(`%s is not UTF-8 text; unpack it, or in a spreadsheet save it as "CSV UTF-8"`, path)
	}
	return data, err
}

// place works out the workflow's times on the machines.
func (in *planInput) place(on planMachines) error {
	bandwidth, err := parseBandwidth(on.bandwidth)
	switch {
	case err != nil:
	case bandwidth > 0 && in.workflow.Unsized != "":
		err = fmt.Errorf("%s: --bandwidth needs the sizeInBytes of the file %q in workflow.specification.files", in.name, in.workflow.Unsized)
	case (on.speeds == "") == (on.times == ""):
		err = fmt.Errorf("%s is a workflow, so give its machines: either --speeds, as in --speeds 1,1,2,4, or --times", in.name)
	case on.times != "":
		err = in.readTimes(on.times)
	default:
		err = in.scaleTimes(on.speeds)
	}
	if err == nil {
		in.graph, err = dag.NewProblem(in.seconds, in.workflow.Edges(bandwidth))
	}
	return err
}

func (in *planInput) readTimes(path string) error {
	times, err := readPlanInput(path, planMachines{})
	if err != nil {
		return fmt.Errorf("--times takes a matrix: %w", err)
	}
	if in.seconds = times.seconds; len(in.seconds) != len(in.workflow.Tasks) {
		return fmt.Errorf("%s has %s, and %s has %d", times.name, count(len(in.seconds), "task"), in.name, len(in.workflow.Tasks))
	}
	return nil
}

var speedEntry = regexp.MustCompile(`^(?:([1-9]\d*)x)?([\d.eE+-]+)$`)

func (in *planInput) scaleTimes(list string) error {
	for entry := range strings.SplitSeq(list, ",") {
		parts := append(speedEntry.FindStringSubmatch(strings.TrimSpace(entry)), "", "", "")
		speed, err := strconv.ParseFloat(parts[2], 64)
		if err != nil || speed < 1e-9 || speed > 1e15 {
			return fmt.Errorf("--speeds: %q is not a speed above 0 (from 1e-9 to 1e15), nor a count of such machines as in 16x2.5", entry)
		}
		n, err := strconv.Atoi(cmp.Or(parts[1], "1"))
		if err != nil || n > batch.MaxMachines-len(in.speeds) {
			return fmt.Errorf("--speeds: there are at most %s", count(batch.MaxMachines, "machine"))
		}
		in.speeds = append(in.speeds, slices.Repeat([]float64{speed}, n)...)
	}
	if err := batch.CheckSize(len(in.workflow.Tasks), len(in.speeds)); err != nil {
		return err
	}
	for _, task := range in.workflow.Tasks {
		times := make([]float64, len(in.speeds))
		for m, speed := range in.speeds {
			times[m] = task.Seconds / speed
		}
		in.seconds = append(in.seconds, times)
	}
	return nil
}

// parseBandwidth gives bytes a second, and 0 for no text.
func parseBandwidth(text string) (float64, error) {
	if text == "" {
		return 0, nil
	}
	amount := strings.TrimSuffix(text, "/s")
	if strings.HasSuffix(text, "b/s") && strings.ContainsAny(text, "kKMGT") || strings.HasSuffix(amount, "bit") || strings.HasSuffix(text, "bps") {
		return 0, errors.New("--bandwidth counts bytes, not bits: for 1 Gbit/s write 125e6")
	}
	rate, err := strconv.ParseFloat(amount, 64)
	if size, sizeErr := job.ParseSize(amount); err != nil && sizeErr == nil {
		rate, err = float64(size), nil
	}
	if err != nil || !(rate >= 1e-9) {
		return 0, fmt.Errorf("--bandwidth: %q is not a rate above 0; write bytes a second, such as 125e6 or 100M, or leave it out for free transfers", text)
	}
	return rate, nil
}
