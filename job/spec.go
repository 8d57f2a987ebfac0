// Package job describes work: a command, the items that turn it into tasks, and what each task needs.
//
// A Draft is a job as its author writes it, with flags or in a job file, and may refer to files. A Spec is the
// same job with its items read in, so that it means the same on every machine. This package decides what
// the command, environment and outputs of each task are. Where and when a task runs is left to others.
package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// Limits are what each task needs and may use. Zero means unset. A retry may change them.
type Limits struct {
	// CPUs is 1 if unset.
	CPUs   int  `json:"cpus,omitempty"`
	Memory Size `json:"memory,omitempty"`
	Disk   Size `json:"disk,omitempty"`
	GPUs   int  `json:"gpus,omitempty"`
	// Processes bounds a task's processes and threads, and MaxOutput its stdout and stderr together.
	Processes int  `json:"processes,omitempty"`
	MaxOutput Size `json:"max_output,omitempty"`
	// Timeout bounds one attempt.
	Timeout Duration `json:"timeout,omitempty"`
	// Retries is how often a task whose command fails is run again.
	Retries int `json:"retries,omitempty"`
	// Require and Rank are expressions over a worker's ad. This package does not look inside them.
	Require  string  `json:"require,omitempty"`
	Rank     string  `json:"rank,omitempty"`
	MinTrust float64 `json:"min_trust,omitempty"`
	// Estimate is the author's guess at how long one task runs.
	Estimate Duration `json:"estimate,omitempty"`
	Service
	Safety
}

// Spec is a job whose items are data. Once it has been validated, only its Name, Limits, OS, Arch and Program
// may change without another call of Validate. The other methods only read it, and are safe for concurrent use.
type Spec struct {
	Name string `json:"name,omitempty"`
	Limits

	// OS and Arch are the GOOS and GOARCH of a binary that travels with the job.
	OS   string `json:"os,omitempty"`
	Arch string `json:"arch,omitempty"`
	// Program is the base name of a program that a worker must have installed.
	Program string `json:"program,omitempty"`

	// WASI says that the program is a WebAssembly module, and Image names a container image to run in. Otherwise it is native.
	WASI  bool   `json:"wasi,omitempty"`
	Image string `json:"image,omitempty"`
	// Network asks for one, and Use for folders that a worker shares.
	Network bool     `json:"network,omitempty"`
	Use     []string `json:"use,omitempty"`
	// Checkpoint is a directory in the task. It is saved when the task exits with CheckpointStatus, and the next attempt starts with it.
	Checkpoint string `json:"checkpoint,omitempty"`

	// Gang, if set, has all the tasks run at the same time.
	Gang *Gang `json:"gang,omitempty"`
	// Ontology is the text of the network's own file, if the job's expressions depend on it. The client sets it.
	Ontology string `json:"ontology,omitempty"`

	// A job has either a Command, which no shell sees, or a Shell script.
	Command []string          `json:"command,omitempty"`
	Shell   string            `json:"shell,omitempty"`
	Env     map[string]string `json:"env,omitempty"`

	// At most one of Array, Lines, Files and Table is set. It is crossed with Each, whose last axis varies fastest.
	Array *Range   `json:"array,omitempty"`
	Lines []string `json:"lines,omitempty"`
	// Files are paths in the task's directory.
	Files []string `json:"files,omitempty"`
	Table *Table   `json:"table,omitempty"`
	Each  []Axis   `json:"each,omitempty"`

	// Values are more placeholders: the parameters of a flow or a service.
	Values map[string]Value `json:"values,omitempty"`
	// Ports are placeholders for lists of paths that are known only when a task starts. See TaskWith.
	Ports []string `json:"ports,omitempty"`

	Outputs []Output `json:"outputs,omitempty"`
	// OutDir, Stdout and Stderr are paths on the machine that fetches the results.
	OutDir string `json:"out_dir,omitempty"`
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`

	compiled *plan
}

// CheckpointStatus is the exit status by which a task says that its checkpoint is complete.
const CheckpointStatus = 85

// DefaultProcesses bounds a task that names no bound, for each of its cores.
const DefaultProcesses = 1024

// Value is the text that a placeholder stands for.
type Value struct {
	Text string `json:"text"`
	// Varies says that the placeholders of the job's items are replaced in Text. The value may then have a column's name.
	Varies bool `json:"varies,omitempty"`
}

// Output names files that a task must write.
type Output struct {
	// Glob is relative to the task's directory.
	Glob string `json:"glob"`
	// Dest is where they go on the machine that fetches them, if not to OutDir/INDEX.
	Dest string `json:"dest,omitempty"`
	// Name, if any, is a placeholder for Glob with the task's values in it.
	Name string `json:"name,omitempty"`
}

// Decode reads and validates a Spec in JSON. It refuses fields that it does not know.
func Decode(data []byte) (*Spec, error) {
	if Size(len(data)) > MaxSpecSize {
		return nil, errSpecSize
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	s := new(Spec)
	if err := dec.Decode(s); err != nil {
		return nil, fmt.Errorf("bad job description: %w", err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("bad job description: text follows its closing brace")
	}
	if err := s.Validate(); err != nil {
		return nil, err
	}
	return s, nil
}

// Encode gives the JSON that Decode reads.
func (s *Spec) Encode() ([]byte, error) {
	data, err := json.Marshal(s)
	if Size(len(data)) > MaxSpecSize {
		return nil, errSpecSize
	}
	return data, err
}

var (
	errSpecSize = fmt.Errorf("the job's command and items take more than %s; split it, or pass the data as input files", MaxSpecSize)
	plainWord   = regexp.MustCompile(`^[\pL\pN_@%+=:,./{}-]+$`)
)

// Summary gives the command on one line of at most 200 characters, for listings.
func (s *Spec) Summary() string {
	words := strings.Fields(s.Shell)
	for _, arg := range s.Command {
		if !plainWord.MatchString(arg) {
			arg = strconv.Quote(arg)
		}
		words = append(words, arg)
	}
	return shorten(strings.Join(words, " "), 200)
}

func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// Task is one command, ready to start.
type Task struct {
	Argv []string
	// Env holds NAME=VALUE pairs, each name once.
	Env []string
	// Outputs are doublestar patterns, in the order of the Spec's. One that matches a directory takes all below
	// it. If there are none, every new or changed file is an output.
	Outputs []string
}

// threadVariables keep numerical libraries from starting a thread for every core of the worker.
var threadVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
	"JULIA_NUM_THREADS", "RAYON_NUM_THREADS", "GOMAXPROCS",
}

// Task gives the task at a position from 0 to Count()-1, at a cost that does not depend on the number of tasks.
func (s *Spec) Task(pos int, jobID string, attempt int) Task {
	return s.task(values{spec: s, pos: pos, job: jobID, attempt: attempt})
}

func (s *Spec) task(v values) Task {
	p := s.plan()
	t := Task{
		Argv: make([]string, 0, len(p.argv)),
		Env:  make([]string, 0, 7+len(threadVariables)+len(p.env)+len(p.passed)),
	}
	if s.Shell != "" {
		t.Argv = append(t.Argv, "/bin/sh", "-c", p.withPorts(v, &t.Env))
	} else {
		for _, arg := range p.argv {
			t.Argv = arg.appendWords(t.Argv, v)
		}
	}
	cpus := strconv.Itoa(max(s.CPUs, 1))
	t.Env = append(t.Env,
		"PEERGRID_ITEM="+v.get(field{kind: itemField}),
		"PEERGRID_INDEX="+v.get(field{kind: indexField}),
		"PEERGRID_JOB="+v.job,
		"PEERGRID_ATTEMPT="+strconv.Itoa(v.attempt),
		"PEERGRID_CPUS="+cpus,
	)
	if s.Checkpoint != "" {
		t.Env = append(t.Env, "PEERGRID_CHECKPOINT="+path.Clean(s.Checkpoint))
	}
	for _, name := range threadVariables {
		if _, set := s.Env[name]; !set {
			t.Env = append(t.Env, name+"="+cpus)
		}
	}
	// Python's caches would come back as outputs.
	if _, set := s.Env["PYTHONDONTWRITEBYTECODE"]; !set {
		t.Env = append(t.Env, "PYTHONDONTWRITEBYTECODE=1")
	}
	for _, pair := range p.env {
		t.Env = append(t.Env, pair.expand(v, nil))
	}
	for i, f := range p.passed {
		t.Env = append(t.Env, valueVariable(i)+"="+v.get(f))
	}
	for _, glob := range p.outputs {
		t.Outputs = append(t.Outputs, path.Clean(glob.expand(v, globEscaper)))
	}
	return t
}

// EscapeGlob gives the pattern that matches just the name.
func EscapeGlob(name string) string { return globEscaper.Replace(name) }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`, `,`, `\,`)

// OntologyFile is the name of the network's own ontology in a node's directory.
const OntologyFile = "ontology.yaml"
