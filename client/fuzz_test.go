package client

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// wantConfined fails if anything but the file mine is outside the directory out, or if a link leads out of that.
func wantConfined(t *testing.T) {
	t.Helper()
	must(t, filepath.WalkDir(".", func(name string, d fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(name); name != "." && !below("out", name) && (name != "mine" || string(content) != "mine") {
			t.Errorf("%q was written", name)
		}
		if target, err := filepath.EvalSymlinks(name); err == nil && below("out", name) && !below("out", target) {
			t.Errorf("%q leads to %q", name, target)
		}
		if strings.HasPrefix(d.Name(), ".peergrid-") && len(d.Name()) == len(".peergrid-")+26 {
			t.Errorf("%q is left over", name)
		}
		return err
	}))
}

// The script is what a worker could return, as parts reads it.
func FuzzSave(f *testing.F) {
	f.Add("1 file a/b x\n1 link l a/b\n1 dir d\n1 link d/up ..\n1 link d/up/more ../..\n1 stdout x\n1 end\n2 link r/l ../../mine\n2 file r/l x\n2 end", "a", uint8(0))
	f.Add("1 link r/a .\n1 link r/b a/..\n1 file ../mine x\n1 link one ../mine\n1 end\n2 file one x\n2 link x.gz ..\n2 end", "../..", uint8(4))
	f.Add("1 link a .\n1 link b ./../1\n1 dir a/c\n1 link c/l ..\n1 end\n2 link a/c/m ../..\n2 end", "/", uint8(7))
	f.Fuzz(func(t *testing.T, script, item string, mode uint8) {
		spec := &job.Spec{
			Command: []string{"true"}, Lines: []string{item, "b"}, OutDir: "out", Stdout: "out/{}",
			Outputs: []job.Output{{Glob: "r", Dest: "out/{}/"}, {Glob: "one", Dest: "out/{}"}, {Glob: "**/*.gz", Dest: "out"}},
		}
		if spec.Validate() != nil {
			return
		}
		t.Chdir(t.TempDir())
		create(t, "mine=mine")
		s := newSaver(spec, FetchOptions{Existing: Existing(mode % 3)}, &Fetched{Job: []string{"J", "J/step"}[mode/3%2]})
		for line := range strings.SplitSeq(script, "\n") {
			if !strings.HasPrefix(line, "1 ") && !strings.HasPrefix(line, "2 ") {
				continue
			}
			for _, part := range parts(line) {
				switch p := part.Part.(type) {
				case *apiv1.ResultPart_Stdout:
					s.log(stdout, p.Stdout)
				case *apiv1.ResultPart_File:
					s.start(int(part.Index)-1, p.File)
				case *apiv1.ResultPart_Data:
					s.write(p.Data)
				case *apiv1.ResultPart_Task:
					s.commit(int(part.Index)-1, p.Task)
				}
			}
		}
		s.discard()
		s.close(true)
		wantConfined(t)
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add("a/b", "a/../c", "", byte(tar.TypeDir))
	f.Add("l", "l/mine", "..", byte(tar.TypeSymlink))
	f.Add("../mine", "/x", "../mine", byte(tar.TypeLink))
	f.Fuzz(func(t *testing.T, first, second, link string, kind byte) {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		if w.WriteHeader(&tar.Header{Name: first, Linkname: link, Typeflag: kind}) != nil || w.WriteHeader(&tar.Header{Name: second}) != nil || w.Close() != nil {
			return
		}
		t.Chdir(t.TempDir())
		create(t, "mine=mine", "out/")
		root, err := os.OpenRoot("out")
		must(t, err)
		defer root.Close()
		_, _ = unpack(root, &archive, true) // Most are refused.
		wantConfined(t)
	})
}

// A module's name can only lead to what lies beside the script.
func FuzzImports(f *testing.F) {
	f.Add("import os, a.b as c\nfrom größe.x import y\ntry: import fast\nfrom . import z\nimport a, \\\n b\n")
	f.Fuzz(func(t *testing.T, source string) {
		for _, name := range importsOf(source) {
			if !filepath.IsLocal(name) || strings.ContainsAny(name, `./\`) {
				t.Fatalf("%q is no module", name)
			}
		}
	})
}

func TestImportsTravel(t *testing.T) {
	t.Chdir(t.TempDir())
	create(t, "main.py=\ufeffimport first\r\nimport os; import second\ntry: import größe\nimport given, \\\n  pkg.sub\n# import unused\n",
		"first.py=", "second.py=", "größe.py=", "given.py=from deep import x", "deep.py=import main", "unused.py=", "pkg/sub.py=import pkg", "pkg/data.txt=")
	sub, err := prepare(t, New("state"), "input:given.py -- python3 main.py")
	must(t, err)
	if got, want := strings.Join(sub.Named, " "), "main.py first.py second.py größe.py deep.py pkg/sub.py"; got != want {
		t.Errorf("%s travel, want %s", got, want)
	}
}

func TestNumberedWordsNameFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	create(t, "7=", "d/x12.in=", "d/x3.other=", "run2/005/a=", "const=")
	for line, want := range map[string]string{
		"array:1-20 -- wc {}":                                 "7",
		"array:1-20 -- wc --f=d/x{}.in":                       "d/x12.in",
		"array:001-20 -- wc ./run2/{}/a":                      "run2/005/a",
		"each:k=a,b,c -- wc d/x{index}.other":                 "d/x3.other",
		"array:1-3 each:j=a,d each:k=y,x12 -- wc {j}/{k}.in":  "d/x12.in",
		"array:1-3 each:j=a,d each:k=y,z -- wc {j}/x{}.other": "d/x3.other",
		"array:1-2 -- wc {}=const d/y{}":                      "const",
	} {
		sub, err := prepare(t, New("state"), line)
		must(t, err)
		if got := strings.Join(sub.Named, " "); got != want {
			t.Errorf("%s: %q travel, want %s", line, got, want)
		}
	}
}

func TestLongAndShortLogsAreJoinedInOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	long := strings.Repeat("x", maxHeld)
	c := holding(t, job.Spec{Lines: []string{"a", "b", "c", "d"}, Stdout: "all"}, parts(
		"1 stdout a", "1 end", "2 stdout b", "2 stdout "+long, "2 stdout c", "2 end", "3 end", "4 stdout lost", "4 restarted", "4 stdout d", "4 end"))
	_, err := c.Fetch(t.Context(), "J", FetchOptions{Save: true})
	must(t, err)
	wantTree(t, "all=ab"+long+"cd")
}
