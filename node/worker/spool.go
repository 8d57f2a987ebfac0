package worker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

// lastLine bounds the end of stderr that a reason quotes.
const lastLine = 200

// spool takes a task's stdout or stderr: in memory while it is small, and then in a file.
type spool struct {
	run *run

	mu   sync.Mutex
	data []byte
	file *os.File
	size int64
}

// roomEvery is how often a growing spool checks the disk.
const roomEvery = 16 << 20

func (s *spool) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && len(s.data)+len(p) <= carryBytes {
		s.data, s.size = append(s.data, p...), s.size+int64(len(p))
		return len(p), nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.run.service.sheds.dir, "output-"); err != nil {
			return 0, err
		}
		if _, err := s.file.Write(s.data); err != nil {
			return 0, err
		}
	}
	if (s.size+int64(len(p)))/roomEvery > s.size/roomEvery {
		if err := s.run.service.db.Room(roomEvery); err != nil {
			return 0, err
		}
	}
	n, err = s.file.Write(p)
	s.size += int64(n)
	return n, err
}

// resume starts with what earlier attempts printed before their checkpoint.
func (s *spool) resume(earlier *wire.Blob) error {
	if earlier == nil {
		return nil
	}
	r, err := s.run.yard.inputs.Open(earlier)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(s, r)
	return err
}

// read returns up to limit bytes from an offset.
func (s *spool) read(offset, limit int64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset < 0 || offset >= s.size {
		return nil
	}
	if s.file == nil {
		return slices.Clone(s.data[offset:min(s.size, offset+limit)])
	}
	data := make([]byte, min(limit, s.size-offset))
	n, _ := s.file.ReadAt(data, offset) // Once the file is closed, the result has the rest.
	return data[:n]
}

// end is the last line written.
func (s *spool) end() string {
	tail := bytes.TrimSpace(s.read(max(0, s.size-lastLine), lastLine))
	return string(tail[bytes.LastIndexAny(tail, "\r\n")+1:])
}

func (s *spool) blob() (*wire.Blob, error) {
	switch {
	case s.size == 0:
		return nil, nil
	case s.file == nil:
		return s.run.store(bytes.NewReader(s.data), s.size)
	}
	s.run.spilled = true
	return s.run.outbox().Adopt(s.file.Name())
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		s.file.Close()
		os.Remove(s.file.Name())
	}
}

const (
	tailBytes = 256 << 10
	tailPoll  = 20 * time.Millisecond
	tailWait  = 2 * time.Second
)

func (s *Service) serveTail(ctx context.Context, from peer.ID, ask *wire.Tail) (*wire.Tailed, error) {
	var r *run
	s.mu.Lock()
	if o := s.core.owners[from]; o != nil {
		r = s.runs[o.attempts[keyOf(ask.Attempt)]]
	}
	s.mu.Unlock()
	if r == nil {
		return nil, errors.New("the task is not running")
	}
	for range tailWait / tailPoll {
		answer := &wire.Tailed{Stdout: r.stdout.read(ask.Stdout, tailBytes), Stderr: r.stderr.read(ask.Stderr, tailBytes)}
		if len(answer.Stdout)+len(answer.Stderr) > 0 || !overlay.Sleep(r.ctx, tailPoll) || ctx.Err() != nil {
			return answer, nil
		}
	}
	return new(wire.Tailed), nil
}
