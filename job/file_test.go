package job

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func write(t *testing.T, name, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// arguments resolves a draft and gives each task's arguments.
func arguments(d Draft, args ...string) (string, error) {
	d.Command = append([]string{"echo"}, args...)
	s, _, err := d.Resolve(".")
	if err != nil {
		return "", err
	}
	var tasks []string
	for pos := range s.Count() {
		tasks = append(tasks, strings.Join(s.Task(pos, "", 1).Argv[1:], "/"))
	}
	return strings.Join(tasks, "|"), nil
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	const clean = "alpha,city\n0.10,\"Köln, DE\"\n2,Oslo\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean":           clean,
		"BOM":             "\ufeff" + clean,
		"UTF-16":          utf16,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"no last newline": strings.TrimSpace(clean),
		"semicolons":      "alpha;city\n0.10;Köln, DE\n2;Oslo\n",
		"tabs":            "alpha\tcity\n0.10\tKöln, DE\n2\tOslo\n",
		"separator hint":  "sep=;\nalpha;city\n0.10;Köln, DE\n2;Oslo\n",
		"title":           "Sweep of \"May\", second try\n\n" + clean,
		"padded title":    "Alpha,\n,\n" + clean,
		"empty rows":      "\nalpha,city\n,\n0.10,\"Köln, DE\"\n\n# a remark\n2,Oslo\n,\n",
		"letter case":     "ALPHA , City\n0.10, \"Köln, DE\"\n 2 ,Oslo \n",
		"empty columns":   ",alpha,city,,\n0,0.10,\"Köln, DE\",,\n1,2,Oslo\n",
		"two files":       "alpha,city\n0.10,\"Köln, DE\"\nalpha,city\n2,Oslo\n",
	} {
		write(t, "p.csv", text)
		if got, err := arguments(Draft{EachRow: "p.csv"}, "{alpha}", "{city}"); got != "0.10/Köln, DE|2/Oslo" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                                "p.csv: the file needs a header",
		"alpha,city\nm/s,\n1,a\n2,b\n":    "p.csv:2: this row looks like units",
		"city,alpha\na,1\nb,2\nTotal,3\n": "p.csv:4: this row looks like totals",
		"k,v\na,b\nalpha,c\nd,e\n":        "p.csv:1: either this row or line 3",
		"alpha,city\n":                    "p.csv: the file needs a header",
		"1,Oslo\n2,Bern\n":                "p.csv:1: this row holds values",
		"alpha,city\n1,a\nTotal\n":        "p.csv:3: this row has 1 of the 2",
		"alpha,city\n1,a\n2,b,c\n":        "p.csv:3: this row has more values",
		"alpha,city\n1,\"a\n2,b\n":        "p.csv:2: a quote",
		"alpha,alpha\n1,2\n":              `p.csv:1: the name "alpha" is used twice`,
		"alpha;city\n0,5;a\n":             "p.csv:2: 0,5 looks like a number with a decimal comma",
		"alpha,city\n1,K\xf6ln\n":         "p.csv:2: this is not UTF-8",
		"PK\x03\x04\x00\x00\x00xml":       "p.csv:1: this is not UTF-8",
	} {
		write(t, "p.csv", text)
		_, err := arguments(Draft{EachRow: "p.csv"}, "{alpha}", "{city}")
		wantError(t, text, err, want)
	}
}

func TestRowsThatOnlyLookSpecial(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"page\nabout\nindex\nhelp\n":     "1/about|2/index|3/help",
		"op,n\nmin,auto\nmax,1\nsum,2\n": "1/op=min n=auto|2/op=max n=1|3/op=sum n=2",
	} {
		write(t, "p.csv", text)
		if got, err := arguments(Draft{EachRow: "p.csv"}, "{index}", "{}"); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestLines(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "l.txt", "\ufeffa b\r\n\r\n  \r\n #c, \"d\" \r\ne")
	if got, err := arguments(Draft{EachLine: "l.txt"}, "{}"); got != `a b| #c, "d"|e` || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	write(t, "l.txt", "\n")
	_, err := arguments(Draft{EachLine: "l.txt"})
	wantError(t, "empty", err, "l.txt: the file has no lines")
	_, err = arguments(Draft{EachLine: "absent"})
	wantError(t, "absent", err, "absent: no such file")
}

func TestEachFile(t *testing.T) {
	top := t.TempDir()
	for _, name := range []string{"w/b.txt", "w/a [1].txt", "w/-r.txt", "w/.hidden.txt", "w/d.txt/c.txt", "o/x/y.txt", "o/z/y.txt"} {
		write(t, filepath.Join(top, name), "")
	}
	t.Chdir(filepath.Join(top, "w"))
	for patterns, want := range map[string]string{
		"*.txt":               "./-r.txt|a [1].txt|b.txt",
		"./**/[bc].txt;b.txt": "b.txt|d.txt/c.txt",
		"a [1].txt":           "a [1].txt",
		top + "/w/d.txt/*":    "d.txt/c.txt",
		"../o/**/*.txt":       "x/y.txt|z/y.txt",
	} {
		if got, err := arguments(Draft{EachFile: strings.Split(patterns, ";")}, "{}"); got != want || err != nil {
			t.Errorf("%s: got %q, %v", patterns, got, err)
		}
	}
	for patterns, want := range map[string]string{
		"*.fq": "no file matches", "no/*": "no file matches", "d.txt": "write 'd.txt/*'", "[": "not a valid pattern", "../o/x/*;../o/z/*": "both",
	} {
		_, err := arguments(Draft{EachFile: strings.Split(patterns, ";")})
		wantError(t, patterns, err, want)
	}
}

func TestJobFile(t *testing.T) {
	t.Chdir(t.TempDir())
	want := &Draft{
		Spec: Spec{
			Name: "a/😀", Command: []string{"fit", "{}", "{b}", "1.10", "no"}, Env: map[string]string{"N": "007"},
			Limits:  Limits{CPUs: 2, Memory: 8 * GiB, Timeout: Duration(day), MinTrust: 0.5},
			Each:    []Axis{{"b", []string{"0.10", "2"}}, {"a", []string{"x"}}},
			Outputs: []Output{{Glob: "*.csv", Dest: "out/{index}/"}},
		},
		EachFile: []string{"*.fq"}, Inputs: []Input{{"a=b", "c"}},
	}
	for _, text := range []string{`
name: a/😀
command: [fit, {}, {b}, 1.10, no]
env: {N: 007}
cpus: 2
memory: 8G
timeout: 1d
Min-Trust: 0.5
each:
  b: [0.10, 2]
  a: [x]
each_file: "*.fq"
input: a\=b=c
outputs: ["*.csv=out/{index}/"]
stdout:
---
`, `{
	"name": "a\/\ud83d\ude00", "command": ["fit", "{}", "{b}", 1.10, "no"], "env": ["N=007"],
	"cpus": 2, "memory": 8589934592, "timeout": "24h", "min_trust": 0.5, "each": ["b=0.10,2", "a=x"],
	"each_file": ["*.fq"], "inputs": ["a\\=b=c"], "outputs": "*.csv=out/{index}/"
}`} {
		write(t, "job", text)
		if got, err := Load("job"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	for text, want := range map[string]string{
		"":                              "job: this is not a job file",
		"name: x\n":                     "job: the job has no command",
		"shell: a\nmemroy: 1G\n":        `job:2: unknown key "memroy"`,
		"shell: a\nmemory: 8\n":         "job:2: memory: the size 8 has no unit",
		"shell: a\ncpus: many\n":        `job:2: cpus: "many" is not`,
		"shell: a\nmin_trust: 80\n":     "job:2: min-trust is 80",
		"shell: a\nshell: b\n":          "job:2: shell is set twice",
		"command: gzip -k x\n":          "job:1: command: write a list",
		"command:\n- a\n- [b]\n":        "job:3: expected one value",
		"shell: a\neach_file: *.fq\n":   "job:2: not valid YAML",
		"shell: a\n---\nshell: b\n":     "job:2: a second document",
		"shell: a\neach:\n  a: 1,2\n":   "job:3: a needs a list",
		"{\"shell\": \"a\",\n\"x\": 1}": `job:2: unknown key "x"`,
	} {
		write(t, "job", text)
		_, err := Load("job")
		wantError(t, text, err, want)
	}
}

func TestParseItems(t *testing.T) {
	if r, err := ParseRange("001-100:5"); err != nil || *r != (Range{1, 100, 5, 3}) {
		t.Errorf("got %+v, %v", r, err)
	}
	for text, want := range map[string]string{"100": "not a range", "9-1": "write 1-9", "1-9:0": "step of 0", "1-99999999999": "10,000,000"} {
		_, err := ParseRange(text)
		wantError(t, text, err, want)
	}
	if a, err := ParseAxis(`k=a, b\,c,d=e`); err != nil || !slices.Equal(a.Values, []string{"a", "b,c", "d=e"}) {
		t.Errorf("got %+v, %v", a, err)
	}
}
