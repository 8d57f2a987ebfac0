package scenario

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Error is a fault in a scenario, or in a trace that it names.
type Error struct {
	File string
	// Line is 0 if the fault has no one place.
	Line  int
	Cause error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Cause)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }

func (s *Scenario) errorf(line int, format string, args ...any) error {
	return &Error{s.File, line, fmt.Errorf(format, args...)}
}

// Load reads and checks a scenario file.
func Load(path string) (*Scenario, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse is Load for text in hand. Traces are looked for beside the file named.
func Parse(file string, data []byte) (*Scenario, error) {
	s := &Scenario{File: file, Source: string(data)}
	if len(data) > maxFile {
		return nil, s.errorf(0, "a scenario is at most %d MiB; put jobs and churn in traces", maxFile>>20)
	}
	var doc, more yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(data))
	if err := documents.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, s.errorf(0, "the scenario is empty")
	} else if err != nil {
		return nil, &Error{file, 0, err}
	}
	if err := documents.Decode(&more); !errors.Is(err, io.EOF) {
		return nil, s.errorf(more.Line, "a file holds one scenario, and text follows it")
	}
	if err := (&decoder{s, maxDecoded}).decode(doc.Content[0], reflect.ValueOf(s).Elem(), "the scenario"); err != nil {
		return nil, err
	}
	s.Name = cmp.Or(s.Name, strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)))
	if len(s.Policies) == 0 {
		s.Policies = []Policy{{Name: "default"}}
	}
	return s, s.check()
}

// decoder is the library's strict decoding, with a line for every fault and for every entry.
type decoder struct {
	*Scenario
	// room is how much more text its aliases may stand for.
	room int
}

func (s *decoder) decode(n *yaml.Node, v reflect.Value, what string) error {
	if n.Alias != nil {
		n = n.Alias
	}
	s.room -= len(n.Value) + 4
	text, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case s.room < 0:
		return s.errorf(0, "with its aliases written out, the scenario is over %d MiB", maxDecoded>>20)
	case n.ShortTag() == "!!null":
		return s.errorf(n.Line, "%s has no value", what)
	case isText && n.Kind == yaml.ScalarNode:
		if err := text.UnmarshalText([]byte(n.Value)); err != nil {
			return s.errorf(n.Line, "%s: %w", what, err)
		}
	case isText:
		return s.errorf(n.Line, "%s takes a single value", what)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return s.decode(n, v.Elem(), what)
	case v.Kind() == reflect.Struct:
		return s.decodeFields(n, v, what)
	case v.Kind() == reflect.Map:
		return s.decodeLabels(n, v, what)
	case v.Kind() == reflect.Slice:
		if n.Kind != yaml.SequenceNode {
			return s.errorf(n.Line, "%s takes a list: start each entry with a dash", what)
		}
		if len(n.Content) > maxEntries {
			return s.errorf(n.Line, "%s has more than %d entries", what, maxEntries)
		}
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, item := range n.Content {
			if err := s.decode(item, v.Index(i), "an entry of "+what); err != nil {
				return err
			}
		}
	case n.Kind != yaml.ScalarNode, n.Decode(v.Addr().Interface()) != nil, v.CanInt() && (n.ShortTag() != "!!int" || v.Int() < 0),
		v.CanFloat() && !(v.Float() >= 0 && v.Float() <= math.MaxFloat64):
		return s.errorf(n.Line, "%s takes %s", what, kinds[v.Kind()])
	}
	return nil
}

var kinds = map[reflect.Kind]string{
	reflect.Int: "a whole number, 0 or more", reflect.Float64: "a number, 0 or more", reflect.Bool: "true or false",
	reflect.String: "text; put it in quotes if it has brackets or a colon",
}

func (s *decoder) decodeLabels(n *yaml.Node, v reflect.Value, what string) error {
	if n.Kind != yaml.MappingNode || len(n.Content) > 2*maxLabels {
		return s.errorf(n.Line, "%s takes keys with values, at most %d", what, maxLabels)
	}
	labels := map[string]string{}
	for pair := range slices.Chunk(n.Content, 2) {
		var key, value string
		if err := cmp.Or(s.decode(pair[0], reflect.ValueOf(&key).Elem(), "a label"), s.decode(pair[1], reflect.ValueOf(&value).Elem(), "a label")); err != nil {
			return err
		}
		if _, twice := labels[key]; twice {
			return s.errorf(pair[0].Line, "%s is given twice", key)
		}
		labels[key] = value
	}
	v.Set(reflect.ValueOf(labels))
	return nil
}

func (s *decoder) decodeFields(n *yaml.Node, v reflect.Value, what string) error {
	if n.Kind != yaml.MappingNode {
		return s.errorf(n.Line, "%s takes keys with values", what)
	}
	if line := v.FieldByName("Line"); line.IsValid() {
		line.SetInt(int64(n.Line))
	}
	var keys, seen []string
	fields := map[string]reflect.Value{}
	for i := range v.NumField() {
		if key := v.Type().Field(i).Tag.Get("yaml"); key != "" {
			keys, fields[key] = append(keys, key), v.Field(i)
		}
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key := strings.ReplaceAll(strings.ToLower(pair[0].Value), "-", "_")
		switch {
		case !fields[key].IsValid() && strings.HasSuffix(key, ")"):
			return s.errorf(pair[0].Line, "inside braces, put a distribution with a comma in quotes")
		case !fields[key].IsValid():
			return s.errorf(pair[0].Line, "%s has no key %q; it takes %s", what, pair[0].Value, strings.Join(keys, ", "))
		case slices.Contains(seen, key):
			return s.errorf(pair[0].Line, "%s is given twice", key)
		}
		seen = append(seen, key)
		if err := s.decode(pair[1], fields[key], key); err != nil {
			return err
		}
	}
	return nil
}
