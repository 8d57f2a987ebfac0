package job

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// TaskWith is Task for a job with Ports: ports[i] holds the paths for Ports[i]. An argument with such a placeholder
// is repeated for each path. A script gets a word for each, and quotes join them with spaces, as does a variable.
// It fails if the paths are too many for a command line.
func (s *Spec) TaskWith(pos int, jobID string, attempt int, ports [][]string) (Task, error) {
	t := s.task(values{s, pos, jobID, attempt, ports})
	var total, longest Size
	for _, list := range [][]string{t.Argv, t.Env} {
		for _, text := range list {
			total, longest = total+Size(len(text)+1), max(longest, Size(len(text)))
		}
	}
	if len(s.Ports) > 0 && (total > MaxCommandSize || longest > maxArgument) {
		most := 0
		for i := range ports {
			if len(ports[i]) > len(ports[most]) {
				most = i
			}
		}
		return Task{}, fmt.Errorf("{%s} stands for more files than a command line holds; read them from the directory in/%[1]s instead", s.Ports[most])
	}
	return t, nil
}

func (v values) port(f field) []string {
	if f.n < len(v.ports) {
		return v.ports[f.n]
	}
	return nil
}

// appendWords adds an argument, once for each path of the first port in it that has several.
func (t template) appendWords(words []string, v values) []string {
	at := slices.IndexFunc(t, func(p piece) bool { return p.field.kind == portField && len(v.port(p.field)) > 1 })
	if at < 0 {
		return append(words, t.expand(v, nil))
	}
	paths := v.port(t[at].field)
	v.ports = slices.Clone(v.ports)
	for i := range paths {
		v.ports[t[at].field.n] = paths[i : i+1]
		words = append(words, t.expand(v, nil))
	}
	return words
}

// A portHole is the place of a port's placeholder in a script's text.
type portHole struct {
	field   field
	at      int
	quoting quoting
}

var plainPath = regexp.MustCompile(`^[A-Za-z0-9_./+-]+$`)

// withPorts gives the script's text. A path that a shell could take for more than text travels in a variable, added to env.
func (sc *script) withPorts(v values, env *[]string) string {
	if len(sc.ports) == 0 {
		return sc.text
	}
	var b strings.Builder
	done := 0
	for _, h := range sc.ports {
		b.WriteString(sc.text[done:h.at])
		done = h.at
		for i, word := range v.port(h.field) {
			if i > 0 {
				b.WriteByte(' ')
			}
			if !plainPath.MatchString(word) {
				name := "PEERGRID_PATH_" + strconv.Itoa(len(*env)+1)
				*env = append(*env, name+"="+word)
				switch word = oneWord(name); h.quoting {
				case singleQuoted:
					word = "'" + word + "'"
				case dollarQuoted:
					word = "'" + word + "$'"
				}
			}
			b.WriteString(word)
		}
	}
	return b.String() + sc.text[done:]
}

// OutputGlob gives the pattern of Outputs[i] for the task at pos, as Task does.
func (s *Spec) OutputGlob(i, pos int) string {
	return path.Clean(s.plan().outputs[i].expand(values{spec: s, pos: pos}, globEscaper))
}

// ReadTable reads CSV, as people and programs save it, for jobs that are to have a task for each row.
// An error starts with name and the line.
func ReadTable(name string, data []byte, users ...*Spec) (*Table, error) {
	wanted := map[string]bool{}
	for _, s := range users {
		maps.Copy(wanted, (&Draft{Spec: *s}).wanted())
	}
	text, err := DecodeText(data)
	var t *Table
	if err == nil {
		t, err = parseTable(text, wanted)
	}
	return t, inFile(name, err)
}
