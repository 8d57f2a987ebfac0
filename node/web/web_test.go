package web_test

import (
	"archive/zip"
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet"
)

// A browser has logged in to the console of a network's last node.
type browser struct {
	*testing.T
	node                *client.Client
	base, token, folder string
	desk                apiv1.DeskServiceClient
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, configs ...node.Config) *browser {
	local := must(testnet.StartLocal(t.Context(), t.TempDir(), configs))
	t.Cleanup(func() { local.Close() })
	b := &browser{T: t, node: client.New(local.Nodes[len(configs)-1].Dir()), folder: t.TempDir()}
	_, b.token = b.send("POST", "/login", b.code())
	b.desk = apiv1.NewDeskServiceClient(b, b.base+"/api")
	return b
}

func (b *browser) code() (code string) {
	b.base, code, _ = strings.Cut(must(b.node.Console().Open(b.Context(), &apiv1.OpenRequest{Folder: b.folder})).Url, "/#login=")
	return code
}

func (b *browser) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Bearer "+b.token)
	return http.DefaultClient.Do(r)
}

type answer struct {
	status int
	http.Header
}

// send has no token unless the headers, given as names and values, do.
func (b *browser) send(method, path, body string, headers ...string) (answer, string) {
	r := must(http.NewRequestWithContext(b.Context(), method, b.base+path, strings.NewReader(body)))
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	got, err := http.DefaultClient.Do(r)
	if err != nil {
		b.Fatal(err)
	}
	defer got.Body.Close()
	return answer{got.StatusCode, got.Header}, string(must(io.ReadAll(got.Body)))
}

// submit takes names and values. A name with a colon is a file's.
func (b *browser) submit(fields ...string) (int, string) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for i := 0; i < len(fields); i += 2 {
		must(io.WriteString(must(form.CreateFormField(fields[i])), fields[i+1]))
	}
	form.Close()
	got, text := b.send("POST", "/api/submit", body.String(), "Content-Type", form.FormDataContentType(), "Authorization", "Bearer "+b.token)
	return got.status, text
}

func (b *browser) download(t *apiv1.TicketRequest) (answer, string) {
	return b.send("GET", must(b.desk.Ticket(b.Context(), t)).Url, "")
}

const statusCall = "/api" + apiv1.NodeServiceStatusProcedure

func TestWhoMayCall(t *testing.T) {
	b := open(t, node.Config{})
	bearer := "Bearer " + b.token
	paths := []string{"/api/submit", "/api/publish", "/api/metrics"}
	protoregistry.GlobalFiles.RangeFilesByPackage("peergrid.api.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for service, m := file.Services().Get(i), 0; m < service.Methods().Len(); m++ {
				paths = append(paths, "/api/"+string(service.FullName())+"/"+string(service.Methods().Get(m).Name()))
			}
		}
		return true
	})
	code := b.code()
	for _, path := range paths {
		for _, token := range []string{"", "Bearer ", "Bearer " + code, bearer[:len(bearer)-1]} {
			if got, _ := b.send("POST", path, "{}", "Authorization", token); got.status != http.StatusUnauthorized {
				t.Errorf("%s with the token %q: status %d", path, token, got.status)
			}
		}
	}
	for _, want := range []int{http.StatusOK, http.StatusUnauthorized} {
		if got, _ := b.send("POST", "/login", code); got.status != want {
			t.Errorf("logging in: status %d, want %d", got.status, want)
		}
	}
	for _, c := range []struct {
		path, header, value string
		want                int
	}{
		{statusCall, "Origin", b.base, http.StatusOK},
		{statusCall, "Host", "localhost:7070", http.StatusOK},
		{statusCall, "Host", "example.org", http.StatusForbidden},
		{statusCall, "Host", "localhost.example.org", http.StatusForbidden},
		{"/", "Host", "example.org", http.StatusForbidden},
		{statusCall, "Origin", "http://127.0.0.1:1", http.StatusForbidden},
		{statusCall, "Origin", "null", http.StatusForbidden},
		{"/login", "Origin", "https://example.org", http.StatusForbidden},
		{"/api" + apiv1.ConsoleServiceOpenProcedure, "Origin", b.base, http.StatusNotFound},
		{"/api" + apiv1.OperatorServiceBackupProcedure, "Origin", b.base, http.StatusNotFound},
	} {
		if got, _ := b.send("POST", c.path, "{}", "Authorization", bearer, c.header, c.value); got.status != c.want {
			t.Errorf("%s with %s %s: status %d, want %d", c.path, c.header, c.value, got.status, c.want)
		}
	}
	if got, page := b.send("GET", "/", ""); !strings.Contains(page, "<script") || !strings.Contains(got.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
		t.Errorf("the page is missing, or may be framed: %v", got)
	}
	if got, _ := b.send("GET", "/download/"+b.token, ""); got.status != http.StatusNotFound {
		t.Errorf("a download without a ticket: status %d", got.status)
	}

	must(b.node.Console().Close(t.Context(), nil))
	b.code()
	if got, _ := b.send("POST", statusCall, "{}", "Authorization", bearer); got.status != http.StatusUnauthorized {
		t.Errorf("a token from before the console was closed: status %d", got.status)
	}
}

func TestResultsOfAKeptJob(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the tasks need a shell")
	}
	b := open(t, node.Config{Keeper: true}, node.Config{})
	if status, text := b.submit("shell", "true", "input:"+url.PathEscape("../out"), "x"); status != http.StatusBadRequest {
		t.Errorf("a file outside the upload: %d %s", status, text)
	}
	status, id := b.submit("keeper", "node1", "shell", `cp 'a [1].txt' page.html; echo said; [ {index} != 3 ]`,
		"input:"+url.PathEscape("a [1].txt"), "<script>", "each_line:items.txt", "=1+1\n-2\n@x\n")
	if status != http.StatusOK {
		t.Fatal(id)
	}
	must(b.node.Wait(t.Context(), id, nil))

	page := must(b.node.Browse().TaskPage(t.Context(), &apiv1.TaskPageRequest{Job: id, From: 1, Limit: 1}))
	if len(page.Rows) != 1 || page.Rows[0].Task.Index != 2 || page.Rows[0].FileCount != 1 || page.Next != 2 {
		t.Errorf("the second page: %v", page)
	}
	page = must(b.node.Browse().TaskPage(t.Context(), &apiv1.TaskPageRequest{Job: id, Limit: 9, State: "failed"}))
	if len(page.Rows) != 1 || page.Rows[0].Task.Index != 3 || page.Next != 0 {
		t.Errorf("the failed tasks: %v", page)
	}
	if sample := must(b.node.Browse().Timeline(t.Context(), &apiv1.JobRef{Job: id})); len(sample.Tasks) != 3 {
		t.Errorf("the timeline: %v", sample)
	}

	got, text := b.download(&apiv1.TicketRequest{Job: id, Index: 1, What: &apiv1.TicketRequest_Path{Path: []byte("page.html")}})
	if text != "<script>" || got.Get("Content-Type") != "application/octet-stream" || got.Get("Content-Disposition") != "attachment; filename=page.html" ||
		!strings.HasPrefix(got.Get("Content-Security-Policy"), "sandbox;") {
		t.Errorf("a page among the results: %q %v", text, got)
	}
	if got, _ = b.download(&apiv1.TicketRequest{Job: id, Index: 9, What: &apiv1.TicketRequest_Path{Path: []byte("page.html")}}); got.status != http.StatusNotFound {
		t.Errorf("a file of no task: status %d", got.status)
	}
	_, text = b.download(&apiv1.TicketRequest{Job: id, What: &apiv1.TicketRequest_Tasks{Tasks: true}})
	if rows := must(csv.NewReader(strings.NewReader(text)).ReadAll()); len(rows) != 4 || rows[1][2] != "'=1+1" || rows[2][2] != "-2" || rows[3][2] != "'@x" {
		t.Errorf("the tasks as CSV:\n%s", text)
	}
	_, text = b.download(&apiv1.TicketRequest{Job: id, What: &apiv1.TicketRequest_Results{Results: true}})
	archive := must(zip.NewReader(strings.NewReader(text), int64(len(text))))
	for name, want := range map[string]string{"3/page.html": "<script>", "logs/1.out": "said\n"} {
		if got := string(must(io.ReadAll(must(archive.Open(name))))); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestSavingLosesNothing(t *testing.T) {
	b := open(t, node.Config{})
	const text = "\ufeff# mine\r\nsteps:\r\n  a: {command: [date]}\r\n"
	name, outside := filepath.Join(b.folder, "a.yaml"), t.TempDir()
	if err := errors.Join(os.WriteFile(name, []byte(text), 0o600), os.WriteFile(filepath.Join(b.folder, "job.yaml"), []byte("shell: date"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if flows := must(b.desk.Folder(t.Context(), nil)).Flows; len(flows) != 1 || flows[0] != "a.yaml" {
		t.Errorf("the folder's flows: %q", flows)
	}
	if got := must(b.desk.LoadFlow(t.Context(), &apiv1.FlowFile{Path: "a.yaml"})).Text; got != text {
		t.Errorf("loaded %q", got)
	}
	save := func(path string, loaded *string) error {
		_, err := b.desk.SaveFlow(t.Context(), &apiv1.SaveFlowRequest{File: &apiv1.FlowFile{Path: path, Text: "new"}, Loaded: loaded})
		return err
	}
	for _, c := range []struct {
		path   string
		loaded *string
		want   connect.Code
	}{
		{"a.yaml", nil, connect.CodeAlreadyExists}, {"a.yaml", new("older"), connect.CodeAborted},
		{"../a.yaml", nil, connect.CodeInvalidArgument}, {".bashrc", nil, connect.CodeInvalidArgument},
	} {
		if err := save(c.path, c.loaded); connect.CodeOf(err) != c.want || string(must(os.ReadFile(name))) != text {
			t.Errorf("saving %s: %v, want %v", c.path, err, c.want)
		}
	}
	if os.Symlink(outside, filepath.Join(b.folder, "link")) == nil && save("link/a.yaml", nil) == nil {
		t.Error("a flow was saved outside the folder")
	}
	if err := save("a.yaml", new(text)); err != nil || string(must(os.ReadFile(name))) != "new" {
		t.Errorf("saving what was loaded: %v", err)
	}
}
