package client

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
)

// Registry is the API for the network's services and data.
func (c *Client) Registry() apiv1.RegistryServiceClient {
	return apiv1.NewRegistryServiceClient(c.http, "http://peergrid", connect.WithAcceptCompression("gzip", nil, nil))
}

// Publication is an entry for the registry with its files listed.
type Publication struct {
	Entry *apiv1.Entry
	// Files are their paths in the entry.
	Files []string

	entries []*entry
}

// PrepareService checks every recipe of a service file, and lists the files that they need. check is as in FlowOptions.
// A fault in the service or its files is a flow.Problems.
func (c *Client) PrepareService(ctx context.Context, file string, check func(*job.Spec) error) (*Publication, error) {
	r := c.newResolver(ctx, check)
	defer r.Close()
	base, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	var needed []string
	s, err := flow.CheckService(file, flow.Options{Find: r.find, Prepare: func(d *job.Draft, dir string) (*job.Spec, []string, error) {
		spec, notes, err := r.prepare(d, dir)
		if err == nil && (r.temp == "" || !below(r.temp, dir)) {
			needed = append(needed, r.prepared[spec].sources...)
		}
		return spec, notes, err
	}})
	if err != nil {
		return nil, err
	}
	text, err := job.ReadText("", file)
	if err != nil {
		return nil, err
	}
	var files []job.Match
	for _, name := range slices.Concat(needed, s.Files) {
		rel, _ := filepath.Rel(base, name) // both are absolute
		files = append(files, job.Match{Source: name, Dest: filepath.ToSlash(rel)})
	}
	p, err := c.publication(files, &apiv1.Entry{
		Kind: flow.ServiceKind, Name: s.Name, Version: s.Version, Description: s.Description, Definition: text, File: filepath.Base(file),
	})
	if err != nil {
		return nil, flow.Problems{{File: file, Message: err.Error()}}
	}
	return p, nil
}

// PrepareData lists files and directories as data, each under its last name. e has the name, version, type and description.
func (c *Client) PrepareData(e *apiv1.Entry, paths []string) (*Publication, error) {
	if err := cmp.Or(flow.CheckName(e.Name), flow.CheckVersion(e.Version)); err != nil {
		return nil, err
	}
	var files []job.Match
	for _, name := range paths {
		abs, err := filepath.Abs(name)
		if err != nil {
			return nil, err
		}
		files = append(files, job.Match{Source: abs, Dest: filepath.Base(abs)})
	}
	e.Kind = flow.DataKind
	return c.publication(files, e)
}

func (c *Client) publication(files []job.Match, e *apiv1.Entry) (*Publication, error) {
	entries, err := c.list(files)
	if err != nil {
		return nil, err
	}
	p := &Publication{Entry: e, entries: entries}
	for _, e := range entries {
		if e.link != "" {
			info, err := os.Stat(e.source)
			if err != nil || !info.Mode().IsRegular() {
				return nil, fmt.Errorf("%s is a link to something other than a file, which cannot be published; put a copy in its place", e.source)
			}
			*e = *newEntry(e.source, e.dest, info)
		}
		if e.mode.IsRegular() {
			p.Files = append(p.Files, e.dest)
		}
	}
	return p, nil
}

// header leaves out times and owners, so that the same files give the same archive.
func (e *entry) header() *tar.Header {
	h := &tar.Header{Name: e.dest, Size: e.size, Mode: 0o644, Typeflag: tar.TypeReg, Format: tar.FormatGNU}
	if e.mode&0o100 != 0 {
		h.Mode = 0o755
	}
	if e.mode.IsDir() {
		h.Typeflag = tar.TypeDir
	}
	return h
}

type writerFunc func([]byte) error

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f(data) }

// archiveSize gives the length of what archive writes.
func (p *Publication) archiveSize() (size int64, err error) {
	const block = 512
	counter := writerFunc(func(data []byte) error { size += int64(len(data)); return nil })
	for _, e := range p.entries {
		err = cmp.Or(err, tar.NewWriter(counter).WriteHeader(e.header()))
		size += (e.size + block - 1) / block * block
	}
	return size + 2*block, err
}

func (p *Publication) archive(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, e := range p.entries {
		if err := archive.WriteHeader(e.header()); err != nil {
			return err
		}
		if e.mode.IsRegular() {
			if err := e.copyTo(archive); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

func (e *entry) copyTo(w io.Writer) error {
	file, err := os.Open(e.source)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(w, io.LimitReader(file, e.size)); err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && (info.Size() != e.size || info.ModTime().UnixNano() != e.modified) {
		return fmt.Errorf("%s changed while it was being sent; publish again once nothing writes to it", e.source)
	}
	return err
}

// Publish signs an entry in the node's name, and returns once it is kept.
func (c *Client) Publish(ctx context.Context, p *Publication) (_ *apiv1.Entry, err error) {
	if p.Entry.Size, err = p.archiveSize(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Registry().Publish(ctx)
	if err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(writerFunc(func(data []byte) error { return stream.Send(&apiv1.EntryPart{Data: data}) }), chunkSize)
	if err = stream.Send(&apiv1.EntryPart{Entry: p.Entry}); err == nil {
		if err = p.archive(out); err == nil {
			err = out.Flush()
		}
	}
	if err != nil && !errors.Is(err, io.EOF) { // EOF means that the node has answered early
		return nil, err
	}
	return stream.CloseAndReceive()
}

type download struct {
	next func() (*apiv1.EntryPart, error, bool)
	data []byte
}

func (d *download) Read(p []byte) (int, error) {
	for len(d.data) == 0 {
		part, err, _ := d.next()
		if part == nil {
			return 0, cutShort(err)
		}
		d.data = part.Data
	}
	n := copy(p, d.data)
	d.data = d.data[n:]
	return n, nil
}

// Download writes an entry's files below dir, and gives their paths. A different file that is there is an error, unless it is to be replaced.
func (c *Client) Download(ctx context.Context, ref *apiv1.EntryRef, dir string, replace bool) (*apiv1.Entry, []string, error) {
	next, stop := iter.Pull2(Stream(ctx, c.Registry().Download, ref))
	defer stop()
	first, err, _ := next()
	if first == nil {
		return nil, nil, cutShort(err)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	files, err := unpack(root, &download{next: next}, replace)
	return first.Entry, files, err
}

// unpack takes only files and directories from an archive that another node made.
func unpack(root *os.Root, from io.Reader, replace bool) (files []string, err error) {
	archive := tar.NewReader(from)
	for count := 0; ; count++ {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return files, nil
		case err != nil:
			return files, err
		case !filepath.IsLocal(h.Name) || h.Typeflag != tar.TypeDir && h.Typeflag != tar.TypeReg || len(h.PAXRecords) > 0 || count == maxInputs:
			return files, fmt.Errorf("the entry's archive has %q, which is not a plain file or directory inside it", h.Name)
		case h.Typeflag == tar.TypeDir:
			err = root.MkdirAll(h.Name, 0o777)
		default:
			s := &staged{root: root, perm: fs.FileMode(h.Mode).Perm() | 0o600}
			_, err = io.Copy(writerFunc(func(data []byte) error { s.write(data); return s.err }), archive)
			if s.close(); err == nil {
				err = s.moveTo(path.Clean(h.Name), replace)
			}
			s.remove()
			files = append(files, filepath.Join(root.Name(), h.Name))
		}
		if errors.Is(err, errTaken) {
			return files, fmt.Errorf("%s: %w; --force overwrites it, and --out-dir fetches elsewhere", files[len(files)-1], err)
		} else if err != nil {
			return files, err
		}
	}
}
