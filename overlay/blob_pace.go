package overlay

import (
	"context"
	"io"

	"golang.org/x/time/rate"
)

// PaceBurst is the most that moves at once under a cap.
const PaceBurst = 16 << 10

type pacedReader struct {
	ctx  context.Context
	from io.Reader
	pace *rate.Limiter
}

func (r pacedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p[:min(len(p), PaceBurst)])
	if err == nil {
		err = r.pace.WaitN(r.ctx, n)
	}
	return n, err
}

// stride is how much to move at once. Under a low cap it is little, so that many streams each stay alive.
func (s Shelf) stride() int {
	if s.Pace == nil || s.Pace.Limit() == rate.Inf {
		return blockSize
	}
	return int(min(max(s.Pace.Limit()/64, 1<<10), PaceBurst))
}

// pay waits until the cap allows for a stride's bytes.
func (s Shelf) pay(ctx context.Context, n int) error {
	if s.Pace == nil {
		return nil
	}
	// The cap may have come since the stride was chosen.
	return s.Pace.WaitN(ctx, min(n, PaceBurst))
}
