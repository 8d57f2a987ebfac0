package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/job"
)

// Each flag has the name of its key in a job file.
var (
	workFlags = [][2]string{
		{"name", "a `NAME` that stands for the job's id in other commands"},
		{"array", "a task for each number in `A-B`, or A-B:STEP"},
		{"each-line", "a task for each line of `FILE` (- for standard input)"},
		{"each-file", "a task for each file that matches `GLOB`, which travels with it; ** spans directories"},
		{"each-row", "a task for each row of a CSV `FILE`; {NAME} is a column"},
		{"each", "a task for each value in `NAME=a,b,c`; repeat it for a cross product"},
		{"shell", "run `SCRIPT` with /bin/sh instead of a command; values stay text"},
		{"env", "set `NAME=VALUE` in the tasks, which inherit nothing; NAME alone copies it from here"},
		{"input", "send a file or directory, `SRC[=DEST]`, to the tasks"},
		{"secret", "send a small file, `SRC[=DEST]`, that no node keeps after the job and that never comes back"},
		{"use", "use the folder that a worker shares as `NAME`; its bin comes first on PATH"},
		{"image", "run in the container `IMAGE`, on workers that allow containers"},
		{"network", "give the tasks a network, on workers that allow it (default none)"},
		{"checkpoint", fmt.Sprintf("save `DIR` when a task exits with status %d, and go on from it", job.CheckpointStatus)},
		{"gang", "run `N` tasks that all start together, or not at all; {} is a task's rank"},
		{"nodes", "the same, with each of the `N` tasks on a node of its own"},
		{"part", "add a part with needs of its own to the gang, `NAME:NODES[:REQUIRE]`; repeatable"},
		{"together", "a constraint `EXPR` on the gang's nodes, such as 'same(site)'; repeatable"},
		{"output", "fetch only `GLOB[=DEST]`, and fail a task without it (default every new or changed file)"},
		{"out-dir", "put each task's files in `DIR`/INDEX/ (default " + client.DefaultOutDir + ")"},
		{"stdout", "write the tasks' stdout to `FILE`, which may hold placeholders"},
		{"stderr", "write the tasks' stderr to `FILE`, which may hold placeholders"},
	}
	limitFlags = [][2]string{
		{"cpus", "`N` cores for each task (default 1)"},
		{"memory", "`SIZE` of memory that each task needs, such as 8G (default none set aside)"},
		{"disk", "`SIZE` of disk that each task needs (default none set aside)"},
		{"gpus", "`N` GPUs for each task (default 0)"},
		{"processes", fmt.Sprintf("fail a task with more than `N` processes and threads (default %d a core)", job.DefaultProcesses)},
		{"max-output", "fail a task that prints more than `SIZE` (default its disk limit)"},
		{"timeout", "fail a task that runs longer than `TIME`, such as 90s or 2h (default no limit)"},
		{"retries", "run a task that fails up to `N` more times (default 0)"},
		{"require", "use only workers that satisfy `EXPR`; see 'peergrid find --help'"},
		{"rank", "prefer the workers for which `EXPR` is highest"},
		{"min-trust", "use only workers that this node trusts at least to a `LEVEL` from 0 to 1 (default 0)"},
		{"estimate", "the `TIME` that one task is likely to take, as a hint to the scheduler"},
		{"qos", "the service `LEVEL`: best-effort, controlled or guaranteed (default best-effort)"},
		{"priority", "go before this node's jobs with a lower `N`, from -100 to 100 (default 0)"},
		{"optimize", "pick workers for `WHAT`: time, cost, reliability, or weights such as 'time=2,cost=1' (default time)"},
		{"deadline", "refuse the job unless it can finish by `WHEN`, such as 2h or 18:00; needs --estimate (default none)"},
		{"budget", "spend at most this many `CREDITS` (default no limit)"},
		{"value", "the `WORTH` of meeting the deadline, beside this node's other jobs (default 1)"},
		{"max-fails", "stop the job once `N` tasks have failed (default never)"},
		{"reservation", "run inside the reservation with this `ID`; see 'peergrid reserve'"},
		{"allow-guests", "let guests run the tasks, and so read the command and the inputs (default members only)"},
		{"verify", "`HOW` to check results: off, adaptive, or on N nodes each (default adaptive, for guests' alone)"},
		{"security", "use only workers of at least this `LEVEL`: low, medium, high or top (default low)"},
	}
)

// jobFlags are the settings of a command line, in order.
type jobFlags []setting

type setting struct{ key, value string }

func (f *jobFlags) register(flags *pflag.FlagSet, lists ...[][2]string) {
	for _, flag := range slices.Concat(lists...) {
		flags.Func(flag[0], flag[1], func(value string) error {
			*f = append(*f, setting{flag[0], value})
			return new(job.Draft).Set(flag[0], value)
		})
		if flag[0] == "network" || flag[0] == "allow-guests" {
			flags.Lookup(flag[0]).NoOptDefVal = "true"
		}
	}
}

// limits gives the limits that were set as a JSON object, those set to zero too.
func (f jobFlags) limits() (string, error) {
	var d job.Draft
	set := map[string]any{}
	for _, s := range f {
		if err := d.Set(s.key, s.value); err != nil {
			return "", err
		}
		set[strings.ReplaceAll(s.key, "-", "_")] = nil
	}
	limits := reflect.ValueOf(d.Limits)
	for _, field := range reflect.VisibleFields(limits.Type()) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if _, given := set[key]; given {
			set[key] = limits.FieldByIndex(field.Index).Interface()
		}
	}
	data, err := json.Marshal(set)
	return string(data), err
}

// draft makes a job from the flags and either a command after -- or a job file. base is what its paths are relative to.
func (f jobFlags) draft(cmd *cobra.Command, args []string) (d *job.Draft, base string, err error) {
	d, base = new(job.Draft), "."
	var command []string
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, command = args[:dash], args[dash:]
	}
	switch {
	case len(args) == 1 && isJobFile(args[0]) && (len(command) == 0 || !f.has("each-file", "input")):
		if d, err = job.Load(args[0]); err != nil {
			return nil, "", err
		}
		base = filepath.Dir(args[0])
	case len(args) > 0 && (len(command) > 0 || f.has("shell")):
		return nil, "", usageError("%q belongs to no flag; put a pattern in quotes, as in --each-file '*.txt', so that your shell leaves it alone", args[0])
	case len(args) > 0:
		return nil, "", usageError("put -- before the command, as in: %s -- %s", cmd.CommandPath(), strings.Join(args, " "))
	case len(command) == 0 && !f.has("shell"):
		return nil, "", usageError("there is nothing to run; give a command after --, as in '%s -- uname -a', or --shell SCRIPT, or a job file", cmd.CommandPath())
	}
	// The command line's items and command take the place of a job file's.
	if f.has("array", "each-line", "each-file", "each-row") {
		d.Array, d.EachLine, d.EachFile, d.EachRow = nil, "", nil, ""
	}
	if f.has("each") {
		d.Each = nil
	}
	if f.has("gang", "nodes", "part") && d.Gang != nil {
		d.Gang.Parts = nil
	}
	if len(command) > 0 || f.has("shell") {
		d.Command, d.Shell = command, ""
	}
	given := map[string]bool{}
	for _, s := range f {
		if given[s.key] && slices.Contains([]string{"array", "each-line", "each-row", "shell", "require"}, s.key) {
			return nil, "", usageError("--%s is given twice, and takes one value", s.key)
		}
		given[s.key] = true
		if base != "." && slices.Contains([]string{"each-line", "each-file", "each-row", "input", "secret"}, s.key) && s.value != "-" {
			here, err := os.Getwd()
			if err != nil {
				return nil, "", err
			}
			s.value = rooted(here, s)
		}
		if err := d.Set(s.key, s.value); err != nil {
			return nil, "", err
		}
	}
	return d, base, nil
}

// rooted makes the path in a flag absolute, and leaves any =DEST as it is.
func rooted(here string, s setting) string {
	in, err := job.ParseInput(s.value)
	if err != nil || strings.HasPrefix(s.key, "each") {
		return job.Locate(here, s.value)
	}
	escape := strings.NewReplacer("=", `\=`).Replace
	if in.Dest == "" {
		return escape(job.Locate(here, in.Source))
	}
	return escape(job.Locate(here, in.Source)) + "=" + escape(in.Dest)
}

func (f jobFlags) has(keys ...string) bool {
	return slices.ContainsFunc(f, func(s setting) bool { return slices.Contains(keys, s.key) })
}

func isJobFile(name string) bool {
	return name == "-" || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}
