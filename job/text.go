package job

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A lineError is a fault at one line of a file.
type lineError struct {
	line int
	err  error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }
func (e lineError) Unwrap() error { return e.err }

func atLine(line int, format string, args ...any) error {
	return lineError{line, fmt.Errorf(format, args...)}
}

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// withText hands parse the text of a file, or of standard input for "-", with \n ending its lines.
// It puts the file's name in front of any error.
func withText(base, name string, parse func(text string) error) error {
	text, err := ReadText(base, name)
	if err == nil {
		err = parse(text)
	}
	return inFile(name, err)
}

func inFile(name string, err error) error {
	if name == "-" {
		name = "standard input"
	}
	if at, ok := errors.AsType[lineError](err); ok {
		return fmt.Errorf("%s:%d: %w", name, at.line, at.err)
	}
	if bad, ok := errors.AsType[*fs.PathError](err); ok {
		err = bad.Err
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// ReadText gives the text of a file, or of standard input for "-", as DecodeText does.
func ReadText(base, name string) (string, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(Locate(base, name)); err != nil {
			return "", err
		}
		defer file.Close()
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(MaxSpecSize)+1))
	if err != nil {
		return "", err
	}
	return DecodeText(data)
}

// DecodeText gives the text of a file in UTF-8 or, with a byte order mark, UTF-16, with \n ending its lines.
func DecodeText(data []byte) (string, error) {
	if Size(len(data)) > MaxSpecSize {
		return "", fmt.Errorf("the file is larger than %s; split it", MaxSpecSize)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", err
	}
	text := lineEndings.Replace(string(data))
	if at := strings.IndexFunc(text, func(r rune) bool { return r == 0 || r == utf8.RuneError }); at >= 0 {
		return "", atLine(1+strings.Count(text[:at], "\n"), `this is not UTF-8 text; save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8")`)
	}
	return text, nil
}

// parseLines gives the lines that are not blank, without the invisible space at their ends.
func parseLines(text string) ([]string, error) {
	var lines []string
	n := 0
	for line := range strings.Lines(text) {
		n++
		if strings.TrimSpace(line) == "" {
			continue
		}
		line = strings.TrimRight(line, " \t\n")
		if err := checkItem(line); err != nil {
			return nil, lineError{n, err}
		}
		if lines = append(lines, line); len(lines) > MaxListed {
			return nil, errTooManyListed
		}
	}
	if len(lines) == 0 {
		return nil, errors.New("the file has no lines, so the job would have no tasks")
	}
	return lines, nil
}
