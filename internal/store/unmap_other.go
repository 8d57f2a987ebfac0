//go:build !linux

package store

import "github.com/dgraph-io/badger/v4"

func unmapTables(*badger.DB) error { return nil }
