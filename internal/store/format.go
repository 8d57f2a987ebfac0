package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Format is the version of all that a node keeps: its records, the files in its directory, and its backups.
// It goes up when an older program would misread those, which a new protobuf field alone does not cause.
const Format = 1

// formatFile holds the number as text, so that it can be read without opening, and so changing, a store of another kind.
const formatFile = "FORMAT"

// Readable refuses a format that is newer than this program's. What names the thing that has it.
func Readable(what string, format uint64) error {
	if format > Format {
		return fmt.Errorf("%s was written by a newer peergrid (format %d, and this one reads up to %d): upgrade peergrid", what, format, Format)
	}
	return nil
}

// CheckFormat refuses a store in dir that is newer than this program, and changes nothing. There need be none.
func CheckFormat(dir string) error {
	_, err := readFormat(dir)
	return err
}

// readFormat gives 0 for a new store, and for one whose making was cut short.
func readFormat(dir string) (uint64, error) {
	name := filepath.Join(dir, formatFile)
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	format, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s holds no format that this peergrid knows: upgrade peergrid, or restore a backup", name)
	}
	return format, Readable(dir, format)
}

func stampFormat(dir string) error {
	if format, err := readFormat(dir); err != nil || format == Format {
		return err
	}
	name := filepath.Join(dir, formatFile)
	if err := os.WriteFile(name, fmt.Appendln(nil, Format), 0o600); err != nil {
		return err
	}
	return syncFile(name, os.O_RDWR)
}
