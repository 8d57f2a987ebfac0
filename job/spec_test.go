package job

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

// valid gives the Spec as a node would have it.
func valid(t testing.TB, s Spec) *Spec {
	t.Helper()
	data, err := s.Encode()
	if err != nil {
		t.Fatal(err)
	}
	decoded, err := Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func TestPlaceholders(t *testing.T) {
	axes := []Axis{{"a", []string{"1", "2"}}, {"b", []string{"x", "y"}}}
	table := &Table{[]string{"Learning Rate", "index"}, [][]string{{"0.10", "i"}}}
	for _, c := range []struct {
		spec      Spec
		arg, want string
	}{
		{Spec{}, "{} {index} {job} {attempt}", "{} 1 J 2"},
		{Spec{Array: &Range{First: 5, Last: 9, Step: 2}}, "{}/{index}", "5/5|7/7|9/9"},
		{Spec{Array: &Range{First: 9, Last: 10, Width: 3}}, "{}/{index}", "009/9|010/10"},
		{Spec{Lines: []string{"{index}"}}, "<{}>", "<{index}>"},
		{Spec{Lines: []string{"v"}}, `{print $1} {{}} {{job}} {{x}} {"k":{}} {/}`, `{print $1} {} {job} {{x}} {"k":v} {/}`},
		{Spec{Files: []string{"d/a.tar.gz", ".rc"}}, "{/} {/.} {.} {//}", "a.tar.gz a.tar d/a.tar d|.rc .rc .rc ."},
		{Spec{Each: axes}, "{index}:{a}{b}", "1:1x|2:1y|3:2x|4:2y"},
		{Spec{Each: axes}, "{}", "a=1 b=x|a=1 b=y|a=2 b=x|a=2 b=y"},
		{Spec{Each: axes[:1]}, "{}", "1|2"},
		{Spec{Array: &Range{First: 7, Last: 8}, Each: axes[1:]}, "{index}:{}{b}", "1:7x|2:7y|3:8x|4:8y"},
		{Spec{Table: table}, "{learning_rate} {Learning Rate} {index}", "0.10 0.10 i"},
	} {
		c.spec.Command = []string{"echo", c.arg}
		s := valid(t, c.spec)
		var got []string
		for pos := range s.Count() {
			got = append(got, s.Task(pos, "J", 2).Argv[1])
			if back, ok := s.Position(s.Index(pos)); back != pos || !ok {
				t.Errorf("%s: position %d came back as %d, %v", c.arg, pos, back, ok)
			}
		}
		if strings.Join(got, "|") != c.want {
			t.Errorf("%s: got %q, want %q", c.arg, got, c.want)
		}
	}
}

func TestPositionOfMissingTask(t *testing.T) {
	s := valid(t, Spec{Command: []string{"true"}, Array: &Range{First: 10, Last: 21, Step: 5}})
	for _, index := range []int64{-1 << 63, 0, 5, 11, 21, 25} {
		if pos, ok := s.Position(index); ok {
			t.Errorf("index %d is at %d", index, pos)
		}
	}
}

func TestLargeJobsStaySmall(t *testing.T) {
	s := Spec{Command: []string{"echo", "{a0}{a6}"}}
	for i := range 7 {
		s.Each = append(s.Each, Axis{fmt.Sprint("a", i), strings.Split("0123456789", "")})
	}
	if got := valid(t, s); got.Count() != MaxTasks || got.Task(9_000_007, "", 1).Argv[1] != "97" {
		t.Errorf("%d tasks, and one is %q", got.Count(), got.Task(9_000_007, "", 1).Argv)
	}
	s.Array = &Range{First: 1, Last: 2}
	wantError(t, "product", s.Validate(), "more than 10,000,000 tasks")
}

func TestEnvironment(t *testing.T) {
	s := valid(t, Spec{
		Command: []string{"env"}, Lines: []string{"a b"}, Limits: Limits{CPUs: 4},
		Env: map[string]string{"MKL_NUM_THREADS": "1", "SEED": "s{index}"},
	})
	s.CPUs = 8 // as a retry does
	env := s.Task(0, "J", 3).Env
	for _, want := range []string{"PEERGRID_ITEM=a b", "PEERGRID_INDEX=1", "PEERGRID_JOB=J", "PEERGRID_ATTEMPT=3", "OMP_NUM_THREADS=8", "MKL_NUM_THREADS=1", "SEED=s1"} {
		if !slices.Contains(env, want) {
			t.Errorf("%s is not in %q", want, env)
		}
	}
	if slices.Contains(env, "MKL_NUM_THREADS=8") {
		t.Errorf("the author's setting is overridden: %q", env)
	}
}

func TestValuesInOutputsMatchOnlyThemselves(t *testing.T) {
	item := `a[1]*{x,y}?\`
	glob := valid(t, Spec{Command: []string{"true"}, Lines: []string{item}, Outputs: []Output{{Glob: "./{}.*"}}}).Task(0, "", 1).Outputs[0]
	if !doublestar.MatchUnvalidated(glob, item+".txt") || doublestar.MatchUnvalidated(glob, `a1zxz\.txt`) {
		t.Errorf("the pattern is %s", glob)
	}
}

func TestShellValuesStayText(t *testing.T) {
	const v = "a  * 'b' \"c\" $(echo d) `echo e` \\n $HOME; é"
	for _, shell := range []string{"sh", "bash"} {
		if _, err := exec.LookPath(shell); err != nil {
			t.Skip(err)
		}
		for script, want := range map[string]string{
			`printf '[%s]' {}`:                          "[" + v + "]",
			`printf '[%s]' "é<{}>" x{}y`:                "[é<" + v + ">][x" + v + "y]",
			`printf '[%s]' '<{}>' '${}'`:                "[<" + v + ">][$" + v + "]",
			`printf '[%s]' "it's {}" "$(printf %s {})"`: "[it's " + v + "][" + v + "]",
			"# don't\nprintf '[%s]' \"`printf %s {}`\"": "[" + v + "]",
			"cat <<E\n'{}'\nE":                          "'" + v + "'\n",
			`f() { printf %s {}; }; f other`:            v,
			`job=mine; echo ${job} {job} \{} {{}}`:      "mine J {} {}\n",
			`echo $(( {n} * {index} + 1 ))`:             "22\n",
			`printf '[%s]' {empty}`:                     "[]",
		} {
			task := valid(t, Spec{Shell: script, Lines: []string{v}, Each: []Axis{{"n", []string{"21"}}, {"empty", []string{""}}}}).Task(0, "J", 1)
			cmd := exec.Command(shell, task.Argv[1:]...)
			cmd.Env, cmd.Dir = task.Env, t.TempDir()
			if got, err := cmd.CombinedOutput(); string(got) != want || err != nil {
				t.Errorf("%s -c %q gave %q, %v; want %q", shell, script, got, err, want)
			}
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	long := strings.Repeat("x", 60_000)
	for _, c := range [][2]string{
		{`{}`, "no command"},
		{`{"command":["a"],"shell":"b"}`, "both"},
		{`{"command":["a"],"each_line":"f"}`, "unknown field"},
		{`{"command":["a"]} {}`, "text follows"},
		{`{"command":["a\u0000"]}`, "not UTF-8 text"},
		{`{"command":["a"],"name":"last"}`, `"last"`},
		{`{"command":["a"],"name":"a\u001b"}`, "one line"},
		{`{"command":["a"],"cpus":-1}`, "cpus"},
		{`{"command":["a"],"memory":-1}`, "memory"},
		{`{"command":["a"],"min_trust":50}`, "from 0 to 1"},
		{`{"command":["a"],"env":{"A=B":""}}`, "environment variable"},
		{`{"command":["a"],"env":{"PEERGRID_ITEM":""}}`, "cannot be set"},
		{`{"command":["a"],"array":{"first":2,"last":1}}`, "backwards"},
		{`{"command":["a"],"array":{"first":0,"last":10000000}}`, "10,000,000"},
		{`{"command":["a"],"array":{"first":-9000000000000000000,"last":9000000000000000000}}`, "from 0"},
		{`{"command":["a"],"array":{},"lines":["x"]}`, "only one of"},
		{`{"command":["a"],"table":{"columns":["a","b"],"rows":[["1"]]}}`, "row 1"},
		{`{"command":["a"],"each":[{"name":"a","values":[]}]}`, "no values"},
		{`{"command":["a"],"each":[{"name":"a","values":["1"]},{"name":"a","values":["1"]}]}`, "twice"},
		{`{"command":["a","{}{}{}"],"lines":["` + long + `"]}`, "128KiB"},
		{`{"command":["a"],"lines":["` + long + long + `"]}`, "64KiB"},
		{`{"command":["a"],"outputs":[{"glob":"../x"}]}`, "not inside"},
		{`{"command":["a"],"outputs":[{"glob":"/x"}]}`, "not inside"},
		{`{"command":["a"],"outputs":[{"glob":"x["}]}`, "not a valid pattern"},
		{`{"command":["a"],"lines":["1","2"],"outputs":[{"glob":"x","dest":"y"}]}`, "same place"},
		{`{"shell":"echo 'a"}`, "line 1:6"},
		{`{"shell":"echo a\r\necho b"}`, "CRLF"},
		{`{"shell":"echo $(({}))","lines":["1","a[$(b)]"]}`, "not a whole number"},
		{`{"shell":"cat <<'E'\n{}\nE","lines":["1"]}`, "here-document"},
	} {
		_, err := Decode([]byte(c[0]))
		wantError(t, c[0], err, c[1])
	}
}

func TestSummary(t *testing.T) {
	if got := (&Spec{Command: []string{"sh", "-c", "a\nb", "{}"}}).Summary(); got != `sh -c "a\nb" {}` {
		t.Errorf("got %s", got)
	}
}

func BenchmarkTask(b *testing.B) {
	s := valid(b, Spec{Command: []string{"./simulate", "--seed", "{}"}, Array: &Range{First: 1, Last: MaxTasks}})
	for pos := 0; b.Loop(); pos++ {
		s.Task(pos%MaxTasks, "job", 1)
	}
}
