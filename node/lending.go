package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/sandbox"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/sched"
)

// Lending is what a volunteer offers, when, and to whom. Node.Lend changes it while the node runs.
type Lending struct {
	Labels map[string]string

	// CPUs and Memory default to half the machine's, and GPUs to all its cards.
	CPUs, GPUs   *int
	Memory, Disk job.Size
	// Bandwidth caps the bytes per second of tasks' files, in and out together.
	Bandwidth job.Size

	// Shares are folders, each as NAME=PATH or NAME=PATH:rw.
	Shares []string
	// Network is what jobs that ask for one get: "none", the default, "internet" or "lan".
	Network    string
	Containers bool
	// Slurm names a partition to lend in place of this machine, and SlurmFlags go to sbatch.
	Slurm      string
	SlurmFlags []string

	// Hours are times of the week, such as "Mon-Fri 18:00-08:00". Without any, all are.
	Hours               []string
	OnBattery, WhenIdle bool
	// Serve lists the ids of the only nodes to run tasks for.
	Serve []string
	// Accept and Prefer are expressions over a job: which of others' to run, and which first.
	Accept, Prefer string
	// Machine is a class of the ontology, such as "server" or "lan-pool". By default it is worked out.
	Machine string
	// Price is the least that an hour of a core costs, in credits; sched.DefaultFloor if nil.
	Price *float64
	// SameUser lists the ids of the user's other nodes. Whoever has served them is favoured here too.
	SameUser []string
	// AlwaysLend lends also on battery, and native commands without a sandbox. It is for networks that are all one user's.
	AlwaysLend bool
}

const (
	// DefaultDisk is lent, or half the free space if that is less.
	DefaultDisk = 20 * job.GiB

	minBandwidth        = 64 * job.KiB
	maxLabels, maxLabel = 64, 256
	maxShares, maxNamed = 16, 512
)

// offer is a Lending, checked against the machine.
type offer struct {
	Lending
	worker worker.Lending
	hours  week
	kin    []peer.ID
	// cores are the machine's.
	cores int
}

func wholeMiB(n int64) int64 { return n >> 20 << 20 }

// resolve probes the machine for what the volunteer offers. The node has the given directory, with free bytes on its disk.
func (l Lending) resolve(ctx context.Context, dir string, free int64) (*offer, error) {
	machine, err := discovery.Probe()
	if err != nil {
		return nil, fmt.Errorf("measuring the machine: %w", err)
	}
	ad := &wire.Ad{Labels: l.Labels, Os: runtime.GOOS, Arch: runtime.GOARCH, Speed: 1, Lends: new(wire.Resources)}
	o := &offer{Lending: l, cores: machine.CPUs, worker: worker.Lending{Ad: ad, Box: sandbox.Config{Hide: []string{dir}}, Bandwidth: int64(l.Bandwidth)}}
	if err = errors.Join(o.checkTerms(), o.describe(dir)); err == nil && (l.CPUs == nil || *l.CPUs > 0) {
		ad.Lends.Disk = cmp.Or(int64(l.Disk), min(int64(DefaultDisk), wholeMiB(free/2)))
		err = errors.Join(o.probeRuntimes(ctx), o.probeShares(dir))
		if l.Slurm != "" {
			err = errors.Join(err, o.probePartition(ctx))
		} else {
			err = errors.Join(err, o.probeMachine(ctx, machine))
		}
	}
	if err != nil {
		return nil, &ConfigError{err}
	}
	return o, nil
}

func (o *offer) checkTerms() (err error) {
	switch {
	case o.CPUs != nil && (*o.CPUs < 0 || *o.CPUs > wire.MaxCPUs):
		return fmt.Errorf("cannot lend %d cores: give 0 to %d", *o.CPUs, wire.MaxCPUs)
	case o.GPUs != nil && *o.GPUs < 0:
		return fmt.Errorf("cannot lend %d GPUs", *o.GPUs)
	case o.Memory < 0 || o.Disk < 0:
		return errors.New("a size cannot be negative")
	case o.Bandwidth != 0 && o.Bandwidth < minBandwidth:
		return fmt.Errorf("the bandwidth must be at least %s", minBandwidth)
	case len(o.Labels) > maxLabels || len(o.Shares) > maxShares || max(len(o.Serve), len(o.SameUser)) > maxNamed:
		return fmt.Errorf("a node has at most %d labels, %d shares, and %d nodes each to serve and of the same user", maxLabels, maxShares, maxNamed)
	}
	for key, value := range o.Labels {
		err = errors.Join(err, checkText("label", key+"="+value, maxLabel))
	}
	if o.worker.Ad.Tariff = (&wire.Tariff{Floor: *cmp.Or(o.Price, new(sched.DefaultFloor))}); !o.worker.Ad.Tariff.Valid() {
		return fmt.Errorf("the price must be from 0 to %.0f credits", wire.MaxPrice)
	}
	for _, text := range o.SameUser {
		id, bad := peer.Decode(text)
		if bad != nil {
			return fmt.Errorf("%q is not a node's id from `peergrid nodes`, as --same-user needs", text)
		}
		o.kin = append(o.kin, id)
	}
	for _, text := range o.Serve {
		id, bad := peer.Decode(text)
		if bad != nil {
			return fmt.Errorf("cannot serve %q: give a node's id from `peergrid nodes`, since any node can take any name", text)
		}
		o.worker.Ad.Serves = append(o.worker.Ad.Serves, []byte(id))
	}
	if err == nil {
		o.hours, err = parseWeek(o.Hours)
	}
	return err
}

// describe puts in the ad the classes that the machine is of, and the volunteer's policy.
func (o *offer) describe(dir string) error {
	ad := o.worker.Ad
	words, err := ontology.Installed(dir)
	if err != nil {
		return err
	}
	discovery.Describe(ad)
	if o.Slurm != "" {
		ad.Machine, ad.Microarch, ad.Features = "hpc", "", nil // The gateway's processor says nothing of the partition's.
	}
	if o.Machine != "" {
		class, err := words.Class(o.Machine)
		if err != nil || class.Attribute != "machine" {
			return fmt.Errorf("%q is no class of machine, as pc, laptop, server, lan-pool and hpc are", o.Machine)
		}
		ad.Machine = class.Name
	}
	ad.Policy, err = discovery.NewPolicy(o.Accept, o.Prefer, words)
	return err
}

func (o *offer) probeRuntimes(ctx context.Context) (err error) {
	ad, box := o.worker.Ad, &o.worker.Box
	box.Tier, _ = sandbox.Probe() // `doctor` tells the reason.
	ad.Speed, ad.Sandbox = discovery.Speed(), string(box.Tier)
	if box.Tier != sandbox.None || o.AlwaysLend {
		ad.Runtimes = append(ad.Runtimes, discovery.Native)
	}
	// A gateway runs nothing on its own machine.
	if o.Slurm == "" && sandbox.ProbeRuntime(ctx, sandbox.WASI) == nil {
		ad.Runtimes = append(ad.Runtimes, discovery.WASI)
	}
	if o.Containers {
		if box.Engine, err = sandbox.ProbeEngine(ctx); err != nil {
			return fmt.Errorf("cannot allow containers: %w", err)
		}
		ad.Runtimes = append(ad.Runtimes, discovery.Container)
	}
	networks := map[string]sandbox.Network{"none": sandbox.NoNetwork, "internet": sandbox.Internet, "lan": sandbox.HostNetwork}
	name := strings.ToLower(cmp.Or(o.Network, "none"))
	network, ok := networks[name]
	switch box.Network = network; {
	case !ok:
		return fmt.Errorf("the network to allow is none, internet or lan, not %q", o.Network)
	case network == sandbox.NoNetwork:
	case !slices.Contains(sandbox.Networks(sandbox.Native, box.Tier), network):
		return fmt.Errorf("the sandbox here (%s) cannot keep tasks off the LAN, so the network to allow is none or lan", box.Tier)
	default:
		ad.Network = name
	}
	return nil
}

func (o *offer) probeShares(dir string) error {
	for _, text := range o.Shares {
		share, err := ParseShare(text)
		if err != nil {
			return err
		}
		o.worker.Box.Shares = append(o.worker.Box.Shares, share)
	}
	o.listPrograms()
	return sandbox.CheckShares(o.worker.Box.Shares, []string{dir})
}

// listPrograms advertises what is installed, in the system and in the shares.
func (o *offer) listPrograms() {
	ad, programs := o.worker.Ad, sandbox.Programs()
	ad.Software, ad.Programs, ad.Shares = discovery.Software(programs), discovery.ProgramFilter(programs), nil
	for _, share := range o.worker.Box.Shares {
		ad.Shares = append(ad.Shares, &wire.Share{Name: share.Name, Programs: discovery.ProgramFilter(share.Programs())})
	}
}

// ParseShare reads NAME=PATH, NAME=PATH:ro or NAME=PATH:rw. A relative path starts from the working directory.
func ParseShare(text string) (share sandbox.Share, err error) {
	name, path, _ := strings.Cut(text, "=")
	path, writable := strings.CutSuffix(strings.TrimSuffix(path, ":ro"), ":rw")
	if path == "" {
		return share, fmt.Errorf("the share %q is not NAME=PATH or NAME=PATH:rw", text)
	}
	path, err = filepath.Abs(path)
	return sandbox.Share{Name: name, Path: path, Writable: writable}, errors.Join(err, job.CheckShareName(name))
}

func (o *offer) probeMachine(ctx context.Context, machine discovery.Machine) error {
	ad := o.worker.Ad
	if int64(o.Memory) > machine.Memory {
		return fmt.Errorf("cannot lend %s of memory: this machine has %s", o.Memory, job.Size(wholeMiB(machine.Memory)))
	}
	ad.Lends.Cpus, ad.Lends.Memory = int32(*cmp.Or(o.CPUs, new(max(1, machine.CPUs/2)))), cmp.Or(int64(o.Memory), wholeMiB(machine.Memory/2))
	sandbox.ProbeCgroups() // With version 2, this must come before the node starts any process that stays.
	if o.GPUs != nil && *o.GPUs == 0 {
		return nil
	}
	cards, err := sandbox.ProbeGPUs(ctx)
	if o.GPUs == nil {
		err = nil // A broken driver should not keep the cores from being lent.
	} else if err == nil && *o.GPUs > len(cards) {
		err = fmt.Errorf("cannot lend %d GPUs: this machine has %d", *o.GPUs, len(cards))
	}
	cards = cards[:min(len(cards), *cmp.Or(o.GPUs, new(len(cards))))]
	o.worker.Box.GPUs, ad.Lends.Gpus = cards, int32(len(cards))
	// A task may get any of them, so the ad promises the least.
	for i, card := range cards {
		compute, _ := strconv.ParseFloat(card.Capability, 64) // An old driver does not tell.
		if i == 0 {
			ad.Gpu = &wire.GPU{Name: card.Name, Memory: card.Memory, Driver: card.Driver, Compute: compute}
		} else if card.Memory < ad.Gpu.Memory {
			ad.Gpu.Name, ad.Gpu.Memory = card.Name, card.Memory
		}
		ad.Gpu.Compute = min(ad.Gpu.Compute, compute)
	}
	return err
}

// probePartition offers a Slurm partition's resources, as far as the caps allow.
func (o *offer) probePartition(ctx context.Context) (err error) {
	box, lends := &o.worker.Box, o.worker.Ad.Lends
	switch box.Partition, err = sandbox.ProbePartition(ctx, o.Slurm); {
	case err != nil:
		return fmt.Errorf("cannot lend the partition %q: %w", o.Slurm, err)
	case box.Tier == sandbox.None || o.Containers:
		return errors.New("a Slurm gateway needs a sandbox, and runs no containers")
	}
	p := &box.Partition
	box.Runtime, p.Flags = sandbox.Slurm, o.SlurmFlags
	lends.Cpus, lends.Gpus = int32(min(p.CPUs, *cmp.Or(o.CPUs, new(wire.MaxCPUs)))), int32(min(p.GPUs, *cmp.Or(o.GPUs, &p.GPUs)))
	// With only some of its cores, their share of the memory keeps each task's default within one compute node.
	lends.Memory = min(p.Memory, cmp.Or(int64(o.Memory), wholeMiB(p.Memory/int64(max(p.CPUs, 1))*int64(lends.Cpus))))
	for i := range int(lends.Gpus) {
		box.GPUs = append(box.GPUs, sandbox.GPU{Index: i})
	}
	return nil
}
