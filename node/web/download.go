package web

import (
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// images are the only types that a result is served as. A page that shows one as an image runs nothing in it.
var images = map[string]string{
	".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp", ".svg": "image/svg+xml",
}

// download serves what other nodes wrote. A browser that is sent there saves it, and one that shows it anyway gives it no origin and no scripts.
func (s *site) download(w http.ResponseWriter, r *http.Request) {
	t, ok := s.tickets.look(r.PathValue("ticket"))
	if !ok {
		http.Error(w, "This address has expired. Ask for the file again in the console.", http.StatusNotFound)
		return
	}
	name, write := path.Base(string(t.GetPath())), s.writeFile
	switch stem := strings.ReplaceAll(t.Job, "/", "-"); {
	case t.GetResults():
		name, write = stem+".zip", s.writeResults
	case t.GetTasks():
		name, write = stem+"-tasks.csv", s.writeTasks
	}
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'")
	w.Header().Set("Content-Type", cmp.Or(images[strings.ToLower(path.Ext(name))], "application/octet-stream"))
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	out := &begun{Writer: w}
	if err := write(r.Context(), out, t); err != nil && out.yes {
		panic(http.ErrAbortHandler) // or a file that is cut short would pass for whole
	} else if err != nil {
		w.Header().Del("Content-Disposition")
		http.Error(w, err.Error(), http.StatusNotFound)
	}
}

type begun struct {
	io.Writer
	yes bool
}

func (b *begun) Write(data []byte) (int, error) {
	b.yes = true
	return b.Writer.Write(data)
}

func (s *site) writeFile(ctx context.Context, w io.Writer, t *apiv1.TicketRequest) error {
	stream, err := s.client.Browse().ReadFile(ctx, &apiv1.FileRef{Job: t.Job, Index: t.Index, Path: t.GetPath()})
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		if _, err := w.Write(stream.Msg().Data); err != nil {
			return err
		}
	}
	return stream.Err()
}

func (s *site) writeResults(ctx context.Context, w io.Writer, t *apiv1.TicketRequest) error {
	j, err := s.client.Jobs.GetJob(ctx, &apiv1.JobRef{Job: t.Job})
	if err != nil {
		return err
	}
	archive := zip.NewWriter(w)
	if len(j.Steps) == 0 {
		err = s.zipTasks(ctx, archive, j.Id, "")
	}
	for _, step := range j.Steps {
		err = errors.Join(err, s.zipTasks(ctx, archive, j.Id+"/"+step.Name, step.Name+"/"))
	}
	if err != nil {
		return err
	}
	return archive.Close()
}

// zipTasks adds INDEX/PATH for each regular file, and logs/INDEX.out and .err. Links are left out, since not every program unpacks them safely.
func (s *site) zipTasks(ctx context.Context, archive *zip.Writer, ref, prefix string) error {
	stream, err := s.client.Jobs.Results(ctx, &apiv1.ResultsRequest{Job: ref, Logs: true, Files: true})
	if err != nil {
		return err
	}
	defer stream.Close()
	var current string
	entry := io.Discard
	for stream.Receive() {
		for _, part := range stream.Msg().Parts {
			name, data, mode := current, part.GetData(), fs.FileMode(0o644)
			switch p := part.Part.(type) {
			case *apiv1.ResultPart_Stdout:
				name, data = fmt.Sprintf("%slogs/%d.out", prefix, part.Index), p.Stdout
			case *apiv1.ResultPart_Stderr:
				name, data = fmt.Sprintf("%slogs/%d.err", prefix, part.Index), p.Stderr
			case *apiv1.ResultPart_File:
				if !p.File.Dir && len(p.File.Link) == 0 {
					name, mode = fmt.Sprintf("%s%d/%s", prefix, part.Index, p.File.Path), mode|fs.FileMode(p.File.Mode)&0o111
				}
			}
			if name != current {
				// Windows takes a backslash for a slash.
				header := &zip.FileHeader{Name: strings.ToValidUTF8(strings.ReplaceAll(name, `\`, "%5C"), "\uFFFD"), Modified: time.Now()}
				if header.SetMode(mode); !fs.ValidPath(header.Name) {
					return fmt.Errorf("the result %q would lie outside its folder", name)
				}
				if entry, err = archive.CreateHeader(header); err != nil {
					return err
				}
				current = name
			}
			if _, err := entry.Write(data); err != nil {
				return err
			}
		}
	}
	return stream.Err()
}

func (s *site) writeTasks(ctx context.Context, w io.Writer, t *apiv1.TicketRequest) error {
	stream, err := s.client.Jobs.Tasks(ctx, &apiv1.JobRef{Job: t.Job})
	if err != nil {
		return err
	}
	defer stream.Close()
	// The writer keeps its first error for the end.
	out := csv.NewWriter(bufio.NewWriterSize(w, 64<<10))
	_ = out.Write([]string{"step", "index", "item", "state", "node", "attempts", "exit_code", "seconds", "cpu_seconds", "peak_memory", "reason"})
	for stream.Receive() {
		for _, t := range stream.Msg().Tasks {
			var exit string
			if t.ExitCode != nil {
				exit = fmt.Sprint(*t.ExitCode)
			}
			_ = out.Write([]string{
				job.Cell(t.Step), fmt.Sprint(t.Index), job.Cell(t.Item), job.Cell(t.State), job.Cell(t.Node), fmt.Sprint(t.Attempts), exit,
				fmt.Sprintf("%.3f", t.Seconds), fmt.Sprintf("%.3f", t.CpuSeconds), fmt.Sprint(t.PeakMemory), job.Cell(t.Reason),
			})
		}
	}
	if err := stream.Err(); err != nil {
		return err
	}
	out.Flush()
	return out.Error()
}
