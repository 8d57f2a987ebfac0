package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node"
)

func backupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save this node to a file, whether or not it runs",
		Long: `Save this node's key, membership, settings, jobs and their results as they are at one instant.
Whoever has the file can act as the node, so only you can read it. It is never overwritten. - is standard output.`,
		Example: "  peergrid backup node.backup\n  peergrid backup - | gpg --symmetric --output node.backup.gpg",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			if args[0] != "-" {
				return a.backupToFile(ctx, args[0])
			}
			if _, terminal := a.stdout.(consoleWriter); terminal {
				return usageError("a backup is not text: give a FILE, or a pipe")
			}
			return a.backup(ctx, a.stdout)
		},
	}
}

func (a *app) backupToFile(ctx context.Context, path string) error {
	free := func() error {
		if _, err := os.Lstat(path); err == nil {
			return usageError("%s exists, and a backup overwrites nothing: give a new name", path)
		}
		return nil
	}
	if err := free(); err != nil {
		return err
	}
	// It gets its name only when it is whole.
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".part")
	if err != nil {
		return usageError("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := a.backup(ctx, f); err != nil {
		return err
	}
	bytes, err := f.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, f.Sync(), f.Close(), free()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	if a.json {
		return newEncoder(a.stdout).Encode(object{{"file", path}, {"size", bytes}})
	}
	return a.report(nil, "saved %s to %s; it holds the node's private key", job.Size(bytes), path)
}

// contextWriter fails once its context has ended.
type contextWriter struct {
	ctx context.Context
	io.Writer
}

func (w contextWriter) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.Writer.Write(data)
}

func (a *app) backup(ctx context.Context, w io.Writer) error {
	c := a.client()
	if _, err := c.Node.Status(ctx, nil); errors.Is(err, client.ErrNoNode) {
		return node.Backup(ctx, a.dir, contextWriter{ctx, w})
	}
	for part, err := range client.Stream(ctx, c.Operator.Backup, nil) {
		if err == nil {
			_, err = w.Write(part.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func restoreCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Make an empty directory the node in a backup",
		Long: `Make the node's directory, which must be new or empty, the node in a backup. - is standard input.
It refuses while the original answers. Once the restored node has met its peers, the original stops for good.`,
		Example: "  peergrid restore node.backup && peergrid up -d",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			in := cmd.InOrStdin()
			if args[0] != "-" {
				f, err := os.Open(args[0])
				if err != nil {
					return exitError{exitUsage, err}
				}
				defer f.Close()
				in = f
			}
			restored, err := node.Restore(cmd.Context(), a.dir, in)
			if err != nil {
				return fmt.Errorf("cannot restore %s: %w", args[0], err)
			}
			if a.json {
				return newEncoder(a.stdout).Encode(object{{"id", restored.ID}, {"dir", a.dir}, {"backed_up", restored.BackedUp}})
			}
			return a.report(nil, "restored node %s as of %s; start it with 'peergrid up -d'", restored.ID, restored.BackedUp.Format("2006-01-02 15:04"))
		},
	}
}
