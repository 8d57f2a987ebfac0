package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/peergrid/peergrid/node"
)

// detachedVariable marks the child of `up -d`.
const detachedVariable = "PEERGRID_DETACHED"

// maxLog is the size past which node.log is set aside at the next start.
const maxLog = 16 << 20

// outcome is what the child tells its parent, on stdout.
type outcome struct {
	Status  int
	Message string
}

// argsWithoutToken is the command line without --join, which any user of the machine could read.
func argsWithoutToken() []string {
	var args []string
	for i := 0; i < len(os.Args); i++ {
		if os.Args[i] == "--join" {
			i++
		} else if !strings.HasPrefix(os.Args[i], "--join=") {
			args = append(args, os.Args[i])
		}
	}
	return args
}

// detach runs the same command again in the background, and returns once that node is ready or has failed.
func (a *app) detach(ctx context.Context) error {
	if err := node.PrepareDir(a.dir); err != nil {
		return err
	}
	path := filepath.Join(a.dir, node.LogFile)
	if info, err := os.Stat(path); err == nil && info.Size() > maxLog {
		_ = os.Rename(path, path+".old") // At worst the log goes on growing.
	}
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	child := &exec.Cmd{Path: self, Args: argsWithoutToken(), Env: append(os.Environ(), detachedVariable+"=1"), Stderr: log, SysProcAttr: ownSession()}
	pipe, err := child.StdoutPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	var told outcome
	if err := json.NewDecoder(pipe).Decode(&told); err != nil {
		return fmt.Errorf("the node stopped while starting (%w); see %s", child.Wait(), path)
	}
	if told.Status != 0 {
		_ = child.Wait() // It has said why.
		return exitError{told.Status, errors.New(told.Message)}
	}
	return a.printReady(ctx)
}

func (a *app) tellParent(err error) {
	var told outcome
	if err != nil {
		told.Status, told.Message = a.explain(err)
	}
	_ = json.NewEncoder(a.stdout).Encode(told) // A parent that has gone does not need it.
}
