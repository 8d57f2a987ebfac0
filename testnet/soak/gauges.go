//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	sampleEvery = 3 * time.Second
	// The later level of a gauge may be this many times the earlier, plus its slack.
	growth = 1.15
)

// gauges are what must level off. A node that is killed starts afresh in all but the last. The slack of the heap and of the disk is
// what the store holds at one time and not at another, and resident memory swings by twice the heap's.
var gauges = [...]struct {
	name  string
	slack float64
}{{"resident MiB", 24}, {"heap MiB", 12}, {"goroutines", 25}, {"descriptors", 8}, {"children", 4}, {"disk MiB", 12}}

type sample struct {
	at     time.Duration
	values [len(gauges)]float64
}

// number finds the figure after a word that starts a line.
func number(text []byte, word string) (float64, error) {
	_, rest, _ := strings.Cut(string(text), "\n"+word)
	line, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(line, "kB")), 64)
}

// measure fails while the node is frozen or cut off.
func (m *machine) measure(ctx context.Context, pid int, resting bool) (values [len(gauges)]float64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, sampleEvery)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+m.space.IP+":"+metricsPort+"/metrics", nil)
	if err != nil {
		return values, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return values, err
	}
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	if err != nil {
		return values, err
	}
	// Mapped files are left out: they are the program and the store, which the kernel can drop.
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // Without it, there is no number.
	resident, noResident := number(status, "RssAnon:")
	goal, noGoal := number(metrics, "go_memstats_next_gc_bytes ") // Twice what the last collection left.
	goroutines, noGoroutines := number(metrics, "go_goroutines ")
	descriptors, noDescriptors := number(metrics, "process_open_fds ")
	values = [...]float64{resident / 1024, goal / 2 / (1 << 20), goroutines, descriptors, float64(descendants(strconv.Itoa(pid))), float64(overhead(m.process.Dir, resting)) / (1 << 20)}
	return values, errors.Join(noResident, noGoal, noGoroutines, noDescriptors)
}

// overhead is the disk that a node takes besides what it is meant to: a cache of the size that it lends, and its jobs' files until they are removed.
func overhead(dir string, resting bool) int64 {
	bytes := diskUse(dir) - min(diskUse(filepath.Join(dir, "work", "cache")), lentDisk)
	if !resting {
		bytes -= diskUse(filepath.Join(dir, "jobs"))
	}
	return bytes
}

// descendants counts zombies too.
func descendants(pid string) (n int) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children") // The pattern is valid.
	for _, list := range lists {
		children, _ := os.ReadFile(list) // Its thread may have ended.
		for child := range strings.FieldsSeq(string(children)) {
			n += 1 + descendants(child)
		}
	}
	return n
}

// diskUse counts a block for each entry as well, since a tmpfs would let empty files and directories pile up for nothing.
func diskUse(dir string) (bytes int64) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // Files come and go.
		}
		if info, err := entry.Info(); err == nil {
			bytes += 4096 + 512*info.Sys().(*syscall.Stat_t).Blocks
		}
		return nil
	})
	return bytes
}

// level is a gauge's lower quartile between two times, which a leak raises and a burst does not. It is not ok with too few samples to tell.
func level(samples []sample, gauge int, from, to time.Duration) (_ float64, ok bool) {
	var values []float64
	for _, s := range samples {
		if from <= s.at && s.at < to {
			values = append(values, s.values[gauge])
		}
	}
	if len(values) < 3 {
		return 0, false
	}
	slices.Sort(values)
	return values[len(values)/4], true
}

// A trend is a gauge's level in the second quarter of a soak, in the last, and at rest after it. The first quarter is for caches to fill.
type trend struct {
	early, late, rest float64
	ok                bool
}

func trendOf(samples []sample, gauge int, length, rested time.Duration) trend {
	early, hasEarly := level(samples, gauge, length/4, length/2)
	late, hasLate := level(samples, gauge, length*3/4, length)
	rest, hasRest := level(samples, gauge, rested, rested+time.Hour)
	return trend{early, late, rest, hasEarly && hasLate && hasRest && max(late, rest) <= early*growth+gauges[gauge].slack}
}
