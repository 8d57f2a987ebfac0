package discovery

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// policyLanguage is that of a worker's rule and rank over jobs.
var policyLanguage = &expr.Language{
	Kinds: map[string]expr.Kind{
		"job.owner": expr.Text, "job.cpus": expr.Number, "job.memory": expr.Number, "job.disk": expr.Number, "job.gpus": expr.Number,
		"job.tasks": expr.Number, "job.qos": expr.Text, "job.priority": expr.Number, "job.runtime": expr.Text, "job.network": expr.Flag,
		"hour": expr.Number, "weekday": expr.Text,
	},
}

// asJob is the query as a worker's policy sees it.
func (q *Query) asJob(owner peer.ID, p *wire.Policy) expr.Row {
	return func(name string) any {
		switch needs, r := q.needs, q.needs.Resources; name {
		case "job.owner":
			return owner.String()
		case "job.cpus":
			return float64(r.GetCpus())
		case "job.memory":
			return float64(r.GetMemory())
		case "job.disk":
			return float64(r.GetDisk())
		case "job.gpus":
			return float64(r.GetGpus())
		case "job.tasks":
			return float64(needs.Tasks)
		case "job.qos":
			return cmp.Or(needs.Qos, job.BestEffort)
		case "job.priority":
			return float64(needs.Priority)
		case "job.runtime":
			return cmp.Or(needs.Runtime, Native)
		case "job.network":
			return needs.Network
		case "hour":
			return p.Hour
		case "weekday":
			return p.Weekday
		}
		return nil
	}
}

// policy is a wire.Policy's expressions, compiled.
type policy struct {
	accept []*clause
	prefer *expr.Expr
	err    error
}

// policies remembers them by their text, since many ads have the same.
var policies struct {
	sync.Mutex
	memo[*policy]
}

func compilePolicy(p *wire.Policy) *policy {
	policies.Lock()
	defer policies.Unlock()
	text := p.Accept + "\xff" + p.Prefer
	return policies.get(text, func() (*policy, int) { return newPolicy(p), compiledSize * len(text) })
}

func newPolicy(p *wire.Policy) *policy {
	compiled, o := new(policy), ontology.Shipped()
	if p.Accept != "" {
		if compiled.accept, compiled.err = addClauses(nil, policyLanguage, p.Accept, o); compiled.err != nil {
			compiled.err = fmt.Errorf("bad --accept: %w", compiled.err)
		}
	}
	if p.Prefer != "" && compiled.err == nil {
		if compiled.prefer, compiled.err = policyLanguage.Compile(p.Prefer, expr.Number, o); compiled.err != nil {
			compiled.err = fmt.Errorf("bad --prefer: %w", compiled.err)
		}
	}
	return compiled
}

// NewPolicy checks a volunteer's rule and rank, and expands the ontology's rules in them so that any super-peer can
// evaluate them. It is nil if both are empty.
func NewPolicy(accept, prefer string, o *ontology.Ontology) (p *wire.Policy, err error) {
	if p = (&wire.Policy{Accept: strings.TrimSpace(accept), Prefer: strings.TrimSpace(prefer)}); p.Accept+p.Prefer == "" {
		return nil, nil
	}
	if p.Accept, err = policyLanguage.Expand(p.Accept, o); err != nil {
		return nil, fmt.Errorf("bad --accept: %w", err)
	}
	if p.Prefer, err = policyLanguage.Expand(p.Prefer, o); err != nil {
		return nil, fmt.Errorf("bad --prefer: %w", err)
	}
	return p, compilePolicy(p).err
}

// SetClock puts the worker's local time in a policy that asks for it. So others judge by the worker's clock, and need none.
func SetClock(p *wire.Policy, now time.Time) {
	if p == nil {
		return
	}
	compiled, clock := compilePolicy(p), []string{"hour", "weekday"}
	if compiled.prefer.Uses(clock...) || slices.ContainsFunc(compiled.accept, func(cl *clause) bool { return cl.uses(clock) }) {
		p.Hour, p.Weekday = float64(now.Hour())+float64(now.Minute()/15)/4, strings.ToLower(now.Weekday().String()[:3])
	}
}

// Refusal says why a worker will not run the query's tasks for an owner, or may not, or returns "".
func (q *Query) Refusal(worker, owner peer.ID, ad *wire.Ad) string {
	switch {
	case ad.Draining && !ad.Paused:
		return "it is drained"
	case ad.Paused:
		return "it is paused"
	case q.needs.OnOwner && worker != owner:
		return "the step runs on its owner alone"
	case worker == owner && !q.needs.Kept:
		return ""
	case ad.Guest && !q.needs.AllowGuests:
		return "it is a guest, and the job lacks --allow-guests"
	case ad.Closed != "":
		return ad.Closed
	case len(ad.Serves) > 0 && worker != owner && !slices.ContainsFunc(ad.Serves, func(id []byte) bool { return peer.ID(id) == owner }):
		return "it serves only certain nodes"
	case q.needs.Runtime == Native && ad.Sandbox == "none" && !slices.Contains(ad.Runtimes, Native):
		return "it has no sandbox for native commands"
	case ad.Policy.GetAccept() == "":
		return ""
	}
	compiled, row := compilePolicy(ad.Policy), q.asJob(owner, ad.Policy)
	if compiled.err != nil {
		return "its rule is not understood"
	}
	for _, cl := range compiled.accept {
		if cl.Value(row) != true {
			return "it accepts only " + cl.text
		}
	}
	return ""
}

// Liking is a worker's rank of the query's tasks for an owner. Higher is better, and it is 0 without --prefer.
func (q *Query) Liking(owner peer.ID, ad *wire.Ad) float64 {
	if ad.Policy.GetPrefer() == "" {
		return 0
	}
	return score(compilePolicy(ad.Policy).prefer, q.asJob(owner, ad.Policy))
}

// CheckRules refuses an ontology with a rule that is a condition neither on nodes nor on jobs.
func CheckRules(o *ontology.Ontology) error {
	for _, name := range o.Rules() {
		l := Language
		if rule, _ := o.Rule(name); aboutJobs.MatchString(rule) {
			l = policyLanguage
		}
		call := fmt.Sprintf("suits(%q)", name)
		if _, err := addClauses(nil, l, call, o); err != nil {
			if _, asPolicy := addClauses(nil, policyLanguage, call, o); asPolicy != nil {
				return fmt.Errorf("in the rule %s: %w", name, err)
			}
		}
	}
	return nil
}

var aboutJobs = regexp.MustCompile(`\bjob\.`)
