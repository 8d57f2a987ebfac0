package owner

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// Commit is what must be on disk before workers are told to forget it.
type Commit struct {
	Results []*wire.TaskRecord
	// Ended are the jobs whose records are to be stored, after the results.
	Ended []*Job
	// Workers are those to link to after a restart; one mapped to nil no longer is.
	Workers map[peer.ID]*wire.Contact
	// Retired are the shelves of checkpoints that these results make obsolete.
	Retired []string
	// Given lists the first time that a worker is given a job's tasks. No other's results are ever taken.
	Given []Given
	// Accounts have changed with these results.
	Accounts []*wire.Account
	Observed []*wire.Observed

	acks []ack
}

// Given pairs a job with a worker.
type Given struct {
	Job    string
	Worker peer.ID
}

type ack struct {
	worker  peer.ID
	attempt *wire.Attempt
}

// Commit takes what is to be stored next, or returns nil. Call Committed once it is on disk.
func (c *Core) Commit() *Commit {
	if !c.Unsaved() {
		return nil
	}
	commit := c.commit
	c.commit = Commit{}
	c.takeAccounts(&commit)
	return &commit
}

// Unsaved reports whether Commit has anything.
func (c *Core) Unsaved() bool {
	return len(c.commit.Results)+len(c.commit.Ended)+len(c.commit.Workers)+len(c.commit.Given)+len(c.commit.acks)+len(c.unbilled) > 0
}

// Committed lets the workers forget what is now on disk.
func (c *Core) Committed(commit *Commit) {
	c.stale = c.stale || c.uncommitted > maxUncommitted
	c.uncommitted -= len(commit.Results)
	for _, a := range commit.acks {
		c.settleNow(c.workers[a.worker], a.attempt)
	}
	for _, j := range commit.Ended {
		delete(c.jobs, j.Record.Id)
		for _, w := range c.workers {
			if _, has := w.jobs[j.Record.Id]; has {
				w.jobs[j.Record.Id] = jobEnded
				c.tellEnded(w)
			}
		}
	}
}
