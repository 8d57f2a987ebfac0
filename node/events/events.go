// Package events keeps a node's recent events. An event is a log record with an "event" attribute that names its kind,
// so each is said once, and the log, the event stream and the counts in the metrics agree.
package events

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	// PerKind is how many events of each kind are kept, so that a burst of jobs does not push out a failover.
	PerKind = 500
	// maxText bounds each detail, which may be another node's text.
	maxText = 512
)

// Kinds lists all that there are.
var Kinds = []string{
	"member.joined", "member.left",
	"grid.entered", "grid.lost", "grid.failover", "grid.leading", "grid.resigned",
	"offload.sent", "offload.taken",
	"job.started", "job.done", "job.failed", "job.cancelled",
	"network.revoked",
	"node.drained", "node.paused", "node.resumed", "node.caps", "node.backup", "node.replaced",
}

// Matches reports whether a kind is the one wanted, or in the family wanted, such as "job".
func Matches(kind, wanted string) bool { return kind == wanted || strings.HasPrefix(kind, wanted+".") }

// Event is something that happened.
type Event struct {
	Number        uint64
	Time          time.Time
	Kind, Message string
	Details       map[string]string
}

// Tally counts the events of one kind, and sums their "tasks".
type Tally struct{ Events, Tasks int64 }

// Journal holds the events. The zero value is ready.
type Journal struct {
	mu      sync.Mutex
	last    uint64
	kept    map[string][]Event
	tallies map[string]Tally
	// changed is nil while nobody waits.
	changed chan struct{}
}

func (j *Journal) add(e Event, tasks int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.kept == nil {
		j.kept, j.tallies = map[string][]Event{}, map[string]Tally{}
	}
	j.last++
	e.Number = j.last
	kept, tally := j.kept[e.Kind], j.tallies[e.Kind]
	j.kept[e.Kind], j.tallies[e.Kind] = append(kept[max(0, len(kept)+1-PerKind):], e), Tally{tally.Events + 1, tally.Tasks + tasks}
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}

// After lists in order the events kept that have a greater number. The channel is closed when there are more.
func (j *Journal) After(number uint64) (list []Event, more <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, kept := range j.kept {
		from := len(kept)
		for from > 0 && kept[from-1].Number > number {
			from--
		}
		list = append(list, kept[from:]...)
	}
	slices.SortFunc(list, func(a, b Event) int { return cmp.Compare(a.Number, b.Number) })
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return list, j.changed
}

// Tallies gives the totals since the start, by kind.
func (j *Journal) Tallies() map[string]Tally {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.tallies)
}

// Watch gives a logger that logs as the given one does, and puts events of any level in the journal.
func (j *Journal) Watch(log *slog.Logger) *slog.Logger {
	return slog.New(slog.NewMultiHandler(handler{j}, log.Handler()))
}

type handler struct{ journal *Journal }

func (handler) Enabled(context.Context, slog.Level) bool { return true }
func (h handler) WithAttrs([]slog.Attr) slog.Handler     { return h }
func (h handler) WithGroup(string) slog.Handler          { return h }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	e, tasks := Event{Time: r.Time, Message: r.Message}, int64(0)
	for a := range r.Attrs {
		if a.Key == "event" {
			e.Kind = a.Value.String()
		}
	}
	if e.Kind == "" {
		return nil
	}
	e.Details = make(map[string]string, r.NumAttrs())
	for a := range r.Attrs {
		if text := a.Value.String(); a.Key != "event" && text != "" && a.Value.Any() != nil {
			e.Details[a.Key] = strings.ToValidUTF8(strings.Clone(text[:min(len(text), maxText)]), string(utf8.RuneError))
		}
		if a.Key == "tasks" && a.Value.Kind() == slog.KindInt64 {
			tasks = a.Value.Int64()
		}
	}
	h.journal.add(e, tasks)
	return nil
}
