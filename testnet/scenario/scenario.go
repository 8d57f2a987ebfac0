// Package scenario describes an experiment: machines, workload, churn, faults, policies and expected outcomes.
// A Scenario and a seed give a Plan, in which nothing is left to chance; playing it, on real nodes or on
// virtual time, is left to others, and gives a Result.
package scenario

import (
	"time"

	"github.com/peergrid/peergrid/job"
)

// Scenario is a scenario file. Times count from when the network has formed.
type Scenario struct {
	// File is where it was read from, and Source its text.
	File, Source string

	// Name defaults to the file's.
	Name string `yaml:"name"`
	// Duration is the least that a run lasts. It then goes on until every job has ended, or Limit is reached.
	Duration job.Duration `yaml:"duration"`
	Limit    job.Duration `yaml:"limit"`
	Latency  Latency      `yaml:"latency"`
	Machines []Machines   `yaml:"machines"`
	Workload []Workload   `yaml:"workload"`
	Faults   []Fault      `yaml:"faults"`
	// Policies has at least one entry once the file is read. Each is played in turn.
	Policies []Policy      `yaml:"policies"`
	Expect   []Expectation `yaml:"expect"`
}

// Latency is the one-way delay of a message. Zero stands for loopback.
type Latency struct {
	WithinSite   job.Duration `yaml:"within_site"`
	BetweenSites job.Duration `yaml:"between_sites"`
}

// Machines is a group of like nodes, called NAME1, NAME2 and so on, or NAME if there is no count.
type Machines struct {
	Line  int
	Name  string `yaml:"name"`
	Count int    `yaml:"count"`
	Site  string `yaml:"site"`
	// Sites deals the nodes out to sites called SITE1, SITE2 and so on.
	Sites  int          `yaml:"sites"`
	CPUs   Distribution `yaml:"cpus"`
	Memory job.Size     `yaml:"memory"`
	Speed  Distribution `yaml:"speed"`
	// Speeds names a table to draw speeds from: on each line a number of hosts and their speed.
	Speeds string            `yaml:"speeds"`
	Role   string            `yaml:"role"`
	Labels map[string]string `yaml:"labels"`
	Churn  *Churn            `yaml:"churn"`
	Lies   Lies              `yaml:"lies"`
	// Guest has them join by a public invite.
	Guest bool `yaml:"guest"`
}

// Churn makes nodes come and go, by distributions or as the hosts of an availability trace did.
type Churn struct {
	Line  int
	Up    Distribution `yaml:"up"`
	Down  Distribution `yaml:"down"`
	Trace string       `yaml:"trace"`
	// From is the moment of the trace at which the run starts.
	From job.Duration `yaml:"from"`
	// Clean is the share of departures that are announced. The rest are crashes.
	Clean float64 `yaml:"clean"`
}

// Workload is a stream of like jobs, or the jobs of a trace in the Standard Workload Format.
type Workload struct {
	Line int
	// Owner selects the nodes that submit, in turn. It defaults to the first node.
	Owner string       `yaml:"owner"`
	At    job.Duration `yaml:"at"`
	// Jobs is how many there are; for a trace, how many to take from its start.
	Jobs  int          `yaml:"jobs"`
	Every Distribution `yaml:"every"`
	Tasks Distribution `yaml:"tasks"`
	// Run is how long each task of a job takes at speed 1. It is drawn once for the job.
	Run Distribution `yaml:"run"`
	// Spread makes Run the mean of a lognormal time, drawn for each task, whose logarithm has this standard deviation.
	Spread float64 `yaml:"spread"`
	// Gang has all the tasks of a job run at the same time.
	Gang bool `yaml:"gang"`
	// Deadline gives each job one: so many times its Run, and Grace more. It is then worth Value if it ends in time, and a
	// share of the jobs ask to have that Guaranteed.
	Deadline   Distribution `yaml:"deadline"`
	Grace      job.Duration `yaml:"grace"`
	Value      Distribution `yaml:"value"`
	Guaranteed float64      `yaml:"guaranteed"`
	// Estimates tells the scheduler each job's true run time.
	Estimates bool `yaml:"estimates"`

	CPUs        int      `yaml:"cpus"`
	Memory      job.Size `yaml:"memory"`
	QoS         string   `yaml:"qos"`
	Priority    int      `yaml:"priority"`
	Retries     int      `yaml:"retries"`
	Require     string   `yaml:"require"`
	Rank        string   `yaml:"rank"`
	MinTrust    float64  `yaml:"min_trust"`
	AllowGuests bool     `yaml:"allow_guests"`
	Verify      string   `yaml:"verify"`
	Security    string   `yaml:"security"`

	// Workflow names a file in WfFormat, of which Jobs copies are run.
	Workflow string `yaml:"workflow"`

	SWF string `yaml:"swf"`
	// SiteLoad makes a site of each of the trace's partitions, with the slots that its own jobs would keep this busy.
	SiteLoad float64 `yaml:"site_load"`
}

// Fault is one thing that goes wrong. Exactly one of its selectors is set.
//
// A selector is a list, with commas, of nodes, groups, "site:NAME" and "all"; or "super", for whichever node
// leads the first node's grid at that moment, or "super:NODE".
type Fault struct {
	Line int
	At   job.Duration `yaml:"at"`
	// For is when it is undone. Without it the fault lasts.
	For job.Duration `yaml:"for"`

	Kill      string `yaml:"kill"`
	Stop      string `yaml:"stop"`
	Restart   string `yaml:"restart"`
	Pause     string `yaml:"pause"`
	Partition string `yaml:"partition"`
	Delay     string `yaml:"delay"`
	// By is the delay added to each message to or from the nodes.
	By job.Duration `yaml:"by"`
}

// Policy is one way to run the network. Its zero value is the product as shipped.
type Policy struct {
	Line       int
	Name       string `yaml:"name"`
	MaxMembers int    `yaml:"max_members"`
	MaxIntake  *int   `yaml:"max_intake"`
	// OneGrid puts every node in one site and one grid.
	OneGrid bool `yaml:"one_grid"`

	// Mapping names a way to map tasks to workers.
	Mapping string `yaml:"mapping"`
	// NoCopies leaves stragglers alone.
	NoCopies bool `yaml:"no_copies"`
	// ExchangeEvery is how often super-peers trade load.
	ExchangeEvery job.Duration `yaml:"exchange_every"`
	// CentralQueue replaces the product by a yardstick: one first-come queue for all slots, with no delays or faults.
	CentralQueue bool `yaml:"central_queue"`
	// BOINC checks results by BOINC's rule in place of ours.
	BOINC bool `yaml:"boinc"`
	// Lean plays only the owner and its opinions, in rounds, with the jobs in a row. It is for long experiments on trust.
	Lean bool `yaml:"lean"`
}

// SimulatedOnly reports whether the policy sets something that a real node has no setting for.
func (p Policy) SimulatedOnly() bool {
	return p.Mapping != "" || p.NoCopies || p.ExchangeEvery != 0 || p.CentralQueue || p.BOINC || p.Lean
}

// Limits on a scenario, well above what a machine can play.
const (
	MaxNodes  = 200_000
	MaxJobs   = 5_000_000
	maxTasks  = 50_000_000
	maxEvents = 10_000_000
	// maxEntries is for each list, and maxCompared for those of policies and expectations.
	maxEntries, maxCompared = MaxNodes, 1000
	maxLabels               = 64
	// maxDecoded is for the file with its aliases written out, and maxTrace for a trace unpacked.
	maxFile, maxDecoded    = 4 << 20, 16 << 20
	maxTrace, maxTraceLine = 1 << 30, 16 << 20
	maxDelay               = job.Duration(time.Hour)
)
