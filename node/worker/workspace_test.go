//go:build unix

package worker

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/sandbox"
)

func inputFile(name, content string) *wire.File {
	return &wire.File{Path: []byte(name), Mode: 0o644, Blob: &wire.Blob{Hash: hashOf(content), Size: int64(len(content)), Data: []byte(content)}}
}

func hashOf(content string) []byte {
	blob, _ := (&run{room: carryBytes}).store(strings.NewReader(content), int64(len(content)))
	return blob.Hash
}

var sharedInputs = []*wire.File{
	inputFile("in/data", "shared"), inputFile("top", "top"),
	{Path: []byte("in/hollow"), Mode: 0o775}, {Path: []byte("in/link"), Link: []byte("data")},
}

func filledWorkspace(t rapid.TB, parent string, own ...*wire.File) *workspace {
	w, err := newWorkspace(filepath.Join(parent, "task"), sandbox.Config{Tier: sandbox.None})
	if err == nil {
		err = w.fill(store.Shelf{}, sharedInputs, own)
	}
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// runIn runs a script as a task would, and describes what comes back.
func runIn(w *workspace, script string, globs ...string) (string, error) {
	cmd := exec.Command("sh", "-c", script+"\ntrue")
	cmd.Dir = w.dir
	if err := cmd.Run(); err != nil {
		return "", err
	}
	files, err := w.collect(globs, 1<<20, func(r io.Reader, _ int64) (*wire.Blob, error) {
		data, err := io.ReadAll(r)
		return &wire.Blob{Data: data}, err
	})
	var list []string
	for _, f := range files {
		list = append(list, fmt.Sprintf("%s=%s%s", f.Path, f.Link, strings.TrimSpace(string(f.Blob.GetData()))))
	}
	return strings.Join(list, " "), err
}

func TestWorkspaceOutputs(t *testing.T) {
	for _, c := range []struct{ script, globs, want, fault string }{
		{script: "touch in/data; rm top; mkfifo pipe"},
		{script: "mkdir -p d/e; echo 1 > d/f; : > g; ln -s d/f h", want: "d/e= d/f=1 g= h=d/f"},
		{script: "printf SHARED > in/data; chmod +x top", want: "in/data=SHARED top=top"},
		{script: "mkdir d; echo 1 > d/f; chmod 0 d/f d .", want: "d/f=1"},
		{script: "ln -s /etc abs; ln -s .. up; rm -r in; ln -s /etc in"},
		{script: "mkdir d; echo 1 | tee a.csv b d/c.csv", globs: "*.csv top", want: "a.csv=1 top=top"},
		{script: "mkdir -p d/e; echo 1 > d/e/f; ln -s /etc d/out", globs: "d", want: "d/e/f=1"},
		{script: "echo 1 > a", globs: "a b", want: "a=1", fault: "nothing that matches --output b"},
		{script: "ln -s /etc/passwd a", globs: "a", fault: "link"},
		{script: "mkfifo a", globs: "a", fault: "not a file"},
		{script: "mkfifo a; echo 1 > ab", globs: "a*", want: "ab=1"},
	} {
		w := filledWorkspace(t, t.TempDir())
		got, err := runIn(w, c.script, strings.Fields(c.globs)...)
		_, tasks := errors.AsType[*outputError](err)
		if got != c.want || (err != nil) != (c.fault != "") || err != nil && (!tasks || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("%s: got %q and %v, want %q and %q", c.script, got, err, c.want, c.fault)
		}
		w.remove()
	}
}

func TestWhatATaskLeavesIsHeldToItsDiskLimit(t *testing.T) {
	for script, want := range map[string]error{
		"head -c 2000000 /dev/zero > out":                          errOverDisk,
		"echo > out; head -c 2000000 /dev/zero > unwanted":         errOverDisk,
		"dd if=/dev/null of=out bs=1 seek=2000000":                 errOverDisk,
		"echo > out; dd if=/dev/null of=sparse bs=1 seek=2000000":  nil,
		"echo > out; head -c 700000 /dev/zero > a; ln a b; ln a c": nil,
	} {
		w := filledWorkspace(t, t.TempDir())
		if _, err := runIn(w, script, "out"); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", script, err, want)
		}
		w.remove()
	}
}

func treeOf(t rapid.TB, dir string) (tree string) {
	err := filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil {
			data, _ := os.ReadFile(name)
			tree += fmt.Sprintf("%s %s %q\n", name[len(dir):], info.Mode(), data)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func TestAUsedWorkspaceIsAsGoodAsNew(t *testing.T) {
	parent := t.TempDir()
	fresh := filledWorkspace(t, parent)
	want := treeOf(t, fresh.dir)
	fresh.remove()
	if !strings.Contains(want, "/in/hollow drwxrwxr-x") {
		t.Fatalf("a directory lost its permission bits:\n%s", want)
	}
	names := rapid.SampledFrom([]string{"in", "in/data", "in/hollow", "in/link", "top", "new", "in/new", "in/hollow/new"})
	deeds := rapid.SampledFrom([]string{
		"echo x >> $a", "rm -rf $a", "mkdir $a", "mv $a $b", "ln $a $b", "rm -rf $a; ln -s $b $a", "rm -rf $a; mkdir $a",
		"chmod 0 $a", "chmod 500 $a", "chmod g+s,+t $a", "chmod 0 .", "chmod 1777 .",
	})
	seeded.Check(t, func(t *rapid.T) {
		own := rapid.SampledFrom([][]*wire.File{nil, {inputFile("top", "own")}, {inputFile("in/own/file", "own")}}).Draw(t, "own")
		w := filledWorkspace(t, parent, own...)
		defer w.remove()
		script := ""
		for range rapid.IntRange(0, 4).Draw(t, "deeds") {
			script += fmt.Sprintf("a=%s b=%s; %s\n", names.Draw(t, "a"), names.Draw(t, "b"), deeds.Draw(t, "deed"))
		}
		_, err := runIn(w, script)
		if err == nil {
			err = w.fill(store.Shelf{}, sharedInputs, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
		if got := treeOf(t, w.dir); got != want {
			t.Fatalf("got\n%swant\n%s", got, want)
		}
		// Another job is to find nothing of this one's.
		if _, err = runIn(w, script); err == nil {
			err = w.empty()
		}
		if left, _ := os.ReadDir(w.dir); err != nil || len(left) > 0 {
			t.Fatalf("emptying left %v: %v", left, err)
		}
	})
}

func TestUntouchedInputsAreNotCopiedAgain(t *testing.T) {
	w := filledWorkspace(t, t.TempDir())
	defer w.remove()
	if _, err := runIn(w, "cat in/data top > new"); err != nil {
		t.Fatal(err)
	}
	// No shelf has this content, so only what is in place will do.
	if err := w.fill(store.Shelf{}, []*wire.File{{Path: []byte("in/data"), Blob: &wire.Blob{Hash: hashOf("shared"), Size: 6}}}, nil); err != nil {
		t.Error(err)
	}
}
