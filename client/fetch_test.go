package client

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

var two = []string{"a", "b"}

func TestFetchPlacesFiles(t *testing.T) {
	for name, c := range map[string]struct {
		spec    job.Spec
		results []string
		want    string
		unsaved int
	}{
		"by index": {
			results: []string{"1 file d/x 1", "1 link l d/x", "1 dir empty", "1 end", "2 end"},
			want:    "results/1/d/x=1 results/1/empty/ results/1/l->d/x",
		},
		"no files": {results: []string{"1 stdout x", "1 end", "2 end"}},
		"renamed": {
			spec:    job.Spec{OutDir: "o", Outputs: []job.Output{{Glob: "d/x", Dest: "{}-{attempt}.txt"}, {Glob: "y"}}},
			results: []string{"1 file d/x 1", "1 file y 3", "1 end", "2 file d/x 2", "2 end"},
			want:    "a-2.txt=1 b-2.txt=2 o/1/y=3",
		},
		"gathered by pattern": {
			spec:    job.Spec{Outputs: []job.Output{{Glob: "d/**/*.gz", Dest: "all"}, {Glob: "{}.{attempt}", Dest: "more/"}}},
			results: []string{"1 file d/e/a.gz 1", "1 end", "2 file d/b.gz 2", "2 file b.1 3", "2 end"},
			want:    "all/b.gz=2 all/e/a.gz=1 more/b.1=3",
		},
		"directory renamed": {
			spec:    job.Spec{Outputs: []job.Output{{Glob: "d", Dest: "run-{}"}}},
			results: []string{"1 dir d", "1 file d/e/x 1", "1 end", "2 end"},
			want:    "run-a/e/x=1",
		},
		"tasks collide": {
			spec:    job.Spec{Outputs: []job.Output{{Glob: "*.x", Dest: "all"}}},
			results: []string{"1 file a.x 1", "1 end", "2 file a.x 2", "2 end"},
			want:    "all/a.x=1", unsaved: 1,
		},
		"logs": {
			spec:    job.Spec{Stdout: "all.txt", Stderr: "err/{index}"},
			results: []string{"1 stdout 1", "1 stderr e", "1 end", "2 stdout lost", "2 restarted", "2 stdout 2", "2 end"},
			want:    "all.txt=12 err/1=e err/2=",
		},
		"logs merged": {
			spec:    job.Spec{Stdout: "{}.log", Stderr: "{}.log"},
			results: []string{"1 stdout 1", "1 stderr e", "1 end", "2 end"},
			want:    "a.log=1e b.log=",
		},
		"bad results": {
			results: []string{
				"1 corrupt c 1", "1 file ../2/x 1", "1 file /x 1", "1 link up ../2", "1 link abs /x",
				"1 link d/top ..", "1 link d/top/out ../x", "1 file good 1", "1 end", "2 end",
			},
			want: "results/1/d/top->.. results/1/good=1", unsaved: 6,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			c.spec.Lines = two
			client := holding(t, c.spec, parts(c.results...))
			// A second fetch finds everything in place, and overwriting never lets one task's file replace another's.
			for _, existing := range []Existing{Refuse, Refuse, Replace} {
				got, err := client.Fetch(t.Context(), "last", FetchOptions{Save: true, Existing: existing})
				if err != nil || got.Unsaved != c.unsaved || got.Tasks != 2 {
					t.Errorf("got %+v, %v", got, err)
				}
				wantTree(t, c.want)
			}
		})
	}
}

func TestFetchKeepsWhatIsThere(t *testing.T) {
	client := holding(t, job.Spec{Stdout: "out"}, parts("1 stdout new", "1 file x new", "1 file y new", "1 end"))
	for existing, want := range map[Existing]string{
		Refuse:   "out=old results/1/x=old results/1/y=new",
		KeepBoth: "out=old out.J=new results/1/x=old results/1/x.J=new results/1/y=new",
		Replace:  "out=new results/1/x=new results/1/y=new",
	} {
		t.Chdir(t.TempDir())
		create(t, "results/1/x=old", "out=old")
		got, err := client.Fetch(t.Context(), "J", FetchOptions{Save: true, Existing: existing})
		if err != nil || (got.Taken == 2) == (existing == Replace) {
			t.Errorf("got %+v, %v", got, err)
		}
		wantTree(t, want)
		if info, err := os.Stat("results/1/y"); err != nil || info.Mode()&0o100 == 0 || info.ModTime().UnixNano() != 1e18 {
			t.Errorf("the mode or the time is lost: %+v, %v", info, err)
		}
	}
}

func TestFetchStaysInsideItsDirectories(t *testing.T) {
	t.Chdir(t.TempDir())
	create(t, "results/1->../elsewhere", "elsewhere/")
	client := holding(t, job.Spec{Lines: []string{"../up"}, Stdout: "results/{}"}, parts("1 stdout 1", "1 file x 1", "1 end"))
	if got, err := client.Fetch(t.Context(), "J", FetchOptions{Save: true}); err != nil || got.Unsaved != 2 {
		t.Errorf("got %+v, %v", got, err)
	}
	wantTree(t, "elsewhere/ results/1->../elsewhere")
}

func TestFollowPrintsNothingTwice(t *testing.T) {
	whole := parts("1 stdout one,", "1 end", "2 stdout t", "2 stdout wo", "2 file x 1", "2 end")
	for cut := range whole {
		t.Chdir(t.TempDir())
		var out strings.Builder
		_, err := holding(t, job.Spec{Lines: two}, whole[:cut], whole).Fetch(t.Context(), "J", FetchOptions{Follow: true, Save: true, Stdout: &out})
		if err != nil || out.String() != "one,two" {
			t.Errorf("with a break after %d parts: %q, %v", cut, out.String(), err)
		}
		wantTree(t, "results/2/x=1")
	}
}

func TestFollowAcrossAttempts(t *testing.T) {
	for second, want := range map[string]string{"abcdef": "abcdef", "abXdef": "abcabXdef", "ab": "abcab"} {
		var out strings.Builder
		final := parts("1 stdout "+second, "1 end")
		client := holding(t, job.Spec{}, append(parts("1 stdout abc", "1 restarted"), final...), final)
		told := false
		client.Notify = func(string) { told = true }
		_, err := client.Fetch(t.Context(), "J", FetchOptions{Follow: true, Stdout: &out})
		if err != nil || out.String() != want || told != (want != second) {
			t.Errorf("got %q, %v, told %v; want %q", out.String(), err, told, want)
		}
	}
}

func TestBrokenFetchLeavesNoPartialFile(t *testing.T) {
	t.Chdir(t.TempDir())
	if _, err := holding(t, job.Spec{}, parts("1 file x 1"), nil).Fetch(t.Context(), "J", FetchOptions{Save: true}); err == nil {
		t.Error("no error")
	}
	wantTree(t, "results/")
}

func TestWaitOutlastsARestart(t *testing.T) {
	node := &fakeNode{watch: func(ref *apiv1.JobRef, s *connect.ServerStream[apiv1.Job]) error {
		if ref.Job == "last" {
			return s.Send(&apiv1.Job{Id: "J", State: "running"})
		}
		return s.Send(&apiv1.Job{Id: ref.Job, State: "failed"})
	}}
	if j, err := node.serve(t, t.TempDir()).Wait(t.Context(), "last", nil); err != nil || j.Id != "J" || j.State != "failed" {
		t.Errorf("got %v, %v", j, err)
	}
}

func TestSocketOfAnyDirectory(t *testing.T) {
	for _, name := range []string{"short", strings.Repeat("long", 50)} {
		dir := filepath.Join(t.TempDir(), name)
		for range 2 {
			if _, err := New(dir).Wait(t.Context(), "J", nil); !errors.Is(err, ErrNoNode) {
				t.Errorf("without a node: %v", err)
			}
			must(t, os.MkdirAll(dir, 0o700))
		}
		if _, err := new(fakeNode).serve(t, dir).Jobs.Jobs(t.Context(), nil); connect.CodeOf(err) != connect.CodeUnimplemented {
			t.Errorf("with a node: %v", err)
		}
	}
}
