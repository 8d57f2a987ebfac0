package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/client/apiv1"
)

// A shownNode is a node of the network, or an ad from a file, which may lack any attribute.
type shownNode struct {
	// live is nil for an ad from a file.
	live   object
	values map[string]any
}

func liveNode(n *apiv1.Node) shownNode {
	shown := shownNode{fields(n), map[string]any{}}
	for _, m := range shown.live {
		shown.values[m.name] = m.value
	}
	shown.values["labels"] = n.Labels
	return shown
}

func liveNodes(nodes []*apiv1.Node) (shown []shownNode) {
	for _, n := range nodes {
		shown = append(shown, liveNode(n))
	}
	return shown
}

func (n shownNode) MarshalJSON() ([]byte, error) {
	if n.live != nil {
		return n.live.MarshalJSON()
	}
	var b bytes.Buffer
	err := newEncoder(&b).Encode(n.values)
	return b.Bytes(), err
}

func nodeHeader(ranked bool) []any {
	header := []any{"NAME", "ROLE", "STATE", "SITE", "SYSTEM", "CPUS", "FREE", "MEMORY", "DISK", "GPUS", "SPEED", "TRUST", "PRICE", "RESPONSE", "SUCCESS", "AVAILABILITY", "LABELS", "ID"}
	if ranked {
		header = slices.Insert(header, 1, "RANK")
	}
	return header
}

// longestLabels is how much of a foreign ad's many other keys a table shows.
const longestLabels = 60

func (n shownNode) row(ranked bool) []any {
	text := func(name string) string {
		switch value := n.values[name].(type) {
		case nil:
			return ""
		case float64:
			return strconv.FormatFloat(value, 'f', -1, 64)
		default:
			return fmt.Sprint(value)
		}
	}
	number := func(name string, show func(float64) string) string {
		if value, err := strconv.ParseFloat(text(name), 64); err == nil {
			return show(value)
		}
		return ""
	}
	bytes := func(n float64) string { return size(int64(n)) }
	var pairs []string
	all, _ := n.values["labels"].(map[string]string)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		pairs = append(pairs, key+"="+all[key])
	}
	labels := strings.Join(pairs, ",")
	if n.live == nil && len(labels) > longestLabels {
		labels = strings.ToValidUTF8(labels[:longestLabels], "") + "…"
	}
	row := []any{
		text("name"), text("role"), text("state"), text("site"), strings.Trim(text("os")+"/"+text("arch"), "/"), text("cpus"), text("free_cpus"),
		number("memory", bytes), number("disk", bytes), text("gpus"), number("speed", decimal), number("trust", decimal),
		number("price", decimal), number("response", seconds), number("success", decimal), number("availability", decimal), labels, text("id"),
	}
	if ranked {
		row = slices.Insert(row, 1, any(number("rank", showRank)))
	}
	return row
}

func (a *app) printNodes(nodes []shownNode, ranked bool) error {
	t := newTable(a.stdout, nodeHeader(ranked)...)
	for _, n := range nodes {
		t.row(n.row(ranked)...)
	}
	return t.end()
}

// follow prints a line for each node that joins the answer, changes or leaves it. The super-peer holds each question until there is news.
func (f *finder) follow(ctx context.Context) error {
	nodes, known, silent := f.client().Node, map[string]*apiv1.Node{}, int32(0)
	for {
		answer, err := nodes.Find(ctx, &f.request)
		if err != nil {
			return err
		}
		if answer.SilentGrids != silent {
			f.warnSilent(answer.SilentGrids)
		}
		f.request.After, silent = answer.Stamp, answer.SilentGrids
		before := known
		known = map[string]*apiv1.Node{}
		for _, n := range answer.Nodes {
			// These creep with every result.
			if old := before[n.Id]; old != nil {
				old.Trust, old.Response, old.Success, old.Availability = n.Trust, n.Response, n.Success, n.Availability
			}
			if known[n.Id] = n; before[n.Id] == nil {
				err = f.printEvent("matches", n)
			} else if !proto.Equal(before[n.Id], n) {
				err = f.printEvent("changed", n)
			}
			if delete(before, n.Id); err != nil {
				return err
			}
		}
		for _, id := range slices.Sorted(maps.Keys(before)) {
			if err := f.printEvent("gone", before[id]); err != nil {
				return err
			}
		}
	}
}

func (f *finder) printEvent(event string, n *apiv1.Node) error {
	if f.json {
		return newEncoder(f.stdout).Encode(object{{"time", time.Now()}, {"event", event}, {"node", fields(n)}})
	}
	line := fmt.Sprintf("%s  %-7s  %s", time.Now().Format(time.TimeOnly), event, n.Name)
	if event != "gone" {
		line += fmt.Sprintf("  %s, %d of %s free", n.State, n.FreeCpus, count(n.Cpus, "core"))
	}
	_, err := fmt.Fprintln(f.stdout, printable(line))
	return err
}

// showRank shows nothing for a node that lacks what the rank asks about.
func showRank(rank float64) string {
	if rank <= -math.MaxFloat32 {
		return ""
	}
	return fmt.Sprintf("%.4g", rank)
}
