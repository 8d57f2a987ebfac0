//go:build linux

package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/node"
)

var writeFixture = flag.Bool("write-fixture", false, "write the fixture of the current format, which must have none yet")

// These are in the fixtures, and so cannot change.
var (
	later        = `labels.ready == "yes"`
	largeInput   = strings.Repeat("a line of the input\n", 60_000)
	reserveFlags = []string{"--cpus", "2", "--from", "100d", "--for", "2d"}
)

// settingsOf is what a node shows of its config.yaml.
func settingsOf(p *peer) any {
	var caps any
	t, status := p.net.t, p.status()
	check(t, json.Unmarshal(must(protojson.Marshal(must(p.Client().Operator.GetCaps(p.ctx(), nil))(t)))(t), &caps))
	return map[string]any{"name": status.Name, "site": status.Site, "caps": without(caps, "machineCpus", "machineMemory")}
}

// without deletes fields at any depth.
func without(value any, keys ...string) any {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range keys {
			delete(value, key)
		}
		for _, inner := range value {
			without(inner, keys...)
		}
	case []any:
		for _, inner := range value {
			without(inner, keys...)
		}
	}
	return value
}

// only keeps some fields of an object, or of each in a list.
func only(value any, keys ...string) any {
	if list, ok := value.([]any); ok {
		for i := range list {
			list[i] = only(list[i], keys...)
		}
		return list
	}
	kept := map[string]any{}
	for _, key := range keys {
		kept[key] = value.(map[string]any)[key]
	}
	return kept
}

// After raising store.Format, run:
//
//	go test ./testnet/e2e -run TestWriteTheFixture -write-fixture
func TestWriteTheFixture(t *testing.T) {
	if !*writeFixture {
		t.Skip("needs -write-fixture")
	}
	e := newExhibit(t)
	founder, member := e.user("founder"), e.user("member")
	nodes := []*node.Node{must(e.start("founder", ""))(t)}
	e.Invite, e.Revoked = founder.run("invite", "--expires", "36500d"), founder.run("invite", "--expires", "36500d")
	nodes = append(nodes, must(e.start("member", e.Invite))(t))
	founder.awaitGrids(2)
	founder.run("revoke", e.Revoked)
	founder.run("admin", "member")
	e.interrupt(founder, nodes[1])
	e.fill(founder)
	await(t, "the receipts are signed", func() bool {
		return !strings.Contains(founder.run("ledger", "--json")+member.run("ledger", "--json"), `"settled": false`)
	})

	// What stays true as time passes, and after a restart.
	e.Written, e.Answers = time.Now(), map[string]any{}
	for question, fields := range map[string][]string{
		"founder status": {"id", "network", "admin"}, "member status": {"id", "network", "admin", "given_tasks"},
		"founder reserve list": {"id", "node", "cpus"},
		"founder data list":    {"name", "version", "type", "description", "provider", "digest", "published", "size"},
		"member data list":     {"name", "digest"},
		"founder trust member": {"id", "standing"},
		"founder jobs":         nil, "founder invites": nil, "founder ledger": nil, "member ledger": nil,
		"founder logs finished": nil, "founder logs failed": nil, "founder tasks cancelled": nil, "founder tasks flow": nil, "founder tasks half-flow/first": nil,
	} {
		// A command's own words, and estimates, are not stored.
		if e.Answers[question] = without(e.ask(question), "notices", "remaining"); fields != nil {
			e.Answers[question] = only(e.Answers[question], fields...)
		}
	}
	check(t, errors.Join(nodes[0].Close(), nodes[1].Close()))

	settings := e.up("settled", "--site", "north", "--cpus", "0", "--memory", "300M", "--disk", "1.5G", "--bandwidth", "2M", "--label", "room=b12", "--label", "rack=7",
		"--hours", "Mon-Fri 18:00-08:00", "--hours", "Sat,Sun", "--when-idle", "--price", "2.5", "--accept", "job.tasks <= 100", "--keeper", "--max-members", "64")
	e.Answers["settings"] = settingsOf(settings)
	check(t, os.Rename(filepath.Join(settings.Dir, node.ConfigFile), filepath.Join(founder.Dir, node.ConfigFile)))
	founder.run("backup", filepath.Join(e.dir, backupFile))
	check(t, os.WriteFile(filepath.Join(e.dir, notesFile), must(json.MarshalIndent(e.notes, "", " "))(t), 0o600))

	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	check(t, errors.Join(archive.AddFS(os.DirFS(e.dir)), archive.Close(), os.MkdirAll("testdata", 0o755)))
	file := must(os.OpenFile(fixtureFile(store.Format), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644))(t)
	must(packed.WriteTo(file))(t)
	check(t, file.Close())
}

// interrupt leaves a job waiting with a checkpoint.
func (e *exhibit) interrupt(founder *peer, member *node.Node) {
	check(e.t, member.Lend(e.t.Context(), lending(true)))
	id := founder.run("submit", "--name", "interrupted", "--require", later, "--checkpoint", "state", "--shell",
		"cat state/next 2> /dev/null && exit; trap 'echo after > state/next; exit 85' TERM; echo before; sleep 600 & wait")
	await(e.t, "it has set its trap", func() bool { return time.Since(founder.awaitRunning(id).Started.AsTime()) > 3*time.Second })
	check(e.t, member.Lend(e.t.Context(), lending(false)))
	e.user("member").run("pause")
	await(e.t, "it has saved", func() bool { return founder.job(id).Running == 0 })
	e.user("member").run("resume")
}

// fill gives the founder one of everything that it can store.
func (e *exhibit) fill(founder *peer) {
	e.write("input", largeInput)
	// These lie on each side of the size up to which a blob is a record.
	e.write("record", largeInput[:32<<10])
	e.write("file", largeInput[:32<<10+1])
	e.write("key", "hush")
	e.write("flow.yaml", `name: flow
data: {text: input}
steps:
  copy: {array: 1-2, shell: "cat {text} > {same}", out: {same: same}}
  count: {shell: "cat {copy.same} | wc -c > {bytes}", out: {bytes: bytes}}
`)
	e.write("half.yaml", `name: half-flow
steps:
  first: {shell: "echo first; echo second > {word}", out: {word: word}}
  second: {shell: "cat {first.word}", require: '`+later+`'}
`)
	founder.run("wait", founder.run("submit", "--name", "finished", "--array", "1-2", "--input", "input", "--shell",
		"echo out {}; echo err {} >&2; echo {} > small; head -c 20000 input > middling; cat input small > large"))
	founder.run("wait", founder.run("submit", "flow.yaml"))
	if _, _, err := founder.try("run", "--name", "failed", "--shell", "echo oh no >&2; exit 3"); err == nil {
		e.t.Fatal("the job did not fail")
	}
	founder.run("cancel", founder.run("submit", "--name", "cancelled", "--each", "k=a,b", "--require", later, "--", "true"))
	founder.run("submit", "--name", "waiting", "--require", later, "--input", "input", "--input", "record", "--input", "file", "--secret", "key",
		"--shell", "cat input record file | wc -c; cat key")
	half := founder.run("submit", "half.yaml")
	await(e.t, "the first step is done", func() bool { return founder.job(half).Done == 1 })
	founder.run("data", "publish", "table@2", "input", "--type", "text", "--description", "Some lines")
	founder.run("reserve", reserveFlags...)
	founder.run("trust", "member", "--pin")
}
