package overlay

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/peergrid/peergrid/internal/wire"
)

// A message is framed by its length as a varint.

func frame(m proto.Message) []byte {
	data := wire.Marshal(m)
	return append(binary.AppendUvarint(make([]byte, 0, len(data)+binary.MaxVarintLen32), uint64(len(data))), data...)
}

func writeMessage(w io.Writer, m proto.Message) error {
	_, err := w.Write(frame(m))
	return err
}

// reader reads frames. The last one, and what it was decoded to, are on its tab.
type reader struct {
	*bufio.Reader
	tab
}

func newReader(r io.Reader, a *allowance) *reader {
	return &reader{bufio.NewReader(r), tab{allowance: a}}
}

func (r *reader) next(limit uint64) ([]byte, error) {
	_ = r.hold(0) // Less is never refused.
	size, err := binary.ReadUvarint(r)
	if err != nil || size == 0 {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	if err := r.hold(int(size)); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(r, data)
	return data, err
}

func (r *reader) message(m proto.Message, limit uint64) error {
	data, err := r.next(limit)
	if err != nil {
		return err
	}
	return r.decode(data, m)
}

// Two bytes on the wire can stand for an empty message in a list, which takes partSize in memory, or for an itemSize of text.
// Up to smallFrame, no mix of them matters.
const partSize, itemSize, smallFrame = 128, 24, 2 << 10

func (r *reader) decode(data []byte, m proto.Message) error {
	if len(data) > smallFrame {
		if err := r.hold(2*len(data) + swelling(data, m.ProtoReflect().Descriptor().Fields(), protowire.DefaultRecursionLimit)); err != nil {
			return err
		}
	}
	return proto.Unmarshal(data, m)
}

// swelling is roughly how many bytes more a message takes once it is decoded. It stops where decoding would fail.
func swelling(data []byte, fields protoreflect.FieldDescriptors, depth int) (more int) {
	for len(data) > 0 && depth > 0 && more <= maxHeld {
		number, kind, tag := protowire.ConsumeTag(data)
		if tag < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, kind, data[tag:])
		if size < 0 {
			break
		}
		switch field := fields.ByNumber(number); {
		case field == nil:
		case field.Message() != nil && kind == protowire.BytesType:
			inner, _ := protowire.ConsumeBytes(data[tag:])
			more += partSize + swelling(inner, field.Message().Fields(), depth-1)
		case !field.IsList():
		case field.Kind() == protoreflect.BytesKind || field.Kind() == protoreflect.StringKind:
			more += itemSize
		default:
			more += 8 * size
		}
		data = data[tag+size:]
	}
	return more
}
