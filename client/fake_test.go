package client

import (
	"context"
	"crypto/sha256"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// A fakeNode answers as each test tells it to.
type fakeNode struct {
	apiv1.UnimplementedJobServiceHandler
	submit  func(*connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error)
	results func(*apiv1.ResultsRequest, *connect.ServerStream[apiv1.ResultBatch]) error
	watch   func(*apiv1.JobRef, *connect.ServerStream[apiv1.Job]) error
}

func (f *fakeNode) Submit(_ context.Context, s *connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error) {
	return f.submit(s)
}

func (f *fakeNode) Results(_ context.Context, r *apiv1.ResultsRequest, s *connect.ServerStream[apiv1.ResultBatch]) error {
	return f.results(r, s)
}

func (f *fakeNode) Watch(_ context.Context, r *apiv1.JobRef, s *connect.ServerStream[apiv1.Job]) error {
	return f.watch(r, s)
}

func (f *fakeNode) serve(t *testing.T, dir string) *Client {
	t.Helper()
	listener, err := net.Listen("unix", SocketPath(dir))
	must(t, err)
	_, handler := apiv1.NewJobServiceHandler(f)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return New(dir)
}

// holding serves a job whose results are the given parts. The nth request gets the nth list, or the last.
// The connection breaks after every list but the last.
func holding(t *testing.T, spec job.Spec, answers ...[]*apiv1.ResultPart) *Client {
	spec.Command = []string{"true"}
	data, err := spec.Encode()
	must(t, err)
	queue := make(chan []*apiv1.ResultPart, len(answers))
	for _, parts := range answers[:len(answers)-1] {
		queue <- parts
	}
	close(queue)
	node := &fakeNode{results: func(_ *apiv1.ResultsRequest, s *connect.ServerStream[apiv1.ResultBatch]) error {
		parts, broken := <-queue
		if !broken {
			parts = answers[len(answers)-1]
		}
		err := s.Send(&apiv1.ResultBatch{Spec: string(data), Job: "J", Parts: parts})
		if broken {
			panic(http.ErrAbortHandler)
		}
		return err
	}}
	return node.serve(t, t.TempDir())
}

// parts reads a script of results, with lines such as "1 stdout TEXT", "1 file PATH CONTENT" and "1 end".
func parts(lines ...string) (list []*apiv1.ResultPart) {
	for _, line := range lines {
		w := append(strings.Split(line, " "), "", "")
		part := &apiv1.ResultPart{Index: int64(w[0][0] - '0')}
		list = append(list, part)
		switch w[1] {
		case "stdout":
			part.Part = &apiv1.ResultPart_Stdout{Stdout: []byte(w[2])}
		case "stderr":
			part.Part = &apiv1.ResultPart_Stderr{Stderr: []byte(w[2])}
		case "restarted":
			part.Part = &apiv1.ResultPart_Restarted{Restarted: true}
		case "end":
			part.Part = &apiv1.ResultPart_Task{Task: &apiv1.Task{Index: part.Index, State: "done", Attempts: 2}}
		case "dir":
			part.Part = &apiv1.ResultPart_File{File: &apiv1.File{Path: []byte(w[2]), Dir: true}}
		case "link":
			part.Part = &apiv1.ResultPart_File{File: &apiv1.File{Path: []byte(w[2]), Link: []byte(w[3])}}
		case "file", "corrupt":
			sum := sha256.Sum256([]byte(w[3]))
			part.Part = &apiv1.ResultPart_File{File: &apiv1.File{Path: []byte(w[2]), Mode: 0o755, Hash: sum[:], ModifiedUnixNano: 1e18}}
			if w[1] == "corrupt" {
				w[3] += "!"
			}
			list = append(list, &apiv1.ResultPart{Index: part.Index, Part: &apiv1.ResultPart_Data{Data: []byte(w[3])}})
		}
	}
	return list
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create makes files from "PATH=CONTENT", "PATH*=CONTENT" for an executable, "PATH->TARGET" and "DIR/".
func create(t *testing.T, files ...string) {
	t.Helper()
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		name, target, link := strings.Cut(name, "->")
		name, executable := strings.CutSuffix(name, "*")
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		switch {
		case link:
			must(t, os.Symlink(target, name))
		case executable:
			must(t, os.WriteFile(name, []byte(content), 0o755))
		case !strings.HasSuffix(name, "/"):
			must(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

// wantTree compares all that is below the current directory with a list in create's form, exec bits aside.
func wantTree(t *testing.T, want string) {
	t.Helper()
	var got []string
	must(t, filepath.WalkDir(".", func(name string, d os.DirEntry, err error) error {
		if target, err := os.Readlink(name); err == nil {
			got = append(got, name+"->"+target)
		} else if content, err := os.ReadFile(name); err == nil {
			got = append(got, name+"="+string(content))
		} else if inside, _ := os.ReadDir(name); len(inside) == 0 && name != "." {
			got = append(got, name+"/")
		}
		return err
	}))
	if strings.Join(got, " ") != want {
		t.Errorf("the files are\n%s, want\n%s", strings.Join(got, " "), want)
	}
}
