//go:build linux

package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/peergrid/peergrid/testnet"
)

var (
	//go:embed overlay/skew.go.txt
	skewSource []byte
	//go:embed overlay/profile.go.txt
	profileSource []byte
)

// build compiles peergrid with a time package whose wall clock the soak can move, since Linux has no namespace for that clock.
// The program's own source is untouched, but for one more file that writes profiles.
func build(ctx context.Context, dir string) (string, error) {
	listed, err := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", "time", testnet.MainPackage).Output()
	if err != nil {
		return "", fmt.Errorf("the soak runs from inside the module: %w", err)
	}
	timeDir, mainDir, _ := strings.Cut(strings.TrimSpace(string(listed)), "\n")
	source, err := os.ReadFile(filepath.Join(timeDir, "time.go"))
	if err != nil {
		return "", err
	}
	const now = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	if !bytes.Contains(source, []byte(now)) {
		return "", errors.New("this Go's time.Now is not the one that the soak knows how to skew")
	}
	replace := map[string]string{}
	for name, text := range map[string][]byte{
		filepath.Join(timeDir, "time.go"):    bytes.Replace(source, []byte(now), []byte(now+"\tsec += skew.Load()\n"), 1),
		filepath.Join(timeDir, "skew.go"):    skewSource,
		filepath.Join(mainDir, "profile.go"): profileSource,
	} {
		replace[name] = filepath.Join(dir, filepath.Base(name)+".txt")
		if err := os.WriteFile(replace[name], text, 0o600); err != nil {
			return "", err
		}
	}
	overlay := filepath.Join(dir, "overlay.json")
	text, _ := json.Marshal(map[string]any{"Replace": replace}) // It holds only strings.
	if err := os.WriteFile(overlay, text, 0o600); err != nil {
		return "", err
	}
	return testnet.Build(ctx, dir, "-overlay", overlay)
}
