//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/overlay"
)

const (
	lanesPerOwner = 3
	// keptJobs is how many ended jobs a lane leaves with the owner. It checks each again before it removes it.
	keptJobs = 4
	// patience is how long anything may take, faults and all.
	patience = 4 * time.Minute
)

// A lane is a user who runs one job after another.
type lane struct {
	*soak
	name   string
	owner  *machine
	client *client.Client
	random *rand.Rand
}

// placed is an order that its owner has acknowledged.
type placed struct {
	name, id string
	// want is nil if the job was left cancelled.
	want outcome
}

// errWrong is in the chain of an error about what a job gave.
var errWrong = errors.New("wrong output")

func (l *lane) run(ctx context.Context, until time.Time) {
	var kept []placed
	for n := 0; time.Now().Before(until) && overlay.Sleep(ctx, time.Second); n++ {
		kind := kinds[l.random.IntN(len(kinds))]
		p, start := placed{name: fmt.Sprintf("%s-%d-%s", l.name, n, kind.name)}, time.Now()
		if l.judge(ctx, &p, func(ctx context.Context) error { return l.see(ctx, &p, kind.make(p.name, l.random)) }) {
			l.tally.job(p.name, time.Since(start))
			kept = append(kept, p)
		}
		if len(kept) > keptJobs {
			l.retire(ctx, kept[0])
			kept = kept[1:]
		}
	}
	for _, p := range kept {
		l.retire(ctx, p)
	}
}

// judge records what goes wrong in a dealing with a job.
func (l *lane) judge(ctx context.Context, p *placed, deal func(context.Context) error) (ok bool) {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch err := deal(bounded); {
	case err == nil:
		return true
	case ctx.Err() != nil:
	case errors.Is(err, errWrong):
		l.fail(wrong, "%s (%s): %v", p.name, p.id, err)
	default:
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		why, _ := l.owner.run(ctx, "", "why", p.name) // It only adds to an error.
		l.fail(lost, "%s (%s): %v\n%s", p.name, p.id, err, why)
	}
	return false
}

// insist repeats a call, which may fail for as long as a fault lasts. No fault excuses a job that is not found, or wrong output.
func (l *lane) insist(ctx context.Context, call func() error) error {
	var last error
	for pause := time.Duration(0); overlay.Sleep(ctx, pause); pause = time.Second {
		err := call()
		if err == nil || connect.CodeOf(err) == connect.CodeNotFound || errors.Is(err, errWrong) {
			return err
		} else if ctx.Err() == nil && (last == nil || last.Error() != err.Error()) {
			l.note("%s tries again: %v", l.name, err)
			last = err
		}
	}
	return errors.Join(ctx.Err(), last)
}

// see takes an order from its submission to its checked output.
func (l *lane) see(ctx context.Context, p *placed, o *order) (err error) {
	if p.id, err = l.submit(ctx, p.name, o); err != nil {
		return err
	}
	l.note("%s is %s", p.name, p.id)
	if o.cancel {
		overlay.Sleep(ctx, 1500*time.Millisecond)
		err := l.insist(ctx, func() error {
			j, err := l.client.Jobs.GetJob(ctx, &apiv1.JobRef{Job: p.id})
			if err == nil && !client.Ended(j) {
				_, err = l.client.Jobs.Cancel(ctx, &apiv1.JobRef{Job: p.id})
			}
			return err
		})
		if err != nil || !o.retry {
			return errors.Join(err, l.await(ctx, p.id, "cancelled", "done"))
		}
		if err := l.insist(ctx, func() error {
			j, err := l.client.Jobs.GetJob(ctx, &apiv1.JobRef{Job: p.id})
			if j.GetState() == "cancelled" {
				_, err = l.client.Jobs.Retry(ctx, &apiv1.RetryRequest{Job: p.id})
			}
			return err
		}); err != nil {
			return err
		}
	}
	p.want = o.want
	if err := l.await(ctx, p.id, "done"); err != nil {
		return err
	}
	return l.check(ctx, *p)
}

func (l *lane) submit(ctx context.Context, name string, o *order) (id string, _ error) {
	dir, err := os.MkdirTemp(l.dir, name)
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	err = os.WriteFile(filepath.Join(dir, "job.yaml"), []byte(o.text), 0o600)
	for file, data := range o.inputs {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), data, 0o600))
	}
	if err != nil {
		return "", err
	}
	tried := false
	err = l.insist(ctx, func() (err error) {
		// The owner may have stored the job, and died before it could say so.
		if tried {
			j, err := l.client.Jobs.GetJob(ctx, &apiv1.JobRef{Job: name})
			if id = j.GetId(); connect.CodeOf(err) != connect.CodeNotFound {
				return err
			}
		}
		tried = true
		id, err = l.owner.run(ctx, dir, "submit", "--name", name, "job.yaml")
		return err
	})
	return id, err
}

// await waits until a job has ended, which must be in one of the states.
func (l *lane) await(ctx context.Context, id string, states ...string) error {
	var j *apiv1.Job
	err := l.insist(ctx, func() (err error) {
		j, err = l.client.Wait(ctx, id, nil)
		return err
	})
	if err == nil && !slices.Contains(states, j.State) {
		return fmt.Errorf("it ended as %s", j.State)
	}
	return err
}

// check fetches all that a job gave. One that was once done must be so at every later look.
func (l *lane) check(ctx context.Context, p placed) error {
	return l.insist(ctx, func() error {
		j, err := l.client.Jobs.GetJob(ctx, &apiv1.JobRef{Job: p.id})
		switch {
		case err != nil:
			return err
		case !client.Ended(j) || p.want != nil && j.State != "done":
			return fmt.Errorf("%w: it had ended, and is now %s", errWrong, j.State)
		case p.want == nil:
			return nil
		}
		dir, err := os.MkdirTemp(l.dir, p.name)
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		var printed bytes.Buffer
		options := client.FetchOptions{Stdout: &printed, Save: true, Base: dir}
		var fetched *client.Fetched
		if len(j.Steps) > 0 {
			fetched, err = l.client.FetchFlow(ctx, j, options)
		} else {
			fetched, err = l.client.Fetch(ctx, p.id, options)
		}
		if err != nil {
			return err
		}
		got, err := readOutcome(dir, printed.Bytes())
		if differences := p.want.differences(got); err == nil && len(differences) > 0 {
			return fmt.Errorf("%w: %s; it printed %d bytes, %.200q; the client told of %q",
				errWrong, strings.Join(differences, ", "), printed.Len(), printed.Bytes(), fetched.Problems)
		}
		return err
	})
}

func (l *lane) retire(ctx context.Context, p placed) {
	l.judge(ctx, &p, func(ctx context.Context) error {
		if err := l.check(ctx, p); err != nil {
			return err
		}
		return l.insist(ctx, func() error {
			if _, err := l.client.Jobs.Remove(ctx, &apiv1.JobRef{Job: p.id}); connect.CodeOf(err) != connect.CodeNotFound {
				return err
			}
			return nil // An earlier try removed it.
		})
	})
}
