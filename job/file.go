package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxJobFile = 4 * MiB

// Load reads a job file in YAML or JSON, or standard input for "-". An error names the file, the line and the cause.
func Load(name string) (*Draft, error) {
	d := new(Draft)
	err := withText("", name, d.parse)
	if err != nil && !errors.Is(err, ErrNoCommand) {
		return nil, err
	}
	return d, err
}

// ErrNoCommand comes from Load together with the draft, whose needs may still be of use.
var ErrNoCommand = errors.New("the job has no command; add command: [PROGRAM, ARGUMENT] or shell: SCRIPT")

var (
	yamlError = regexp.MustCompile(`^yaml: line (\d+): (.*)`)
	// JSON is YAML, except for the way it escapes characters such as emoji.
	jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`)
)

// ParseDocument reads the one document of a file in YAML or JSON. It gives nil if there is none.
func ParseDocument(text string) (*yaml.Node, error) {
	if Size(len(text)) > maxJobFile {
		return nil, fmt.Errorf("a job file may have at most %s; keep long lists in a file for each_line or each_row", maxJobFile)
	}
	if json.Valid([]byte(text)) {
		text = jsonEscape.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
			if len(escape) > 2 || escape == `\/` {
				_ = json.Unmarshal([]byte(`"`+escape+`"`), &escape) // it is part of valid JSON
			}
			return escape
		})
	}
	var root *yaml.Node
	for dec := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, explainYAML(err, text)
		}
		if doc.Content[0].Tag == "!!null" {
			continue
		}
		if root != nil {
			return nil, atLine(doc.Line, "a second document starts here; a job file holds one job")
		}
		root = doc.Content[0]
	}
	return root, nil
}

func (d *Draft) parse(text string) error {
	root, err := ParseDocument(text)
	if err != nil {
		return err
	}
	if isFlow(root) {
		return &FlowError{text}
	}
	if root == nil || root.Kind != yaml.MappingNode {
		return errors.New("this is not a job file, which has keys such as command and each_file, nor a flow, which has steps")
	}
	keys, seen := d.keys(), map[string]bool{}
	err = pairs(root, func(key string, value *yaml.Node) error {
		name, err := keys.find(key)
		if err != nil {
			return err
		}
		if seen[name] {
			return fmt.Errorf("%s is set twice", key)
		}
		seen[name] = true
		if value.Tag == "!!null" {
			return nil
		}
		if err := keys[name](value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return d.Limits.Validate()
	})
	if err == nil && len(d.Command) == 0 && d.Shell == "" {
		return ErrNoCommand
	}
	return err
}

// slips are the usual causes of a syntax error that cannot be seen, or that come of pasting.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("^```"), "it is a Markdown fence; remove it"},
	{regexp.MustCompile(`^ *\t`), "it is indented with a tab; indent with spaces"},
	{regexp.MustCompile(`^ *\x{a0}|:\x{a0}`), "it has a no-break space, as text from a web page may; type a plain space in its place"},
	{regexp.MustCompile(`^\s*//`), "it is a // comment, which JSON does not have; in YAML, write #"},
}

func explainYAML(err error, text string) error {
	line, message := 0, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := yamlError.FindStringSubmatch(err.Error()); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	// The parser may notice a slip a line early or late, and gives no number for the first.
	lines := strings.Split(text, "\n")
	for i := max(line-2, 0); i <= line && i < len(lines); i++ {
		for _, slip := range slips {
			if slip.pattern.MatchString(lines[i]) {
				return atLine(i+1, "not valid YAML or JSON: %s", slip.cause)
			}
		}
	}
	if line == 0 {
		return fmt.Errorf("not valid YAML or JSON: %s", message)
	}
	return atLine(line, "not valid YAML or JSON: %s; indent with spaces, and put quotes around text that holds any of { } [ ] * : #", message)
}

// A reader takes the value of one key into a Draft.
type reader func(*yaml.Node) error

type readers map[string]reader

// find takes a key as a job file or a flag spells it.
func (r readers) find(key string) (string, error) {
	for _, name := range []string{fold(key), fold(key) + "s"} {
		if r[name] != nil {
			return name, nil
		}
	}
	return "", fmt.Errorf("unknown key %q; the keys are %s", key, strings.Join(slices.Sorted(maps.Keys(r)), ", "))
}

// Set does what the flag --key does: it sets one of a job file's keys, or adds to it if that is a list.
func (d *Draft) Set(key, text string) error {
	return d.SetNode(key, &yaml.Node{Kind: yaml.ScalarNode, Value: text})
}

// SetNode is Set for a value as a file has it.
func (d *Draft) SetNode(key string, value *yaml.Node) error {
	keys := d.keys()
	name, err := keys.find(key)
	if err != nil {
		return err
	}
	if err := keys[name](value); err != nil {
		return err
	}
	return d.Limits.Validate()
}

func (d *Draft) keys() readers {
	keys := readers{
		"name":    one(into(&d.Name)),
		"command": d.readCommand,
		"shell":   one(into(&d.Shell)),
		"env":     d.readEnv,

		"array":     one(parsed(&d.Array, ParseRange)),
		"each_line": one(parsed(&d.EachLine, parseFileName)),
		"each_row":  one(parsed(&d.EachRow, parseFileName)),
		"each_file": many(appended(&d.EachFile, parseFileName)),
		"each":      d.readEach,

		"inputs":  many(appended(&d.Inputs, ParseInput)),
		"secrets": many(appended(&d.Secrets, ParseInput)),
		"outputs": many(appended(&d.Outputs, ParseOutput)),
		"out_dir": one(into(&d.OutDir)),
		"stdout":  one(into(&d.Stdout)),
		"stderr":  one(into(&d.Stderr)),

		"image":      one(into(&d.Image)),
		"use":        many(onto(&d.Use)),
		"network":    one(parsed(&d.Network, parseYesNo)),
		"checkpoint": one(into(&d.Checkpoint)),

		"gpus":       one(parsed(&d.GPUs, parseWhole)),
		"processes":  one(parsed(&d.Processes, parseWhole)),
		"max_output": one(d.MaxOutput.Set),
		"cpus":       one(parsed(&d.CPUs, parseWhole)),
		"memory":     one(d.Memory.Set),
		"disk":       one(d.Disk.Set),
		"timeout":    one(d.Timeout.Set),
		"retries":    one(parsed(&d.Retries, parseWhole)),
		"require":    one(into(&d.Require)),
		"rank":       one(into(&d.Rank)),
		"min_trust":  one(parsed(&d.MinTrust, parseFraction)),
		"estimate":   one(d.Estimate.Set),
	}
	for _, more := range []readers{d.Service.keys(), d.Safety.keys(), d.gangKeys()} {
		maps.Copy(keys, more)
	}
	return keys
}

func (d *Draft) readCommand(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode && strings.ContainsAny(n.Value, " \n") {
		return errors.New(`write a list, such as [gzip, -k, "{}"], or put the line under the key shell`)
	}
	return many(onto(&d.Command))(n)
}

func (d *Draft) readEnv(n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return many(d.setEnv)(n)
	}
	return pairs(n, func(name string, value *yaml.Node) error {
		return one(func(text string) error { return d.setEnv(name + "=" + text) })(value)
	})
}

func (d *Draft) readEach(n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return many(appended(&d.Each, ParseAxis))(n)
	}
	return pairs(n, func(name string, list *yaml.Node) error {
		if len(d.Each) == maxAxes {
			return fmt.Errorf("a cross product may have at most %d names", maxAxes)
		}
		if list.Kind != yaml.SequenceNode || len(list.Content) == 0 {
			return fmt.Errorf("%s needs a list of values, such as [1, 2, 3]", name)
		}
		d.Each = append(d.Each, Axis{Name: name})
		return many(onto(&d.Each[len(d.Each)-1].Values))(list)
	})
}

// located gives an error the line of a node, unless it has a more exact one.
func located(n *yaml.Node, err error) error {
	if _, has := errors.AsType[lineError](err); has || err == nil {
		return err
	}
	return lineError{n.Line, err}
}

func dereference(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func pairs(mapping *yaml.Node, read func(key string, value *yaml.Node) error) error {
	seen := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := dereference(pair[0]).Value
		if seen[key] {
			return atLine(pair[0].Line, "%s is set twice", key)
		}
		seen[key] = true
		if err := read(key, dereference(pair[1])); err != nil {
			return located(pair[0], err)
		}
	}
	return nil
}

// one reads a single value as it is written, so that 1.10 stays 1.10 and no stays no.
func one(set func(string) error) reader {
	return func(n *yaml.Node) error {
		flow := n.Kind == yaml.MappingNode && n.Style == yaml.FlowStyle
		switch {
		case n.Kind == yaml.ScalarNode:
			return set(n.Value)
		// YAML takes a placeholder without quotes for a mapping.
		case flow && len(n.Content) == 0:
			return set("{}")
		case flow && len(n.Content) == 2 && n.Content[1].Tag == "!!null" && n.Content[1].Value == "" && n.Content[0].Kind == yaml.ScalarNode:
			return set("{" + n.Content[0].Value + "}")
		}
		return errors.New("expected one value; put quotes around text that holds braces, brackets or a colon")
	}
}

// many reads a list, or a single value in place of one.
func many(add func(string) error) reader {
	return func(n *yaml.Node) error {
		if n.Kind != yaml.SequenceNode {
			return one(add)(n)
		}
		for _, element := range n.Content {
			if err := one(add)(dereference(element)); err != nil {
				return located(element, err)
			}
		}
		return nil
	}
}

func asText(text string) (string, error) { return text, nil }

func into(p *string) func(string) error   { return parsed(p, asText) }
func onto(p *[]string) func(string) error { return appended(p, asText) }

func parsed[T any](p *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*p, err = parse(text)
		return err
	}
}

func appended[T any](p *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		v, err := parse(text)
		*p = append(*p, v)
		return err
	}
}

func parseFileName(text string) (string, error) {
	if text == "" {
		return "", errors.New("the file's name is empty")
	}
	return text, nil
}

func parseYesNo(text string) (yes bool, err error) {
	if yaml.Unmarshal([]byte(text), &yes) != nil {
		return false, fmt.Errorf("%q is not true or false", text)
	}
	return yes, nil
}

func parseWhole(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	return n, nil
}

func parseFraction(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number from 0 to 1, such as 0.8", text)
	}
	return n, nil
}
