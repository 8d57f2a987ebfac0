package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"math"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// An object is a JSON object that keeps the order of its members.
type object []member

type member struct {
	name  string
	value any
}

func (o object) MarshalJSON() ([]byte, error) {
	var b bytes.Buffer
	err := o.writeTo(&b)
	return b.Bytes(), err
}

func (o object) writeTo(b *bytes.Buffer) error {
	enc := newEncoder(b)
	b.WriteByte('{')
	for i, m := range o {
		if i > 0 {
			b.WriteByte(',')
		}
		b.WriteString(`"` + m.name + `":`)
		if err := enc.Encode(m.value); err != nil {
			return err
		}
		b.Truncate(b.Len() - 1) // the encoder's newline
	}
	return b.WriteByte('}')
}

func newEncoder(w io.Writer) *json.Encoder {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc
}

// fields gives every field of a message under its name in the schema. Unlike protojson, it keeps 64-bit numbers
// as numbers, and gives null for what is unset.
func fields(message proto.Message) object {
	m := message.ProtoReflect()
	list := m.Descriptor().Fields()
	o := make(object, list.Len())
	for i := range o {
		field := list.Get(i)
		o[i].name = string(field.Name())
		switch value := m.Get(field); {
		case field.IsList():
			elements := make([]any, value.List().Len())
			for j := range elements {
				elements[j] = plain(value.List().Get(j))
			}
			o[i].value = elements
		case field.IsMap():
			entries := map[string]any{}
			for key, entry := range value.Map().Range {
				entries[key.String()] = plain(entry)
			}
			o[i].value = entries
		case m.Has(field) || !field.HasPresence():
			o[i].value = plain(value)
		}
	}
	return o
}

func plain(value protoreflect.Value) any {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		if t, ok := v.Interface().(*timestamppb.Timestamp); ok {
			return t.AsTime()
		}
		return fields(v.Interface())
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil
		}
	}
	return value.Interface()
}

// printJSON prints a message with every field, and any more members after them.
func (a *app) printJSON(m proto.Message, more ...member) error {
	enc := newEncoder(a.stdout)
	enc.SetIndent("", "  ")
	return enc.Encode(append(fields(m), more...))
}

// A jsonArray is printed as its elements come, one to a line.
type jsonArray struct {
	out *bufio.Writer
	// opening comes before the first element, so that nothing is printed if the first request fails.
	opening string
	line    bytes.Buffer
	started bool
}

func newJSONArray(w io.Writer) *jsonArray {
	return &jsonArray{out: bufio.NewWriterSize(w, 64<<10), opening: "["}
}

func (j *jsonArray) add(o object) error {
	j.line.Reset()
	if j.started {
		j.line.WriteString(",\n  ")
	} else {
		j.line.WriteString(j.opening + "\n  ")
	}
	j.started = true
	if err := o.writeTo(&j.line); err != nil {
		return err
	}
	_, err := j.out.Write(j.line.Bytes())
	return err
}

// end closes the array, and puts tail after it.
func (j *jsonArray) end(tail string) error {
	closing := "\n]"
	if !j.started {
		closing = j.opening + "]"
	}
	if _, err := j.out.WriteString(closing + tail + "\n"); err != nil {
		return err
	}
	return j.out.Flush()
}

func printJSONList[M proto.Message](a *app, list []M) error {
	array := newJSONArray(a.stdout)
	for _, m := range list {
		if err := array.add(fields(m)); err != nil {
			return err
		}
	}
	return array.end("")
}
