package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/job"
)

// A form's text is held in memory, and its files are not.
const maxText, maxParts = 16 * job.MiB, 100_000

// An upload is a form whose files lie in a temporary directory. A browser cannot stream a call, so files come this way.
type upload struct {
	dir string
	// fields has the form's values and the paths of its files, in order.
	fields []field
}

type field struct {
	key, value string
	file       bool
}

func (u *upload) get(key string) string {
	for _, f := range u.fields {
		if f.key == key {
			return f.value
		}
	}
	return ""
}

// withUpload answers a form with the text that use gives. A file's part is named KEY:PATH, with the path escaped as in a URL.
func (s *site) withUpload(use func(context.Context, *upload) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		dir, err := os.MkdirTemp("", "peergrid-upload-")
		if err != nil {
			refuse(w, r, err)
			return
		}
		defer os.RemoveAll(dir)
		u, answer := &upload{dir: dir}, ""
		if err = u.receive(r); err == nil {
			answer, err = use(r.Context(), u)
		}
		if _, coded := errors.AsType[*connect.Error](err); err != nil && !coded {
			err = invalid(errors.New(strings.NewReplacer(dir+string(filepath.Separator), "", dir, "the uploaded files").Replace(err.Error())))
		}
		if err != nil {
			refuse(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, answer)
	}
}

func (u *upload) receive(r *http.Request) error {
	parts, err := r.MultipartReader()
	if err != nil {
		return err
	}
	for room := int64(maxText); len(u.fields) < maxParts; {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // One that wraps it means a form that is cut short.
			return nil
		} else if err != nil {
			return err
		}
		var f field
		if f.key, f.value, f.file = strings.Cut(part.FormName(), ":"); f.file {
			if f.value, err = url.PathUnescape(f.value); err == nil {
				err = u.store(f.value, part)
			}
		} else {
			var value []byte
			value, err = io.ReadAll(io.LimitReader(part, room+1))
			f.value = string(value)
		}
		if err != nil {
			return err
		}
		if room -= int64(len(f.key) + len(f.value)); room < 0 {
			return fmt.Errorf("the form has more than %s of text; use the command line", maxText)
		}
		u.fields = append(u.fields, f)
	}
	return errors.New("the form has more than 100,000 files; use the command line")
}

// store makes every file executable, since a browser does not say which are.
func (u *upload) store(name string, content io.Reader) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%q is not a relative path", name)
	}
	target := filepath.Join(u.dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("two files are named %s", name)
	} else if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// submit takes the keys of a job file. The files of the key input go to every task.
func (s *site) submit(ctx context.Context, u *upload) (string, error) {
	d := &job.Draft{Confined: true}
	for _, f := range u.fields {
		switch {
		case f.key == "keeper":
		case f.file && f.key == "input":
			d.Inputs = append(d.Inputs, job.Input{Source: "./" + f.value})
		case f.file:
			f.value = "./" + f.value
			fallthrough
		default:
			if err := d.Set(f.key, f.value); err != nil {
				return "", fmt.Errorf("%s: %w", f.key, err)
			}
		}
	}
	sub, err := s.client.Prepare(d, u.dir)
	if err != nil {
		return "", err
	}
	j, err := s.client.Submit(ctx, sub, client.SubmitOptions{Keeper: u.get("keeper")})
	return j.GetId(), err
}
