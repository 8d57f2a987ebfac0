package job

import (
	"errors"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// What a flow file needs of a job file's readers, since each of its steps takes a job's keys.

// FlowError is Load's error for a file that holds a flow. It has the text, since standard input cannot be read again.
type FlowError struct{ Text string }

func (*FlowError) Error() string { return "this is a flow, not a single job" }

func isFlow(root *yaml.Node) bool {
	if root == nil || root.Kind != yaml.MappingNode {
		return false
	}
	has := func(names ...string) (found bool) {
		for pair := range slices.Chunk(root.Content, 2) {
			found = found || slices.Contains(names, Fold(pair[0].Value))
		}
		return found
	}
	return has("steps") || has("step", "data", "params", "services", "service", "defaults") && !has("command", "shell")
}

// Keys lists the keys of a job file.
func Keys() []string { return slices.Sorted(maps.Keys(new(Draft).keys())) }

// Scalar gives a single value as it is written.
func Scalar(n *yaml.Node) (text string, err error) {
	err = one(into(&text))(n)
	return text, err
}

// Line parts an error from the line of a file that it is about, which is 0 if it names none.
func Line(err error) (line int, cause error) {
	if at, ok := errors.AsType[lineError](err); ok {
		return at.line, at.err
	}
	return 0, err
}
