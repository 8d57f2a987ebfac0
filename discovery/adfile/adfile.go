// Package adfile reads ads from JSON: peergrid's own, as `nodes --json` prints them, and those of the systems that the
// ontology has a schema for.
package adfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// MaxSize bounds a file, at over a million of peergrid's own ads.
const MaxSize = job.GiB

// Read takes arrays of ads, single ads one after another, and what `find --json` prints.
func Read(r io.Reader, o *ontology.Ontology) ([]discovery.Candidate, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), int64(MaxSize)+1))
	if err != nil {
		return nil, err
	}
	if job.Size(len(data)) > MaxSize {
		return nil, fmt.Errorf("a file of ads has at most %s", MaxSize)
	}
	f := &file{data: data, decoder: json.NewDecoder(bytes.NewReader(data)), ontology: o}
	for err == nil && f.skip(" \t\r\n") < len(data) {
		if data[f.at] != '[' {
			err = f.next()
			continue
		}
		for _, err = f.decoder.Token(); err == nil && f.decoder.More(); {
			err = f.next()
		}
		if err == nil {
			_, err = f.decoder.Token()
		}
	}
	if _, bad := errors.AsType[*json.SyntaxError](err); bad {
		err = fmt.Errorf("not a JSON array or JSON Lines of ads: %w", err)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file ends too soon")
	}
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:f.at], []byte("\n")), err)
	}
	return f.ads, nil
}

type file struct {
	data     []byte
	decoder  *json.Decoder
	ontology *ontology.Ontology
	// at is where the current ad starts.
	at  int
	ads []discovery.Candidate
}

func (f *file) skip(space string) int {
	f.at = len(f.data) - len(bytes.TrimLeft(f.data[f.decoder.InputOffset():], space))
	return f.at
}

func (f *file) next() error {
	f.skip(", \t\r\n")
	var value any
	if err := f.decoder.Decode(&value); err != nil {
		return err
	}
	object, _ := value.(map[string]any)
	list, wrapped := object["nodes"].([]any)
	if !wrapped {
		return f.add(value)
	}
	for _, value := range list {
		if err := f.add(value); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) add(value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return errors.New(`an ad is an object, such as {"name": "a", "cpus": 8}`)
	}
	c := discovery.Candidate{Given: f.translate(object)}
	err := f.clean(c.Given)
	if err == nil {
		err = c.Check(f.ontology)
	}
	name, _ := c.Given["name"].(string)
	if err != nil {
		return fmt.Errorf("ad %d (%q): %w", len(f.ads)+1, name, err)
	}
	amount := func(attribute string, most float64) int64 {
		n, _ := c.Given[attribute].(float64)
		return int64(min(max(n, 0), most))
	}
	// A gang's members take their room from this.
	c.Ad = &wire.Ad{Name: name, Lends: &wire.Resources{
		Cpus: int32(amount("cpus", math.MaxInt32)), Gpus: int32(amount("gpus", math.MaxInt32)), Memory: amount("memory", 1<<62), Disk: amount("disk", 1<<62),
	}}
	f.ads = append(f.ads, c)
	return nil
}

// translate gives a foreign ad our attributes and units, and leaves one of our own as it is.
func (f *file) translate(object map[string]any) map[string]any {
	at := slices.IndexFunc(f.ontology.Schemas, func(s ontology.Schema) bool {
		return slices.ContainsFunc(s.When, func(key string) bool { return object[key] != nil })
	})
	if at < 0 {
		return object
	}
	labels := map[string]any{}
	ad := map[string]any{"labels": labels}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		t, known := f.ontology.Schemas[at].Keys[strings.ToLower(key)]
		value := object[key]
		text, single := asText(value)
		n, isNumber := value.(float64)
		switch list, _ := ad[t.To].([]any); {
		case !single || strings.HasPrefix(text, "/Expr("): // A ClassAd's own expression has no value here.
		case !known:
			labels[key] = text
		case t.Adds != "":
			if value == true {
				ad[t.To] = append(list, t.Adds)
			}
		case t.Values[text] != "":
			ad[t.To] = t.Values[text]
		case t.Unit != 0:
			if !isNumber {
				var err error
				if n, err = strconv.ParseFloat(text, 64); err != nil {
					ad[t.To] = value
					continue
				}
			}
			if ad[t.To] = n * float64(t.Unit); !finite(n * float64(t.Unit)) {
				ad[t.To] = "out of range"
			}
		default:
			ad[t.To] = value
		}
	}
	return ad
}

var keySpelling = strings.NewReplacer(" ", "_", "-", "_")

// clean gives each attribute its own name and type. It keeps other keys, which no expression can ask about.
func (f *file) clean(ad map[string]any) error {
	kinds := discovery.Language.Kinds
	for key, value := range ad {
		if _, known := kinds[key]; known {
			continue
		}
		name := keySpelling.Replace(strings.ToLower(strings.TrimSpace(key)))
		if _, known := kinds[name]; known {
			if _, twice := ad[name]; twice {
				return fmt.Errorf("%s is given twice", name)
			}
			ad[name] = value
			delete(ad, key)
		}
	}
	attributes := 0
	for name, value := range ad {
		kind, known := kinds[name]
		if !known {
			continue
		}
		if attributes++; value == nil || value == "" && kind != expr.Text {
			delete(ad, name)
			continue
		}
		clean, want := f.convert(name, kind, value)
		if want != "" {
			text, _ := json.Marshal(value) // It has come from JSON.
			return fmt.Errorf("%s is %.80s, and not %s", name, text, want)
		}
		ad[name] = clean
	}
	if attributes == 0 && len(ad) > 0 {
		return fmt.Errorf("none of its keys, such as %q, is an attribute, as name, os and cpus are", slices.Min(slices.Collect(maps.Keys(ad))))
	}
	if ad["labels"] == nil {
		ad["labels"] = map[string]string{}
	}
	return nil
}

// convert gives the value as its kind, or says what it should have been.
func (f *file) convert(name string, kind expr.Kind, value any) (_ any, want string) {
	if _, ok := value.(float64); ok && kind == expr.Number {
		return value, ""
	}
	text, single := asText(value)
	switch kind {
	case expr.Number:
		if n, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && finite(n) {
			return n, ""
		}
		if !discovery.IsSize(name) {
			return nil, "a number"
		}
		if size, err := job.ParseSize(text); err == nil {
			return float64(size), ""
		}
		return nil, `a number of bytes or a size such as "16GiB"`
	case expr.Flag:
		if flag, err := strconv.ParseBool(strings.TrimSpace(text)); err == nil {
			return flag, ""
		}
		return nil, "true or false"
	case expr.List:
		return asList(value)
	case expr.Map:
		return asMap(value)
	}
	if !single {
		return nil, "text"
	}
	if tree := discovery.Language.Trees[name]; tree != "" {
		// Expressions use the shipped names, and a network's own as they are written.
		if canonical := f.ontology.Canonical(tree, text); ontology.Shipped().Named(canonical) != nil {
			text = canonical
		}
	}
	return strings.TrimSpace(text), ""
}

func finite(n float64) bool { return math.Abs(n) <= math.MaxFloat64 }

func asText(value any) (text string, single bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	case bool:
		return strconv.FormatBool(value), true
	}
	return "", false
}

func asList(value any) (_ []string, want string) {
	switch value := value.(type) {
	case string:
		return strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(",; ", r) }), ""
	case []any:
		list := make([]string, len(value))
		for i, item := range value {
			var single bool
			if list[i], single = asText(item); !single {
				return nil, "a list of names"
			}
		}
		return list, ""
	}
	return nil, "a list of names"
}

func asMap(value any) (_ map[string]string, want string) {
	want = `an object such as {"room": "b12"}`
	object, ok := value.(map[string]any)
	if !ok {
		return nil, want
	}
	entries := make(map[string]string, len(object))
	for key, entry := range object {
		if text, single := asText(entry); single {
			entries[key] = text
		} else if entry != nil {
			return nil, want
		}
	}
	return entries, ""
}
