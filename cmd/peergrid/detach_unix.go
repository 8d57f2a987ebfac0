//go:build unix

package main

import (
	"os"
	"syscall"
)

func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// hideToken starts the program again with the token in its environment alone. It returns only on failure.
func hideToken() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, argsWithoutToken(), os.Environ())
}
