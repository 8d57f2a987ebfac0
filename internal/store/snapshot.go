package store

import "github.com/dgraph-io/badger/v4"

// Snapshot visits every record as it was at one instant. At that instant it calls still, and until that returns no
// call to the store starts or returns. A file is made before the record that needs it and deleted after that has gone,
// so still finds every file that the records need. It must not use the store. A value is valid only during its visit.
func (s *Store) Snapshot(still func() error, visit func(key, value []byte) error) error {
	return s.with(func(db *badger.DB) error {
		s.mu.Lock()
		txn := db.NewTransaction(false)
		defer txn.Discard()
		it := txn.NewIterator(badger.IteratorOptions{}) // It keeps its tables through a drop, which a transaction alone does not.
		defer it.Close()
		err := still()
		s.mu.Unlock()
		for it.Rewind(); it.Valid() && err == nil; it.Next() {
			err = it.Item().Value(func(value []byte) error { return visit(it.Item().Key(), value) })
		}
		return err
	})
}
