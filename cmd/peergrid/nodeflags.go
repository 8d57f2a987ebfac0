package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/sched"
)

// nodeFlags are the settings of a node. Each is a flag, an environment variable and a key of config.yaml.
type nodeFlags struct {
	*pflag.FlagSet
	cfg                   node.Config
	cpus, gpus, maxIntake int
	price                 float64
	labels                []string
	logLevel              slog.Level
	logFormat             string
}

func newNodeFlags() *nodeFlags {
	f := &nodeFlags{FlagSet: pflag.NewFlagSet("node", pflag.ContinueOnError)}
	c := &f.cfg
	f.SortFlags = false
	f.StringVar(&c.Name, "name", "", "the node's `NAME` (default: the host name)")
	f.IntVar(&f.cpus, "cpus", 0, "lend `N` cores; 0 lends nothing (default: half)")
	f.Var(&c.Memory, "memory", "lend `SIZE` of memory (default: half)")
	f.Var(&c.Disk, "disk", fmt.Sprintf("lend `SIZE` of disk (default: %s, or half of what is free)", node.DefaultDisk))
	f.IntVar(&f.gpus, "gpus", 0, "lend `N` NVIDIA cards (default: all)")
	f.Var(&c.Bandwidth, "bandwidth", "move tasks' files at no more than `SIZE` a second (default: no cap)")
	f.StringArrayVar(&c.Hours, "hours", nil, "lend only at these `TIMES`, such as 'Mon-Fri 18:00-08:00' or Sat-Sun; repeatable")
	f.BoolVar(&c.WhenIdle, "when-idle", false, "lend only while other programs leave the machine idle")
	f.BoolVar(&c.OnBattery, "on-battery", false, "lend also on battery")
	f.StringArrayVar(&c.Serve, "serve", nil, "run tasks only for the node with this `ID`; repeatable (default: every member)")
	f.Float64Var(&f.price, "price", sched.DefaultFloor, "ask at least this many `CREDITS` for an hour of a core; 0 gives it for free")
	f.StringArrayVar(&c.SameUser, "same-user", nil, "favour whoever has served your other node with this `ID`, which names this one too; repeatable")
	f.StringVar(&c.Accept, "accept", "", "run only those of others' jobs for which `EXPR` holds, such as 'job.tasks <= 100 || hour >= 19'")
	f.StringVar(&c.Prefer, "prefer", "", "run first the jobs for which `EXPR` is highest, such as -job.tasks")
	f.StringVar(&c.Machine, "machine", "", "the `CLASS` of machine: laptop, desktop, server, lan-pool or hpc (default: by its chassis; hpc with --slurm)")
	f.StringArrayVar(&c.Shares, "share", nil, "offer a folder, `NAME=PATH[:rw]`, to jobs that --use it; repeatable")
	f.StringVar(&c.Network, "allow-network", "none", "what jobs with --network may reach, `WHAT`: none, internet, or lan (this machine and its LAN too)")
	f.BoolVar(&c.Containers, "containers", false, "run jobs with --image, on Docker or Podman")
	f.StringVar(&c.Slurm, "slurm", "", "lend the Slurm `PARTITION` in place of this machine")
	f.StringArrayVar(&c.SlurmFlags, "sbatch", nil, "give sbatch a `FLAG`, as in --sbatch=--account=lab; repeatable")
	f.StringArrayVar(&f.labels, "label", nil, "advertise a label `K=V`; repeatable")
	f.StringVar(&c.Site, "site", "", "the `NAME` of the node's site; a grid never mixes sites")
	f.StringVar(&c.Role, "role", "auto", "`ROLE`: auto, super (always leads a grid) or member (never does)")
	f.StringVar(&c.Listen, "listen", "", "listen on `HOST:PORT`, for TCP and UDP (default: every interface, and a port chosen once)")
	f.StringArrayVar(&c.Announce, "announce", nil, "tell peers to use `HOST[:PORT]` too, such as a DNS name or a forwarded port; repeatable")
	f.BoolVar(&c.MDNS, "mdns", false, "find members on the LAN by multicast DNS")
	f.BoolVar(&c.PortMap, "port-map", false, "ask the router to forward the port, by UPnP or NAT-PMP")
	f.Var(&c.RelayBandwidth, "relay-bandwidth", fmt.Sprintf("relay at most `SIZE` a second for others (default %s)", node.DefaultRelayBandwidth))
	f.BoolVar(&c.Keeper, "keeper", false, "keep the jobs that other members submit with --keeper")
	f.IntVar(&c.MaxMembers, "max-members", node.DefaultMaxMembers, "split a grid that this node leads past `N` nodes")
	f.IntVar(&f.maxIntake, "max-intake", 0, "give other grids at most `N` of such a grid's cores (default: all that are idle)")
	f.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "log from `LEVEL` up: debug, info, warn or error")
	f.StringVar(&f.logFormat, "log-format", "text", "write the log as `FORMAT`: text or json")
	f.StringVar(&c.Metrics, "metrics", "", "serve /metrics, /healthz and /readyz to anyone who can reach `HOST:PORT` (default: off)")
	return f
}

// config is the settings as the node takes them.
func (f *nodeFlags) config() (node.Config, error) {
	cfg := f.cfg
	if f.Changed("cpus") {
		cfg.CPUs = &f.cpus
	}
	if f.Changed("price") {
		cfg.Price = &f.price
	}
	if f.Changed("gpus") {
		cfg.GPUs = &f.gpus
	}
	// The flag is saved, and read again in another working directory.
	for i, text := range f.cfg.Shares {
		share, err := node.ParseShare(text)
		if err != nil {
			return cfg, err
		}
		if cfg.Shares[i] = share.Name + "=" + share.Path; share.Writable {
			cfg.Shares[i] += ":rw"
		}
	}
	if f.Changed("max-intake") {
		cfg.MaxIntake = &f.maxIntake
	}
	cfg.Labels = map[string]string{}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" {
			return cfg, fmt.Errorf("the label %q is not KEY=VALUE", label)
		}
		cfg.Labels[key] = value
	}
	return cfg, nil
}
