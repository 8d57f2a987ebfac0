package job

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestPorts(t *testing.T) {
	paths := [][]string{{"in/p/a", "in/p/it's $(x) *"}}
	spec := &Spec{
		Command: []string{"cat", "-i={p}", "{o}"}, Ports: []string{"p"}, Lines: []string{"x"},
		Values: map[string]Value{"v": {Text: "v"}}, Outputs: []Output{{Name: "o", Glob: "{v}-{}.txt"}},
	}
	if err := spec.Validate(); err != nil {
		t.Fatal(err)
	}
	task, err := spec.TaskWith(0, "J", 1, paths)
	if want := []string{"cat", "-i=in/p/a", "-i=in/p/it's $(x) *", "v-x.txt"}; err != nil || !slices.Equal(task.Argv, want) {
		t.Errorf("got %q, %v", task.Argv, err)
	}
	if _, err := spec.TaskWith(0, "J", 1, [][]string{slices.Repeat(paths[0], 100_000)}); err == nil || !strings.Contains(err.Error(), "in/p ") {
		t.Errorf("too many paths gave %v", err)
	}

	spec.Command, spec.Shell = nil, `printf '[%s]' {p} "{p}" '{p}' {o}`
	if err := spec.Validate(); err != nil {
		t.Fatal(err)
	}
	if task, err = spec.TaskWith(0, "J", 1, paths); err != nil {
		t.Fatal(err)
	}
	if _, err := exec.LookPath(task.Argv[0]); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command(task.Argv[0], task.Argv[1:]...)
	cmd.Env = task.Env
	out, err := cmd.Output()
	if want := "[in/p/a][in/p/it's $(x) *][in/p/a in/p/it's $(x) *][in/p/a in/p/it's $(x) *][v-x.txt]"; err != nil || string(out) != want {
		t.Errorf("the script printed %s, %v", out, err)
	}
}
