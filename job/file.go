package job

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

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

// A reader takes the value of one key into a Draft.
type reader func(*yaml.Node) error

type readers map[string]reader

// find takes a key as a job file or a flag spells it.
func (r readers) find(key string) (string, error) {
	for _, name := range []string{Fold(key), Fold(key) + "s"} {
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
		"network":    one(parsed(&d.Network, ParseYesNo)),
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

// ParseYesNo reads true or false, in any of YAML's spellings.
func ParseYesNo(text string) (yes bool, err error) {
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
