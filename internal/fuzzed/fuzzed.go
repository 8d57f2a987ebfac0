// Package fuzzed turns a fuzzer's bytes into choices, and into messages that a peer might send. It is for tests.
package fuzzed

import (
	"bytes"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/peergrid/peergrid/internal/wire"
)

// Keys are the same in every run. Spoil puts their ids in messages.
var Keys = func() (keys [6]wire.Key) {
	for i := range keys {
		private, _, err := crypto.GenerateEd25519Key(rand.NewChaCha8([32]byte{byte(i)}))
		if err != nil {
			panic(err)
		}
		keys[i] = wire.NewKey(private)
	}
	return keys
}()

// Script is a fuzzer's bytes, read as one choice after another. Past its end, each is the first.
type Script struct{ data []byte }

// Fuzz plays scripts, starting from so many random ones.
func Fuzz(f *testing.F, seeds int, play func(*testing.T, *Script)) {
	for seed := range seeds {
		data := make([]byte, 512)
		_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data) // It never fails.
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { play(t, &Script{data[:min(len(data), 2048)]}) })
}

// More reports whether any choices are left.
func (s *Script) More() bool { return len(s.data) > 0 }

// N chooses a number below n, which is at most 256.
func (s *Script) N(n int) (choice int) {
	if s.More() {
		choice, s.data = int(s.data[0])%n, s.data[1:]
	}
	return choice
}

// Pick chooses one of some values.
func Pick[T any](s *Script, values ...T) T { return values[s.N(len(values))] }

// Spoil is a copy of a message as a peer might send it: whole, or with a few fields missing, added or absurd.
func Spoil[M proto.Message](s *Script, m M) M {
	spoilt := proto.CloneOf(m)
	for range Pick(s, 0, 0, 0, 1, 1, 2, 4) {
		s.spoil(spoilt.ProtoReflect())
	}
	return spoilt
}

func (s *Script) spoil(m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	if fields.Len() == 0 {
		return
	}
	at := s.N(fields.Len())
	// Fields that are set are likelier to be read.
	for skips := Pick(s, 0, fields.Len()); skips > 0 && !m.Has(fields.Get(at)); skips-- {
		at = (at + 1) % fields.Len()
	}
	switch field := fields.Get(at); {
	case s.N(8) == 0:
		m.Clear(field)
	case field.IsMap():
		m.Mutable(field).Map().Set(s.scalar(field.MapKey()).MapKey(), s.scalar(field.MapValue()))
	case field.IsList() && field.Message() == nil:
		m.Mutable(field).List().Append(s.scalar(field))
	case field.IsList():
		list := m.Mutable(field).List()
		if list.Len() == 0 || s.N(8) == 0 {
			list.AppendMutable()
		} else if s.N(4) == 0 {
			list.Append(protoreflect.ValueOf(proto.Clone(list.Get(0).Message().Interface()).ProtoReflect()))
		}
		s.spoil(list.Get(s.N(list.Len())).Message())
	case field.Message() != nil:
		s.spoil(m.Mutable(field).Message())
	default:
		m.Set(field, s.scalar(field))
	}
}

func (s *Script) scalar(field protoreflect.FieldDescriptor) protoreflect.Value {
	whole := func() int64 {
		return Pick[int64](s, 0, 1, 2, 3, -1, 64, wire.MaxCPUs, 1<<20, 1<<30, math.MaxInt32, math.MinInt32, 1<<62, math.MaxInt64, math.MinInt64)
	}
	switch field.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(s.N(2) == 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(protoreflect.EnumNumber(s.N(9) - 1))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(int32(whole()))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(whole())
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOf(uint32(whole()))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOf(uint64(whole()))
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf(Pick(s, math.NaN(), 0, -1, 0.5, 1, 100, 1e-9, 5e-324, 1e9, math.MaxFloat64, math.Inf(1), math.Inf(-1)))
	case protoreflect.StringKind:
		return protoreflect.ValueOf(Pick(s, "", "j", "k", "../x", "linux", "none", "guaranteed", "controlled", "container", "cost", "speed / trust",
			"trust > 0.5", "job.cpus > 1", "\x00\n", strings.Repeat("é", 100), strings.Repeat("x", 40<<10)))
	}
	if s.N(2) == 0 {
		return protoreflect.ValueOf([]byte(Pick(s, Keys[:]...).ID))
	}
	// The last is a multihash, and yet no node's id.
	return protoreflect.ValueOf(Pick(s, []byte{}, []byte("x"), []byte("../\xff"), bytes.Repeat([]byte{7}, 32), make([]byte, 40<<10), []byte("\x11\x01x")))
}
