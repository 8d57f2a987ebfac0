package node_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node"
)

func try[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// idleNode starts a node that lends nothing, in the network of another if one is given.
func idleNode(t *testing.T, cfg node.Config, other *node.Node) *node.Node {
	t.Helper()
	if cfg.Listen, cfg.CPUs = "127.0.0.1:0", new(0); cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	if other != nil {
		cfg.Join = try(other.API().Invite(t.Context(), new(apiv1.InviteRequest)))(t).Token
	}
	n := try(node.Start(t.Context(), cfg))(t)
	t.Cleanup(func() { n.Close() })
	return n
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func TestMetricsAndChecks(t *testing.T) {
	t.Parallel()
	a := idleNode(t, node.Config{Name: `a"} 1 \`, Role: "super", Metrics: "127.0.0.1:0"}, nil)
	b := idleNode(t, node.Config{Name: "somebody-else"}, a)
	if address := try(b.API().Status(t.Context(), nil))(t).Metrics; address != "" {
		t.Errorf("a node that was not asked to serves metrics at %s", address)
	}
	get := func(path string) (int, string) {
		url := "http://" + try(a.API().Status(t.Context(), nil))(t).Metrics + path
		answer, err := http.DefaultClient.Do(try(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(t))
		if err != nil {
			t.Fatal(err)
		}
		defer answer.Body.Close()
		return answer.StatusCode, string(try(io.ReadAll(answer.Body))(t))
	}
	var text string
	until(t, "the metrics show both nodes", func() bool {
		_, text = get("/metrics")
		return strings.Contains(text, "\npeergrid_grid_members 2\n") && strings.Contains(text, "\npeergrid_ready 1\n")
	})
	if !strings.Contains(text, `{name="a\"} 1 \\",`) || strings.Contains(text, "somebody-else") || strings.Contains(text, `{kind="member.joined"} 0`) {
		t.Error(text)
	}
	if code, body := get("/readyz"); code != http.StatusOK {
		t.Error(code, body)
	}
	try(a.Client().Operator.Drain(t.Context(), nil))(t)
	live, _ := get("/healthz")
	if ready, why := get("/readyz"); live != http.StatusOK || ready != http.StatusServiceUnavailable || !strings.Contains(why, "drained") {
		t.Error(live, ready, why)
	}
}

func TestCapsAreCheckedThenSavedAndApplied(t *testing.T) {
	t.Parallel()
	saved := make(chan node.Lending, 3)
	n := idleNode(t, node.Config{SaveCaps: func(_, to node.Lending) error { saved <- to; return nil }, Lending: node.Lending{Labels: map[string]string{"room": "b12"}}}, nil)
	c := n.Client()
	for _, bad := range []*apiv1.Caps{{Hours: []string{"teatime"}}, {Disk: -1}} {
		if _, err := c.Operator.SetCaps(t.Context(), bad); connect.CodeOf(err) != connect.CodeInvalidArgument || len(saved) > 0 {
			t.Fatal(bad, err)
		}
	}
	got := try(c.Operator.SetCaps(t.Context(), &apiv1.Caps{Cpus: new(int32(1)), Memory: 64 << 20, Hours: []string{"Sat-Sun"}}))(t)
	status := try(c.Node.Status(t.Context(), nil))(t)
	if l := <-saved; status.Cpus != 1 || status.Memory != 64<<20 || !slices.Equal(got.Hours, l.Hours) || l.Labels["room"] != "b12" || got.MachineCpus == 0 {
		t.Error(got, status, l)
	}
}

// The original is stopped during the restore, so only its peers can tell it.
func TestAnOriginalStopsOnceItsRestoredCopyIsKnown(t *testing.T) {
	t.Parallel()
	a := idleNode(t, node.Config{Role: "super"}, nil)
	b := idleNode(t, node.Config{Role: "member"}, a)
	var archive bytes.Buffer
	if err := errors.Join(b.Close(), node.Backup(t.Context(), b.Dir(), &archive)); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	try(node.Restore(t.Context(), dir, &archive))(t)
	restored := idleNode(t, node.Config{Dir: dir, Role: "member"}, nil)
	again := node.Config{Dir: b.Dir(), Listen: "127.0.0.1:0", Role: "member", Lending: node.Lending{CPUs: new(0)}}
	original, err := node.Start(t.Context(), again)
	if err == nil {
		select {
		case <-original.Done():
		case <-time.After(time.Minute):
		}
		err = original.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "restored elsewhere") {
		t.Fatal("the original went on:", err)
	}
	until(t, "the restored node is ready", func() bool { return try(restored.Client().Operator.GetHealth(t.Context(), nil))(t).Ready })
	if err := errors.Join(a.Close(), restored.Close()); err != nil || restored.ID() != b.ID() {
		t.Fatal(err, restored.ID())
	}
	if _, err := node.Start(t.Context(), again); err == nil || !strings.Contains(err.Error(), "restored elsewhere") {
		t.Fatal("with nobody to tell it, the original started:", err)
	}
}
