package web

import (
	"bytes"
	"io"
	"io/fs"
	"mime/multipart"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// receiveForm takes a form with the given text under each name, into a directory of root.
func receiveForm(t *testing.T, root, text string, names ...string) (*upload, error) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for _, name := range names {
		part, _ := form.CreateFormField(name) // A buffer takes all.
		_, _ = io.WriteString(part, text)
	}
	form.Close()
	r := httptest.NewRequestWithContext(t.Context(), "POST", "/", &body)
	r.Header.Set("Content-Type", form.FormDataContentType())
	u := &upload{dir: filepath.Join(root, "a", "upload")}
	return u, u.receive(r)
}

// Whatever a form's parts are called, its files lie in its own directory, and hold what was sent.
func FuzzUpload(f *testing.F) {
	f.Add("input:a%2Fb.txt", "shell", "echo")
	f.Add("input:..%2Fout", "each_file:%2Fout", "x")
	f.Add("input:a", "input:a/b", "")
	f.Add("input:a/../b", "input:b", "twice")
	f.Fuzz(func(t *testing.T, first, second, text string) {
		root := t.TempDir()
		u, err := receiveForm(t, root, text, first, second)
		if err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !strings.HasPrefix(name, u.dir+string(filepath.Separator)) {
				t.Errorf("%s lies outside", name)
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
		if err != nil {
			return
		}
		for _, field := range u.fields {
			got := []byte(field.value)
			if field.file {
				got, err = os.ReadFile(filepath.Join(u.dir, field.value))
			}
			if err != nil || string(got) != text {
				t.Errorf("%+v holds %q, %v", field, got, err)
			}
		}
	})
}

func TestAFormsTextIsBounded(t *testing.T) {
	half := strings.Repeat("x", int(maxText/2))
	if _, err := receiveForm(t, t.TempDir(), half, "shell", "input:a", "input:b"); err != nil {
		t.Error(err)
	}
	if _, err := receiveForm(t, t.TempDir(), half, "shell", "name"); err == nil || !strings.Contains(err.Error(), "16MiB") {
		t.Error(err)
	}
}
