package client

import (
	"bufio"
	"hash/crc32"
	"io"
)

type stream int

const (
	stdout stream = iota
	stderr
)

func (s stream) String() string { return [...]string{"stdout", "stderr"}[s] }

// A printer writes each task's output once, even when the node sends its beginning again.
type printer [2]struct {
	out *bufio.Writer
	// written is how far the current task's output has been printed, and seen how far it has been received.
	written, seen mark
}

// A mark stands for the beginning of a stream.
type mark struct {
	size int64
	sum  uint32
}

func (m mark) after(data []byte) mark {
	return mark{m.size + int64(len(data)), crc32.Update(m.sum, crc32.IEEETable, data)}
}

func newPrinter(writers ...io.Writer) *printer {
	p := new(printer)
	for s, w := range writers {
		if w != nil {
			p[s].out = bufio.NewWriterSize(w, 64<<10)
		}
	}
	return p
}

// write returns errAgain if the output is not what was printed before, and will then print it from its start.
func (p *printer) write(s stream, data []byte) error {
	this, other := &p[s], &p[1-s]
	if this.out == nil {
		return nil
	}
	known := min(int64(len(data)), this.written.size-this.seen.size)
	if this.seen = this.seen.after(data[:known]); this.seen.size < this.written.size {
		return nil
	}
	if err := p.complete(s); err != nil {
		return err
	}
	this.seen = this.seen.after(data[known:])
	this.written = this.seen
	if other.out != nil { // both may lead to one terminal, where their order shows
		if err := other.out.Flush(); err != nil {
			return err
		}
	}
	_, err := this.out.Write(data[known:])
	return err
}

// complete returns errAgain unless exactly what was printed has been received.
func (p *printer) complete(s stream) error {
	if p[s].seen != p[s].written {
		p[s].written = mark{}
		return errAgain
	}
	return nil
}

func (p *printer) rewind() { p[stdout].seen, p[stderr].seen = mark{}, mark{} }

func (p *printer) nextTask() {
	p.rewind()
	p[stdout].written, p[stderr].written = mark{}, mark{}
}

func (p *printer) flush() error {
	for s := range p {
		if p[s].out != nil {
			if err := p[s].out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}
