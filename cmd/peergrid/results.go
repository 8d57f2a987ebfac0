package main

import (
	"context"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
)

// results sends what tasks printed to the console, or with --json into an array of tasks.
type results struct {
	client.FetchOptions
	onTask func(*apiv1.Task)

	array          *jsonArray // nil without --json
	stdout, stderr capture
}

// maxCapture bounds the memory that one task's output takes on its way into a JSON string.
const maxCapture = 16 << 20

type capture struct {
	text      []byte
	truncated bool
}

func (c *capture) Write(data []byte) (int, error) {
	room := maxCapture - len(c.text)
	c.text = append(c.text, data[:min(room, len(data))]...)
	c.truncated = c.truncated || len(data) > room
	return len(data), nil
}

func (a *app) newResults(logs bool) *results {
	r := new(results)
	if a.json {
		r.array = newJSONArray(a.stdout)
	}
	switch {
	case logs && a.json:
		r.Stdout, r.Stderr = &r.stdout, &r.stderr
		r.OnRestart = func(stream io.Writer) { *stream.(*capture) = capture{} }
	case logs:
		r.Stdout, r.Stderr = a.stdout, a.stderr
	}
	return r
}

// fetch gets the results of ref, which names j.
func (r *results) fetch(ctx context.Context, c *client.Client, ref string, j *apiv1.Job) (*client.Fetched, error) {
	r.OnTask = func(task *apiv1.Task, files []string) error {
		if r.onTask != nil {
			r.onTask(task)
		}
		if r.array == nil {
			return nil
		}
		o := fields(task)
		if r.Stdout != nil {
			o = append(o, member{"stdout", string(r.stdout.text)}, member{"stderr", string(r.stderr.text)},
				member{"truncated", r.stdout.truncated || r.stderr.truncated})
			r.stdout, r.stderr = capture{}, capture{}
		}
		if r.Save {
			o = append(o, member{"files", append([]string{}, files...)})
		}
		return r.array.add(o)
	}
	if r.onTask == nil && r.array == nil {
		r.OnTask = nil // With one, what is printed is flushed after each task.
	}
	if len(j.Steps) == 0 {
		return c.Fetch(ctx, ref, r.FetchOptions)
	}
	opts := r.FetchOptions
	// A flow's files are sure only once it has ended, and what its tasks print need not wait for that.
	if opts.Follow && opts.Save && opts.Stdout != nil && r.array == nil {
		logs := opts
		logs.Save, logs.SaveLater = false, true
		if fetched, err := c.FetchFlow(ctx, j, logs); err != nil {
			return fetched, err
		}
		opts.Stdout, opts.Stderr, opts.OnTask = nil, nil, nil
	}
	return c.FetchFlow(ctx, j, opts)
}

// fetchOperands fetches JOB [INDEX], and says if tasks were left out.
func (a *app) fetchOperands(ctx context.Context, r *results, args []string) (*client.Fetched, error) {
	if len(args) > 1 {
		index, err := strconv.ParseInt(args[1], 10, 64)
		if err != nil {
			return nil, usageError("%q is not a task's index; 'peergrid tasks %s' lists them", args[1], args[0])
		}
		r.Index = &index
	}
	c := a.client()
	j, err := c.Jobs.GetJob(ctx, &apiv1.JobRef{Job: args[0]})
	if err != nil {
		return nil, err
	}
	if len(j.Steps) > 0 && r.Index != nil {
		return nil, usageError("a flow's tasks are numbered within their steps; name one, as in %s/%s %s", args[0], j.Steps[0].Name, args[1])
	}
	if len(j.Steps) > 1 && r.StdoutFile+r.StderrFile != "" {
		return nil, usageError("--stdout and --stderr take one step of a flow, as in %s/%s", args[0], j.Steps[0].Name)
	}
	fetched, err := r.fetch(ctx, c, args[0], j)
	if err == nil && a.json {
		err = r.array.end("")
	}
	if err == nil && fetched.Tasks < fetched.Wanted && !client.Ended(j) {
		a.say("left out %s still to end; -f waits for the rest", count(fetched.Wanted-fetched.Tasks, "task"))
	}
	return fetched, err
}

// reportFiles says where the files are, and fails if any is not in its place.
func (a *app) reportFiles(fetched *client.Fetched, local bool) error {
	if fetched.Files > 0 {
		place := ""
		if fetched.OutDir != "" {
			place = " to " + strings.TrimSuffix(fetched.OutDir, string(filepath.Separator)) + string(filepath.Separator)
		}
		a.say("fetched %s%s", count(fetched.Files, "file"), place)
	}
	if fetched.Unsaved == 0 {
		return nil
	}
	for _, problem := range fetched.Problems {
		a.say("%v", problem)
	}
	next := "'peergrid get " + fetched.Job + " --out-dir DIR' fetches elsewhere"
	switch {
	case local:
		next = "use --force to overwrite, or another --out-dir"
	case fetched.Taken > 0:
		next = "'peergrid get " + fetched.Job + " --force' overwrites, and --out-dir DIR fetches elsewhere"
	}
	a.say("%s could not be put in place; %s", count(fetched.Unsaved, "file"), next)
	return exitError{status: exitFailed}
}

func logsCommand(a *app) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:     "logs JOB [INDEX]",
		Short:   "Print what a job's tasks printed",
		Long:    "Print the stdout and stderr of the tasks that have ended, each whole and in task order. JOB/STEP names one step of a flow.",
		Example: "  peergrid logs last\n  peergrid logs last/align 3\n  peergrid logs -f sweep 17",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			r := a.newResults(true)
			r.Follow = follow
			_, err := a.fetchOperands(cmd.Context(), r, args)
			return err
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for the tasks; a single task prints as it runs")
	return cmd
}

func getCommand(a *app) *cobra.Command {
	var opts client.FetchOptions
	var force bool
	cmd := &cobra.Command{
		Use:   "get JOB [INDEX]",
		Short: "Fetch the files that a job's tasks wrote",
		Long: `Fetch the files of the tasks that have ended, failed ones too, into DIR/INDEX/ or where the job sends them.
A flow's results land in DIR/STEP/. JOB/STEP names one of its steps, and then also fetches the files of failed tasks.
A file that is there already and differs is left alone, and the exit status is 1.`,
		Example: "  peergrid get last\n  peergrid get sweep --out-dir run2 --stdout 'run2/{index}.txt'",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			r := a.newResults(false)
			r.FetchOptions, r.Save = opts, true
			if force {
				r.Existing = client.Replace
			}
			failed := 0
			r.onTask = func(task *apiv1.Task) {
				if task.State != "done" {
					failed++
				}
			}
			fetched, err := a.fetchOperands(ctx, r, args)
			if err != nil {
				return err
			}
			if failed > 0 {
				a.say("%s did not succeed, so files may be missing or incomplete; see 'peergrid why %s'", count(failed, "task"), fetched.Job)
			}
			if fetched.Files+fetched.Unsaved == 0 && fetched.Tasks > 0 {
				a.say("the tasks wrote no files; 'peergrid logs %s' gives what they printed", fetched.Job)
			}
			return a.reportFiles(fetched, false)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.OutDir, "out-dir", "", "put each task's files in `DIR`/INDEX/ (default the job's, or "+client.DefaultOutDir+")")
	flags.StringVar(&opts.StdoutFile, "stdout", "", "write the tasks' stdout to `FILE`, which may hold placeholders")
	flags.StringVar(&opts.StderrFile, "stderr", "", "write the tasks' stderr to `FILE`, which may hold placeholders")
	flags.BoolVar(&force, "force", false, "overwrite files that differ from the results")
	flags.BoolVarP(&opts.Follow, "follow", "f", false, "wait for the tasks, and fetch their files as they end")
	return cmd
}
