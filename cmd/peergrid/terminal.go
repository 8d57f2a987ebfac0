package main

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"slices"
)

// A guard stands before a terminal. What tasks print comes from other machines, so it may colour text and redraw its
// own line, and the rest, such as setting the clipboard or the title, or asking for a reply, is spelled out.
type guard struct {
	to io.Writer
	// held is the start of a sequence that the next write may finish.
	held []byte
}

var (
	harmless   = regexp.MustCompile(`^\x1b\[[0-9;:]{0,64}[mK]`)
	unfinished = regexp.MustCompile(`^(\x1b(\[[0-9;:]{0,64})?)$`)
)

// c1Lead starts the UTF-8 of the control characters from U+0080 to U+009F.
const c1Lead = 0xc2

func (g *guard) Write(data []byte) (int, error) {
	rest := slices.Concat(g.held, data)
	g.held = nil
	out := make([]byte, 0, len(rest))
	for ; len(rest) > 0; rest = rest[1:] {
		switch b := rest[0]; {
		case b == c1Lead && len(rest) == 1, b == 0x1b && unfinished.Match(rest):
			g.held, rest = bytes.Clone(rest), rest[len(rest)-1:]
		case b == c1Lead && rest[1]&0xe0 == 0x80:
			out, rest = fmt.Appendf(out, `\u%04x`, rest[1]), rest[1:] // So JSON stays the same JSON.
		case b >= ' ' || b == '\n' || b == '\t' || b == '\r' || b == '\b' || b == 0x1b && harmless.Match(rest):
			out = append(out, b)
		default:
			out = fmt.Appendf(out, `\x%02x`, b)
		}
	}
	_, err := g.to.Write(out)
	return len(data), err
}
