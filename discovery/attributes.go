package discovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/trust"
)

// Candidate is an ad as one asker sees it.
type Candidate struct {
	ID       peer.ID
	Ad       *wire.Ad
	Trust    float64
	FreeCPUs int32
	// Seen is what the asker has seen of the node's service, or nil.
	Seen *wire.Record
	// Given holds the attributes of an ad from a file. It then has no others.
	Given map[string]any
}

type attribute struct {
	kind  expr.Kind
	value func(*Candidate) any
}

var attributes = map[string]attribute{
	"id":           {expr.Text, func(c *Candidate) any { return c.ID.String() }},
	"name":         {expr.Text, func(c *Candidate) any { return c.Ad.Name }},
	"site":         {expr.Text, func(c *Candidate) any { return c.Ad.Site }},
	"os":           {expr.Text, func(c *Candidate) any { return c.Ad.Os }},
	"distro":       {expr.Text, func(c *Candidate) any { return c.Ad.Distro }},
	"arch":         {expr.Text, func(c *Candidate) any { return c.Ad.Arch }},
	"microarch":    {expr.Text, func(c *Candidate) any { return c.Ad.Microarch }},
	"features":     {expr.List, func(c *Candidate) any { return c.Ad.Features }},
	"machine":      {expr.Text, func(c *Candidate) any { return c.Ad.Machine }},
	"sandbox":      {expr.Text, func(c *Candidate) any { return c.Ad.Sandbox }},
	"cpus":         {expr.Number, func(c *Candidate) any { return float64(c.Ad.GetLends().GetCpus()) }},
	"memory":       {expr.Number, func(c *Candidate) any { return float64(c.Ad.GetLends().GetMemory()) }},
	"disk":         {expr.Number, func(c *Candidate) any { return float64(Disk(c.Ad)) }},
	"speed":        {expr.Number, func(c *Candidate) any { return c.Ad.Speed }},
	"bandwidth":    {expr.Number, (*Candidate).bandwidth},
	"price":        {expr.Number, func(c *Candidate) any { return c.Ad.Tariff.Price() }},
	"response":     {expr.Number, func(c *Candidate) any { return c.Record().Response }},
	"success":      {expr.Number, func(c *Candidate) any { return c.Record().Success }},
	"availability": {expr.Number, func(c *Candidate) any { return c.Record().Availability }},
	"trust":        {expr.Number, func(c *Candidate) any { return c.Trust }},
	"level":        {expr.Number, func(c *Candidate) any { return float64(c.Level()) }},
	"guest":        {expr.Flag, func(c *Candidate) any { return c.Ad.Guest }},
	"state":        {expr.Text, func(c *Candidate) any { return c.State() }},
	"free_cpus":    {expr.Number, func(c *Candidate) any { return float64(c.FreeCPUs) }},
	"labels":       {expr.Map, func(c *Candidate) any { return c.Ad.Labels }},
	"runtimes":     {expr.List, func(c *Candidate) any { return c.Ad.Runtimes }},
	"shares":       {expr.List, func(c *Candidate) any { return ShareNames(c.Ad) }},
	"network":      {expr.Text, func(c *Candidate) any { return c.Ad.Network }},
	"gpus":         {expr.Number, func(c *Candidate) any { return float64(c.Ad.GetLends().GetGpus()) }},
	"gpu_name":     {expr.Text, func(c *Candidate) any { return c.Ad.GetGpu().GetName() }},
	"gpu_driver":   {expr.Text, func(c *Candidate) any { return c.Ad.GetGpu().GetDriver() }},
	"gpu_memory":   {expr.Number, func(c *Candidate) any { return float64(c.Ad.GetGpu().GetMemory()) }},
	"gpu_compute":  {expr.Number, func(c *Candidate) any { return c.Ad.GetGpu().GetCompute() }},
	"software":     {expr.List, func(c *Candidate) any { return c.Ad.Software }},
}

var (
	// subjective attributes differ from asker to asker, and passing ones change with every task.
	subjective, passing = []string{"trust", "level", "response", "success", "availability"}, []string{"state", "free_cpus"}

	// subjects lists the attributes that isA looks at for each of its receivers.
	subjects = map[string][]string{"os": {"os", "distro"}, "arch": {"arch", "microarch", "features"}, "gpu": {"gpu_name"}, "machine": {"machine"}}
)

// Language is that of requirements and ranks.
var Language = func() *expr.Language {
	l := &expr.Language{
		Kinds: map[string]expr.Kind{}, Subjects: slices.Sorted(maps.Keys(subjects)),
		Trees: map[string]string{"os": "os", "distro": "os", "arch": "arch", "microarch": "arch", "machine": "machine"},
	}
	for name, a := range attributes {
		l.Kinds[name] = a.kind
	}
	return l
}()

// IsSize reports whether an attribute counts bytes.
func IsSize(attribute string) bool {
	return strings.HasSuffix(attribute, "memory") || attribute == "disk" || attribute == "bandwidth"
}

// Value is that of an attribute, or nil if the ad lacks it. The method is an expr.Row.
func (c *Candidate) Value(name string) any {
	if subject, ok := strings.CutPrefix(name, expr.Subject("")); ok {
		if terms, said := c.terms(subject); said {
			return strings.Join(terms, ontology.Separator)
		}
		return nil
	}
	if c.Given != nil {
		return c.Given[name]
	}
	if a, ok := attributes[name]; ok {
		return a.value(c)
	}
	return nil
}

// terms lists what the ad says on a subject, and reports whether it has any of the attributes.
func (c *Candidate) terms(subject string) (terms []string, said bool) {
	for _, name := range subjects[subject] {
		switch value := c.Value(name).(type) {
		case string:
			if said = true; value != "" {
				terms = append(terms, value)
			}
		case []string:
			terms, said = append(terms, value...), true
		}
	}
	return terms, said
}

func (c *Candidate) bandwidth() any {
	if c.Ad.Bandwidth <= 0 {
		return nil
	}
	return float64(c.Ad.Bandwidth)
}

// Record is the node's service in the asker's eyes.
func (c *Candidate) Record() *wire.Record { return c.Ad.Record.Judged(c.Seen, c.Ad.Guest) }

// Level is the node's security level in the asker's eyes.
func (c *Candidate) Level() trust.Level { return trust.LevelOf(c.Trust, c.Ad.Sandbox, c.Ad.Guest) }

// State is "failed", "drained", "paused", "overloaded", "busy" or "available".
func (c *Candidate) State() string {
	switch {
	case c.Ad.Failed:
		return "failed"
	case c.Ad.Draining && !c.Ad.Paused:
		return "drained"
	case c.Ad.Paused || c.Ad.Closed != "" || c.Ad.GetLends().GetCpus() == 0:
		return "paused"
	case c.Ad.Overloaded:
		return "overloaded"
	case c.FreeCPUs == 0:
		return "busy"
	}
	return "available"
}

// Check refuses an ad that says two things that exclude each other.
func (c *Candidate) Check(o *ontology.Ontology) error {
	for _, subject := range []string{"os", "arch"} {
		terms, _ := c.terms(subject)
		for i := 1; i < len(terms); i++ {
			for _, class := range o.Classify(terms[i], o.Named(subject)) {
				for _, earlier := range terms[:i] {
					if slices.ContainsFunc(o.Classify(earlier, class), class.Excludes) {
						return fmt.Errorf("the ad contradicts itself: %s excludes %s", c.saying(subject, earlier), c.saying(subject, terms[i]))
					}
				}
			}
		}
	}
	return nil
}

// saying is the clause by which the ad has a term.
func (c *Candidate) saying(subject, term string) string {
	names := subjects[subject]
	if at := slices.IndexFunc(names, func(name string) bool { return c.Value(name) == term }); at >= 0 {
		return fmt.Sprintf("`%s == %q`", names[at], term)
	}
	return fmt.Sprintf("`%q in %s`", term, names[len(names)-1])
}
