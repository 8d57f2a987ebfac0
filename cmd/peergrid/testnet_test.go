package main

import (
	"context"
	"errors"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/peergrid/peergrid/testnet"
)

// TestTestnetScripts runs testdata/testnet/*.txt. Commands reach the testnet in $WORK/net.
func TestTestnetScripts(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the scripts' tasks are Unix programs")
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/testnet",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PEERGRID_DIR", filepath.Join(env.WorkDir, "net"))
			env.Defer(func() {
				for _, name := range []string{"net", "empty", "new"} {
					network, err := testnet.Open(context.Background(), filepath.Join(env.WorkDir, name), testnet.Launcher{})
					if err == nil {
						err = network.Down(context.Background())
					}
					if err != nil && !errors.Is(err, testnet.ErrNone) {
						t.Error(err)
					}
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": scriptExits, "await": scriptAwait, "json": scriptJSON, "keep": scriptKeep},
	})
}
