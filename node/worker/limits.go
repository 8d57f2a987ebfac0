package worker

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/sandbox"
)

// boxFor narrows all that the volunteer allows to what a job asks for.
func boxFor(allowed sandbox.Config, needs *wire.Needs, task *wire.Task) sandbox.Config {
	cfg := allowed
	switch needs.Runtime {
	case discovery.WASI:
		cfg.Runtime = sandbox.WASI
	case discovery.Container:
		cfg.Runtime, cfg.Image = sandbox.Container, task.Image
	}
	if cfg.Shares = nil; !needs.Network {
		cfg.Network = sandbox.NoNetwork
	}
	for _, name := range needs.Shares {
		if at := slices.IndexFunc(allowed.Shares, func(s sandbox.Share) bool { return s.Name == name }); at >= 0 {
			cfg.Shares = append(cfg.Shares, allowed.Shares[at])
		}
	}
	return cfg
}

// limitsFor gives a task what it asked for. Of what it did not ask for, it gets its cores' share of what is lent.
func limitsFor(lends *wire.Resources, terms *wire.Terms, task *wire.Task) sandbox.Task {
	asked := terms.Needs.Resources
	share := func(whole int64) int64 { return max(whole/int64(max(lends.Cpus, 1))*int64(asked.Cpus)>>20, 1) << 20 }
	disk := asked.Disk
	if disk == 0 {
		disk = share(lends.Disk / 2)
		for _, files := range [][]*wire.File{terms.Inputs, task.Inputs} {
			for _, f := range files {
				disk += f.Blob.GetSize()
			}
		}
	}
	return sandbox.Task{
		Timeout: time.Duration(terms.TimeoutNanos), CPUs: float64(asked.Cpus), Memory: cmp.Or(asked.Memory, share(lends.Memory)), Disk: disk,
		Output:    min(cmp.Or(max(terms.MaxOutput, 0), disk), max(lends.Disk, disk)),
		Processes: min(cmp.Or(max(int(terms.Processes), 0), job.DefaultProcesses*int(asked.Cpus)), job.DefaultProcesses*int(lends.Cpus)*4),
	}
}

func (r *run) reasonFor(exit sandbox.Exit) string {
	killed := func(limit string, value any, flag string) string {
		return fmt.Sprintf("killed at its %s limit of %v: raise --%s", limit, value, flag)
	}
	switch l := r.limits; exit.Cause {
	case sandbox.TimedOut:
		return killed("time", job.Duration(l.Timeout), "timeout")
	case sandbox.OutOfMemory:
		return killed("memory", job.Size(l.Memory), "memory")
	case sandbox.TooManyProcesses:
		return killed("process", l.Processes, "processes")
	case sandbox.OutOfDisk:
		return killed("disk", job.Size(l.Disk), "disk")
	case sandbox.TooMuchOutput:
		return killed("output", job.Size(l.Output), "max-output")
	case sandbox.Exited:
		exit.Detail = fmt.Sprintf("exit status %d", exit.Code)
	}
	if end := r.stderr.end(); end != "" {
		return exit.Detail + ": " + end
	}
	return exit.Detail
}
