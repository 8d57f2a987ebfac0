package job

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
)

// maxShares bounds the folders that a job uses.
const maxShares = 16

var (
	imageName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/:@-]*$`)
	shareName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]*$`)
)

// CheckShareName reports what is wrong with the name of a shared folder.
func CheckShareName(name string) error {
	if len(name) > 64 || !shareName.MatchString(name) {
		return fmt.Errorf("%q cannot name a share; use letters, digits, - and _, starting with a letter", shorten(name, 40))
	}
	return nil
}

// CheckImage reports what is wrong with the name of a container image.
func CheckImage(name string) error {
	if len(name) > 400 || !imageName.MatchString(name) {
		return fmt.Errorf("%q is not the name of an image, such as python:3.13", shorten(name, 40))
	}
	return nil
}

// CheckCheckpoint reports what is wrong with the path of a checkpoint directory.
func CheckCheckpoint(dir string) error {
	if clean := path.Clean(dir); !fs.ValidPath(clean) || clean == "." || len(dir) > maxName {
		return fmt.Errorf("the checkpoint %q must be a directory below the task's, such as state", shorten(dir, 40))
	}
	return nil
}

func (s *Spec) validateRuntime() (err error) {
	switch {
	case s.WASI && (s.Image != "" || s.Shell != ""):
		return errors.New("a WebAssembly module runs by itself, with no image and no shell")
	case s.Network && (s.WASI || s.Image != ""):
		return errors.New("only native commands can have a network, not WebAssembly modules or containers")
	case len(s.Use) > maxShares:
		return fmt.Errorf("a job may use at most %d shares", maxShares)
	}
	for _, name := range s.Use {
		err = errors.Join(err, CheckShareName(name))
	}
	if s.Image != "" {
		err = errors.Join(err, CheckImage(s.Image))
	}
	if s.Checkpoint != "" {
		err = errors.Join(err, CheckCheckpoint(s.Checkpoint))
	}
	return err
}
