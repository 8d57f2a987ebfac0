package sandbox

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A GPU is an NVIDIA card.
type GPU struct {
	Index      int // as nvidia-smi counts
	UUID       string
	Name       string
	Memory     int64 // bytes; 0 for a card that uses the host's
	Driver     string
	Capability string // the compute capability, such as "8.6"
	// Device is the card's device node, whose number need not be Index. It is empty where the system
	// has none, and then only a task of the tier None can use the card.
	Device string
}

// ProbeGPUs lists the NVIDIA cards. A machine without nvidia-smi has none, which is no error.
func ProbeGPUs(ctx context.Context) ([]GPU, error) {
	table, err := tool(ctx, "nvidia-smi", "--query-gpu=index,uuid,name,memory.total,driver_version,compute_cap", "--format=csv,noheader,nounits")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	reader := csv.NewReader(strings.NewReader(table))
	reader.TrimLeadingSpace, reader.FieldsPerRecord = true, 6
	rows, err := reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("nvidia-smi: %w", err)
	}
	// Only the full report has the device numbers.
	text, err := tool(ctx, "nvidia-smi", "-q", "-x")
	if err != nil {
		return nil, err
	}
	var report struct {
		Cards []struct {
			UUID  string `xml:"uuid"`
			Minor string `xml:"minor_number"`
		} `xml:"gpu"`
	}
	if err := xml.Unmarshal([]byte(text), &report); err != nil {
		return nil, fmt.Errorf("nvidia-smi: %w", err)
	}
	var gpus []GPU
	for _, row := range rows {
		gpu := GPU{UUID: row[1], Name: row[2], Driver: row[4], Capability: row[5]}
		if gpu.Index, err = strconv.Atoi(row[0]); err != nil {
			return nil, fmt.Errorf("nvidia-smi: %w", err)
		}
		mebibytes, _ := strconv.ParseInt(row[3], 10, 64) // or [N/A]
		gpu.Memory = mebibytes << 20
		for _, card := range report.Cards {
			if _, err := strconv.Atoi(card.Minor); err == nil && card.UUID == gpu.UUID {
				gpu.Device = "/dev/nvidia" + card.Minor
			}
		}
		gpus = append(gpus, gpu)
	}
	return gpus, nil
}

// pickGPUs finds a task's cards.
func pickGPUs(all []GPU, indexes []int) (picked []GPU, err error) {
	for _, index := range indexes {
		i := slices.IndexFunc(all, func(g GPU) bool { return g.Index == index })
		if i < 0 {
			return nil, fmt.Errorf("sandbox: there is no GPU %d", index)
		}
		picked = append(picked, all[i])
	}
	return picked, nil
}

// gpuDevices lists the cards' device nodes, and those of the driver that all cards need.
func gpuDevices(gpus []GPU) (paths []string, err error) {
	if len(gpus) == 0 {
		return nil, nil
	}
	for _, gpu := range gpus {
		if _, err := os.Stat(gpu.Device); err != nil {
			return nil, fmt.Errorf("GPU %d has no device node: %w", gpu.Index, err)
		}
		paths = append(paths, gpu.Device)
	}
	for _, name := range []string{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"} {
		path := filepath.Join(filepath.Dir(gpus[0].Device), name)
		if _, err := os.Stat(path); err == nil {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// gpuEnv names cards by UUID, since their indexes differ where some are out of reach.
func gpuEnv(gpus []GPU) string {
	var ids []string
	for _, gpu := range gpus {
		ids = append(ids, gpu.UUID)
	}
	return "CUDA_VISIBLE_DEVICES=" + strings.Join(ids, ",")
}

// tool runs a program of the host and returns its output. An error quotes its complaint.
func tool(ctx context.Context, argv ...string) (string, error) {
	return outputOf(exec.CommandContext(ctx, argv[0], argv[1:]...))
}

func outputOf(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		return strings.TrimSpace(string(out)), nil
	}
	complaint := bytes.TrimSpace(stderr.Bytes())
	if len(complaint) == 0 {
		complaint = bytes.TrimSpace(out)
	}
	if len(complaint) == 0 {
		return "", fmt.Errorf("%s: %w", cmd.Args[0], err)
	}
	return "", fmt.Errorf("%s: %s", cmd.Args[0], complaint[max(0, len(complaint)-500):])
}
