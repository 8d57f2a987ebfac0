// Package store keeps a node's records in Badger and its blobs on shelves.
// It decides how bytes last; what they mean is left to its callers.
package store

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/dgraph-io/badger/v4"
	"google.golang.org/protobuf/proto"
)

// dropBytes is the size from which DeleteAll frees records' space at once. That of fewer is used again by later writes.
const dropBytes = 1 << 20

const incarnationKey = "incarnation"

// ErrNotFound means that a key has no value.
var ErrNotFound = badger.ErrKeyNotFound

// Store is a durable map from keys to values.
type Store struct {
	engine
	// Incarnation is greater at each opening, even of a restored backup.
	Incarnation uint64
}

// Open opens or creates the store in dir, which must exist.
func Open(dir string) (*Store, error) {
	if err := stampFormat(dir); err != nil {
		return nil, err
	}
	s := &Store{engine: engine{dir: dir}}
	if err := s.begin(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) begin() error {
	stored, err := s.Get(incarnationKey)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	last, _ := binary.Uvarint(stored)
	s.Incarnation = max(last+1, uint64(max(0, time.Now().UnixMilli())))
	return s.Write(Op{incarnationKey, binary.AppendUvarint(nil, s.Incarnation)})
}

// Op sets a key, or deletes it if Value is nil.
type Op struct {
	Key   string
	Value []byte
}

// Write applies ops in order and returns once they are on disk. A crash may leave
// only the first ones applied, so put the record that refers to others last.
func (s *Store) Write(ops ...Op) error {
	if len(ops) == 0 {
		return nil
	}
	var size int64
	for _, op := range ops {
		size += int64(len(op.Value))
	}
	need := size + recordReserve
	if size == 0 {
		need = deleteReserve
	}
	if err := s.room(need); err != nil {
		return err
	}
	for len(ops) > 0 {
		err := s.update(func(txn *badger.Txn) error {
			for i, op := range ops {
				var err error
				if op.Value == nil {
					err = txn.Delete([]byte(op.Key))
				} else {
					err = txn.Set([]byte(op.Key), op.Value)
				}
				if errors.Is(err, badger.ErrTxnTooBig) && i > 0 {
					ops = ops[i:]
					return nil
				} else if err != nil {
					return err
				}
			}
			ops = nil
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Get returns the value of a key, or ErrNotFound.
func (s *Store) Get(key string) (value []byte, err error) {
	err = s.view(func(txn *badger.Txn) error {
		item, err := txn.Get([]byte(key))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	return value, err
}

// Load decodes the value of a key into m.
func (s *Store) Load(key string, m proto.Message) error {
	value, err := s.Get(key)
	if err != nil {
		return err
	}
	return proto.Unmarshal(value, m)
}

// Scan visits, in order, the keys that start with prefix. A value is valid only during its visit.
func (s *Store) Scan(prefix string, visit func(key string, value []byte) error) error {
	return s.view(func(txn *badger.Txn) error {
		it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			item := it.Item()
			if err := item.Value(func(value []byte) error { return visit(string(item.Key()), value) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// ScanMessages is Scan for values of one message type.
func ScanMessages[M any, P interface {
	*M
	proto.Message
}](s *Store, prefix string, visit func(P) error) error {
	return s.Scan(prefix, func(_ string, value []byte) error {
		m := P(new(M))
		if err := proto.Unmarshal(value, m); err != nil {
			return err
		}
		return visit(m)
	})
}

// DeleteAll deletes the keys that start with prefix. After a crash, some may be left, or be as they were earlier.
func (s *Store) DeleteAll(prefix string) error {
	var ops []Op
	var size int64
	err := s.view(func(txn *badger.Txn) error {
		it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
		defer it.Close()
		for it.Rewind(); it.Valid() && size < dropBytes; it.Next() {
			ops, size = append(ops, Op{Key: string(it.Item().Key())}), size+it.Item().EstimatedSize()
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case size >= dropBytes:
		return s.drop(prefix)
	}
	return s.Write(ops...)
}
