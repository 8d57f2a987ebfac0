package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node"
)

// settingsFile is a node's config.yaml. It is edited as a tree, so that the user's comments stay.
type settingsFile struct {
	path     string
	document yaml.Node
	// given are the flags on the command line.
	given []*pflag.Flag
}

func (f *settingsFile) mapping() *yaml.Node { return f.document.Content[0] }

// loadSettings sets each flag that the command line did not, from the environment or else from the file.
func loadSettings(flags *pflag.FlagSet, dir string) (*settingsFile, error) {
	// A newer peergrid's settings may be unknown here, and are not the fault to name.
	if err := node.CheckFormat(dir); err != nil {
		return nil, err
	}
	f := &settingsFile{path: filepath.Join(dir, node.ConfigFile)}
	var err error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := variableOf(flag.Name)
		values := []string{os.Getenv(variable)}
		if _, repeatable := flag.Value.(pflag.SliceValue); repeatable && flag.Name != "hours" {
			values = strings.Split(values[0], ",")
		} else if repeatable {
			values = strings.Split(values[0], ";") // Days are listed with commas.
		}
		if flag.Changed {
			f.given = append(f.given, flag)
		} else if values[0] != "" {
			err = errors.Join(err, set(flag, variable, values))
		}
	})
	if err != nil {
		return nil, err
	}
	text, err := job.ReadText("", f.path)
	if err == nil {
		err = yaml.Unmarshal([]byte(text), &f.document)
	}
	if err == nil {
		err = writeOutAliases(&f.document)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	if len(f.document.Content) == 0 {
		f.document = yaml.Node{Kind: yaml.DocumentNode, HeadComment: strings.TrimSpace(text), Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	if m := f.mapping(); m.Tag == "!!null" { // It has only --- and comments.
		m.Kind, m.Tag, m.Value = yaml.MappingNode, "", ""
	}
	if f.mapping().Kind != yaml.MappingNode {
		return nil, fmt.Errorf("%s: write one setting on each line, as in 'cpus: 4'", f.path)
	}
	if len(f.mapping().Content) == 0 {
		f.mapping().Style = 0 // It was written as {}, and is to grow a line at a time.
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(f.mapping().Content, 2) {
		where, flag := fmt.Sprintf("%s:%d", f.path, pair[0].Line), flags.Lookup(flagName(pair[0]))
		switch {
		case flag == nil:
			return nil, fmt.Errorf("%s: there is no setting %q; they are named as in 'peergrid up --help'", where, pair[0].Value)
		case seen[flag.Name]:
			return nil, fmt.Errorf("%s: %s is set twice", where, flag.Name)
		case !flag.Changed:
			if err := set(flag, where, scalars(pair[1])); err != nil {
				return nil, err
			}
		}
		seen[flag.Name] = true
	}
	return f, nil
}

// writeOutAliases keeps a change to one setting from changing another, or from leaving an alias with no anchor.
func writeOutAliases(n *yaml.Node) error {
	if n.Kind == yaml.AliasNode {
		if n.Alias.Kind != yaml.ScalarNode {
			return fmt.Errorf("line %d: an alias may stand only for a single value", n.Line)
		}
		n.Kind, n.Style, n.Tag, n.Value, n.Alias = yaml.ScalarNode, n.Alias.Style, n.Alias.Tag, n.Alias.Value, nil
	}
	for _, child := range n.Content {
		if err := writeOutAliases(child); err != nil {
			return err
		}
	}
	return nil
}

func variableOf(flag string) string {
	return "PEERGRID_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func flagName(key *yaml.Node) string {
	name := strings.ReplaceAll(strings.ToLower(key.Value), "_", "-")
	if name == "labels" || name == "shares" {
		return strings.TrimSuffix(name, "s")
	}
	return name
}

// scalars reads a value, a list, or a mapping as a list of K=V.
func scalars(n *yaml.Node) (values []string) {
	switch {
	case n.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			values = append(values, pair[0].Value+"="+pair[1].Value)
		}
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			values = append(values, scalars(item)...)
		}
	case n.Tag != "!!null":
		values = []string{n.Value}
	}
	return values
}

func set(flag *pflag.Flag, where string, values []string) error {
	if _, repeatable := flag.Value.(pflag.SliceValue); !repeatable && len(values) > 1 {
		return fmt.Errorf("%s: %s takes one value", where, flag.Name)
	}
	for _, value := range values {
		if yes, err := job.ParseYesNo(value); err == nil && flag.Value.Type() == "bool" {
			value = fmt.Sprint(yes)
		}
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("%s: bad %s %q: %w", where, flag.Name, value, err)
		}
		flag.Changed = true
	}
	return nil
}

// save writes the command line's flags into the file, so that a plain `up` resumes with them.
func (f *settingsFile) save() error {
	if len(f.given) == 0 {
		return nil
	}
	for _, flag := range f.given {
		value := &yaml.Node{Kind: yaml.ScalarNode}
		if value.Value = flag.Value.String(); flag.Value.Type() == "string" {
			value.SetString(value.Value)
		}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			if err := value.Encode(list.GetSlice()); err != nil {
				return err
			}
		}
		f.put(flag.Name, value)
	}
	return f.write()
}

// put changes a setting, or with nil removes it.
func (f *settingsFile) put(name string, value *yaml.Node) {
	m, at := f.mapping(), 0
	for at < len(m.Content) && flagName(m.Content[at]) != name {
		at += 2
	}
	if at == len(m.Content) {
		m.Content = append(m.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, new(yaml.Node))
	}
	if value == nil {
		m.Content = slices.Delete(m.Content, at, at+2)
		return
	}
	value.LineComment, m.Content[at+1] = m.Content[at+1].LineComment, value
}

func (f *settingsFile) write() error {
	data, err := yaml.Marshal(&f.document)
	if err == nil {
		err = os.WriteFile(f.path+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(f.path+".new", f.path)
}

// caps gives the settings that the API can change, as the file has them. Those at their defaults are left out.
func caps(l node.Lending) map[string]any {
	values := map[string]any{}
	for name, n := range map[string]*int{"cpus": l.CPUs, "gpus": l.GPUs} {
		if n != nil {
			values[name] = *n
		}
	}
	for name, size := range map[string]job.Size{"memory": l.Memory, "disk": l.Disk, "bandwidth": l.Bandwidth} {
		if exact, _ := size.MarshalText(); size != 0 {
			values[name] = string(exact)
		}
	}
	for name, on := range map[string]bool{"when-idle": l.WhenIdle, "on-battery": l.OnBattery} {
		if on {
			values[name] = true
		}
	}
	if len(l.Hours) > 0 {
		values["hours"] = l.Hours
	}
	return values
}

// saveCaps writes a change of the caps into config.yaml.
func (a *app) saveCaps(from, to node.Lending) error {
	f, err := loadSettings(newNodeFlags().FlagSet, a.dir)
	if err != nil {
		return err
	}
	before, after := caps(from), caps(to)
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))) {
		switch value := new(yaml.Node); {
		case reflect.DeepEqual(before[name], after[name]):
		case os.Getenv(variableOf(name)) != "":
			return fmt.Errorf("%s is set by the variable %s, which wins over config.yaml: start the node without it", name, variableOf(name))
		case after[name] == nil:
			f.put(name, nil)
		default:
			if err := value.Encode(after[name]); err != nil {
				return err
			}
			f.put(name, value)
		}
	}
	return f.write()
}
