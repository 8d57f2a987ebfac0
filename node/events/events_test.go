package events

import (
	"log/slog"
	"strings"
	"testing"
)

func TestABurstPushesOutOnlyItsOwnKind(t *testing.T) {
	var j Journal
	var out strings.Builder
	log := j.Watch(slog.New(slog.NewTextHandler(&out, nil)))
	_, more := j.After(0)
	log.Info("no event")
	log.Info("taken over", "event", "grid.failover", "to", strings.Repeat("€", maxText))
	<-more
	for range 3 * PerKind {
		log.Debug("sent", "event", "offload.sent", "tasks", 2)
	}
	list, _ := j.After(0)
	if len(list) != 1+PerKind || list[0].Kind != "grid.failover" || list[PerKind].Number != 1+3*PerKind {
		t.Fatalf("%d events, from %v", len(list), list[0])
	}
	if to := list[0].Details["to"]; len(to) > maxText+3 || to != strings.ToValidUTF8(to, "") {
		t.Errorf("a long detail became %q", to)
	}
	if rest, _ := j.After(3 * PerKind); len(rest) != 1 {
		t.Errorf("%d events after the last but one", len(rest))
	}
	if got := j.Tallies()["offload.sent"]; got != (Tally{3 * PerKind, 6 * PerKind}) {
		t.Error(got)
	}
	if strings.Count(out.String(), "\n") != 2 {
		t.Errorf("the log does not keep to its level:\n%s", out.String())
	}
}
