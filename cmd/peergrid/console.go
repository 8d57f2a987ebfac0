package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A console keeps results, messages and a progress bar from running into each other. It is safe for concurrent use.
type console struct {
	// stdout is for results, and stderr for what tasks wrote to theirs. Messages go through say.
	stdout, stderr io.Writer

	mu        sync.Mutex
	rawStderr io.Writer
	// width is that of the terminal behind stderr, or 0 if there is none.
	width int
	// midLine is set while the cursor follows text that has no newline yet.
	midLine bool
	bar     *progressbar.ProgressBar
	drawn   bool
	redraw  *time.Timer
}

func newConsole(stdout, stderr io.Writer) *console {
	c := &console{rawStderr: stderr, width: terminalWidth(stderr)}
	c.stdout, c.stderr = stdout, consoleWriter{c, stderr}
	if isTerminal(stderr) {
		c.stderr = consoleWriter{c, &guard{to: stderr}}
	}
	if isTerminal(stdout) {
		c.stdout = consoleWriter{c, &guard{to: stdout}}
	}
	return c
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func terminalWidth(w io.Writer) int {
	file, _ := w.(*os.File)
	if !isTerminal(w) || os.Getenv("TERM") == "dumb" {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

type consoleWriter struct {
	*console
	to io.Writer
}

func (w consoleWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(data) > 0 {
		w.erase()
		w.midLine = data[len(data)-1] != '\n'
		w.drawSoon()
	}
	return w.to.Write(data)
}

// say prints a message on stderr. Its text may come from other nodes.
func (c *console) say(format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	if c.midLine {
		fmt.Fprintln(c.rawStderr)
	}
	fmt.Fprintln(c.rawStderr, "peergrid:", strings.Join(lines, "\n"))
	c.midLine = false
	c.drawSoon()
}

// printable spells out what a terminal would act on instead of showing.
func printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// progress shows a bar, on a terminal only.
func (c *console) progress(done, total int64, label string) {
	if c.width == 0 || total == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar == nil || c.bar.GetMax64() != total {
		c.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(io.Discard), progressbar.OptionSetWidth(20),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionSetRenderBlankState(true))
	}
	c.bar.Describe(printable(label))
	_ = c.bar.Set64(done) // it writes nowhere
	c.drawSoon()
}

// drawSoon bounds how often the bar is drawn, and keeps it from flashing up in work that takes no time.
func (c *console) drawSoon() {
	if c.bar == nil || c.redraw != nil {
		return
	}
	c.redraw = time.AfterFunc(100*time.Millisecond, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.redraw = nil; c.bar != nil && !c.midLine {
			line := []rune(strings.TrimSpace(c.bar.String()))
			fmt.Fprintf(c.rawStderr, "\r%s\x1b[K", string(line[:min(len(line), c.width-1)]))
			c.drawn = true
		}
	})
}

func (c *console) erase() {
	if c.drawn {
		fmt.Fprint(c.rawStderr, "\r\x1b[K")
		c.drawn = false
	}
}

func (c *console) endProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	c.bar = nil
}
