package store

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestUnmappedTablesLeaveMemoryAndStillRead(t *testing.T) {
	dir := t.TempDir()
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	value := bytes.Repeat([]byte("v"), 1000)
	var ops []Op
	for i := range 3000 {
		ops = append(ops, Op{fmt.Sprint("k", i), value})
	}
	// Closing writes one table, which nothing then has cause to compact.
	if err := s.Write(ops...); err != nil || s.Close() != nil {
		t.Fatal(err)
	}
	if s, err = Open(dir); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	read := func() {
		count := 0
		err := s.Scan("k", func(_ string, got []byte) error {
			if bytes.Equal(got, value) {
				count++
			}
			return nil
		})
		if err != nil || count != len(ops) {
			t.Fatalf("%d of %d values are whole: %v", count, len(ops), err)
		}
	}
	read()
	if err := s.with(unmapTables); err != nil {
		t.Fatal(err)
	}
	maps, _ := os.ReadFile("/proc/self/smaps")
	tables, resident := strings.Split(string(maps), ".sst\n")[1:], 0
	for _, table := range tables {
		var kib int
		_, rest, _ := strings.Cut(table, "\nRss:")
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			t.Fatal(err)
		}
		resident += kib
	}
	if len(tables) == 0 || resident > 1000 {
		t.Errorf("%d tables of 3 MB have %d KiB resident", len(tables), resident)
	}
	read()
}
