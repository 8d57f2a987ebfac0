package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/peergrid/peergrid/client/apiv1"
)

// SubmitOptions are the choices that are no part of a job.
type SubmitOptions struct {
	// Keeper is the name or id of a node that is to own the job in this one's place.
	Keeper string
	// Fresh runs every task of a flow, and reuses no earlier result.
	Fresh bool
	// Progress, if not nil, is told how many of the Submission's bytes have been sent.
	Progress func(sent int64)
}

const chunkSize = 256 << 10

// Submit sends a job and its files, and returns once the node has them on disk.
func (c *Client) Submit(ctx context.Context, sub *Submission, opts SubmitOptions) (*apiv1.Job, error) {
	spec, err := sub.Spec.Encode()
	if err != nil {
		return nil, err
	}
	return c.submit(ctx, &apiv1.SubmitHeader{Spec: string(spec), Keeper: opts.Keeper}, [][]*entry{sub.entries}, opts.Progress)
}

func (c *Client) submit(ctx context.Context, header *apiv1.SubmitHeader, groups [][]*entry, progress func(int64)) (*apiv1.Job, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Jobs.Submit(ctx)
	if err != nil {
		return nil, err
	}
	u := uploader{send: stream.Send, progress: progress}
	err = u.send(&apiv1.SubmitPart{Part: &apiv1.SubmitPart_Header{Header: header}})
	for group, entries := range groups {
		for i := 0; i < len(entries) && err == nil; i++ {
			err = u.upload(entries[i], group)
		}
	}
	// EOF means that the node has answered early. After any other error the stream must be
	// cancelled and not closed, or the node would take the job with the files sent so far.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream.CloseAndReceive()
}

type uploader struct {
	send     func(*apiv1.SubmitPart) error
	progress func(int64)
	buffer   []byte
	sent     int64
}

func (u *uploader) upload(e *entry, group int) error {
	input := &apiv1.InputFile{Tasks: e.tasks, Secret: e.secret, Group: int32(group), File: &apiv1.File{
		Path: []byte(e.dest), Mode: uint32(e.mode.Perm()), Size: e.size, ModifiedUnixNano: e.modified,
		Link: []byte(e.link), Dir: e.mode.IsDir(),
	}}
	part := &apiv1.SubmitPart{Part: &apiv1.SubmitPart_File{File: input}}
	if !e.mode.IsRegular() {
		return u.send(part)
	}
	file, err := os.Open(e.source)
	if err != nil {
		return err
	}
	defer file.Close()
	if size := min(e.size, chunkSize); size > int64(len(u.buffer)) {
		u.buffer = make([]byte, size)
	}
	changed := func() error {
		return fmt.Errorf("%s changed while it was being sent; submit the job again once nothing writes to it", e.source)
	}
	for left := e.size; left > 0 || part != nil; part = nil {
		chunk := u.buffer[:min(left, int64(len(u.buffer)))]
		if _, err := io.ReadFull(file, chunk); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return changed()
		} else if err != nil {
			return err
		}
		if part != nil {
			input.Data = chunk
		} else {
			part = &apiv1.SubmitPart{Part: &apiv1.SubmitPart_Data{Data: chunk}}
		}
		if err := u.send(part); err != nil {
			return err
		}
		left -= int64(len(chunk))
		if u.sent += int64(len(chunk)); u.progress != nil {
			u.progress(u.sent)
		}
	}
	info, err := file.Stat()
	if err == nil && (info.Size() != e.size || info.ModTime().UnixNano() != e.modified) {
		return changed()
	}
	return err
}
