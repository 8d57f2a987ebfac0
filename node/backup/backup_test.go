package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/peergrid/peergrid/internal/store"
)

func open(t *testing.T) (dir string, db *store.Store) {
	dir = t.TempDir()
	db, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return dir, db
}

func unpack(data []byte, dir string, db *store.Store) error {
	a, err := Open(bytes.NewReader(data))
	if err != nil {
		return err
	}
	return a.Unpack(db, dir)
}

func all(fs.DirEntry) bool { return true }

// The writer does as a job with checkpoints does: a new file, then the record that names it, then the old file goes.
func TestABackupHasTheFilesThatItsRecordsName(t *testing.T) {
	dir, db := open(t)
	file := func(n int) string { return fmt.Sprint("jobs/", n) }
	step := func(n int) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, file(n)), []byte(file(n)), 0o600),
			db.Write(store.Op{Key: "latest", Value: []byte(file(n))}, store.Op{Key: "empty", Value: []byte{}}), os.RemoveAll(filepath.Join(dir, file(n-1))))
	}
	if err := errors.Join(os.Mkdir(filepath.Join(dir, "jobs"), 0o700), step(0)); err != nil {
		t.Fatal(err)
	}
	stop := make(chan struct{})
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(stop)
	writer.Go(func() {
		for n := 1; ; n++ {
			select {
			case <-stop:
				return
			default:
				if err := step(n); err != nil {
					t.Error(err)
					return
				}
			}
		}
	})
	_, restored := open(t)
	for range 30 {
		var archive bytes.Buffer
		to := t.TempDir()
		if err := errors.Join(Source{Dir: dir, Store: db, Keep: all}.Write(&archive), unpack(archive.Bytes(), to, restored)); err != nil {
			t.Fatal(err)
		}
		name, _ := restored.Get("latest")
		if data, err := os.ReadFile(filepath.Join(to, string(name))); err != nil || !bytes.Equal(data, name) {
			t.Fatalf("%s holds %q: %v", name, data, err)
		}
	}
	if _, err := restored.Get("empty"); err != nil {
		t.Error("a record with no bytes:", err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	dir, db := open(t)
	var archive bytes.Buffer
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "config.yaml"), []byte("cpus: 1\n"), 0o600), Source{Dir: dir, Store: db, Keep: all}.Write(&archive)); err != nil {
		t.Fatal(err)
	}
	whole := archive.Bytes()
	wrongSum := bytes.Clone(whole)
	wrongSum[len(whole)-6]++
	_, restored := open(t)
	for i, data := range [][]byte{nil, whole[:len(whole)/2], whole[:len(whole)-20], whole[:len(whole)-1], wrongSum} {
		if err := unpack(data, t.TempDir(), restored); !errors.Is(err, ErrBad) {
			t.Errorf("case %d: %v", i, err)
		}
	}
}
