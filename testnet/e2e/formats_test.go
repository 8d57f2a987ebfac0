//go:build linux

package e2e

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet"
)

// Each released format has a fixture in testdata, which is never changed or removed. See TestWriteTheFixture.
func fixtureFile(format int) string { return fmt.Sprintf("testdata/format%d.zip", format) }

// notes is the file in a fixture that says what its nodes hold.
type notes struct {
	Written time.Time
	// Invite and Revoked are tokens.
	Invite, Revoked string
	// Answers has, by a node's name and a command, the JSON that it printed. Later versions may add fields.
	Answers map[string]any
}

const notesFile, backupFile = "notes.json", "founder.backup"

// exhibit is an unpacked fixture. Its nodes run in this process on a simulated network, so the addresses that they remember lead nowhere else.
type exhibit struct {
	*network
	notes
	dir string
	sim *simnet.Simnet
}

func newExhibit(t *testing.T) *exhibit {
	t.Parallel()
	e := &exhibit{network: &network{t: t, work: t.TempDir()}, dir: t.TempDir()}
	e.sim = &simnet.Simnet{LatencyFunc: simnet.StaticLatency(time.Millisecond), Logger: slog.New(slog.DiscardHandler)}
	e.sim.Start()
	t.Cleanup(e.sim.Close)
	return e
}

func openExhibit(t *testing.T, format int) *exhibit {
	e, archive := newExhibit(t), must(zip.OpenReader(fixtureFile(format)))(t)
	defer archive.Close()
	check(t, os.CopyFS(e.dir, archive))
	check(t, json.Unmarshal(must(fs.ReadFile(archive, notesFile))(t), &e.notes))
	return e
}

// user runs commands with the directory of that name.
func (e *exhibit) user(name string) *peer {
	return &peer{Process: &testnet.Process{Program: []string{binary}, Dir: filepath.Join(e.dir, name)}, net: e.network, name: name}
}

// lending is the member's. Some jobs wait until it is ready.
func lending(ready bool) node.Lending {
	return node.Lending{CPUs: new(2), Memory: 256 << 20, AlwaysLend: true, Labels: map[string]string{"ready": map[bool]string{true: "yes"}[ready]}}
}

// start runs a node. Only the member lends.
func (e *exhibit) start(name, token string) (*node.Node, error) {
	link := simnet.LinkSettings{BitsPerSecond: 1000 * simlibp2p.OneMbps}
	cfg := node.Config{
		Dir: e.user(name).Dir, Name: name, Join: token, Lending: node.Lending{CPUs: new(0), AlwaysLend: true},
		Listen:     fmt.Sprintf("198.18.0.%d:4700", 1+slices.Index([]string{"founder", "member", "newcomer", "outcast"}, name)),
		Experiment: node.Experiment{Transport: simlibp2p.QUICSimnet(e.sim, simnet.NodeBiDiLinkSettings{Downlink: link, Uplink: link})},
	}
	if name == "member" {
		cfg.Lending = lending(false)
	}
	n, err := node.Start(e.t.Context(), cfg)
	if err == nil {
		e.t.Cleanup(func() { check(e.t, n.Close()) })
	}
	return n, err
}

// ask runs a command such as "founder jobs".
func (e *exhibit) ask(question string) (answer any) {
	words := strings.Fields(question)
	check(e.t, json.Unmarshal([]byte(e.user(words[0]).run(words[1], append(words[2:], "--json")...)), &answer))
	return answer
}

// lacks gives the path of something in want that is not so in got, or "".
func lacks(got, want any) string {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if path := lacks(fields[key], want[key]); path != "" {
				return "." + key + path
			}
		}
	case []any:
		list, _ := got.([]any)
		if len(list) != len(want) {
			return fmt.Sprintf(" has %d entries, and had %d", len(list), len(want))
		}
		for i := range want {
			if path := lacks(list[i], want[i]); path != "" {
				return fmt.Sprintf("[%d]%s", i, path)
			}
		}
	default:
		if got != want {
			return fmt.Sprintf(" is %v, and was %v", got, want)
		}
	}
	return ""
}

// compare asks a node all that it was asked when the fixture was written.
func (e *exhibit) compare(name string) {
	asked := 0
	for question, want := range e.Answers {
		if strings.HasPrefix(question, name+" ") {
			asked++
			// A flow is taken up again, and other nodes are listed, a moment after the start.
			for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
				if path := lacks(e.ask(question), want); path == "" {
					break
				} else if time.Since(start) > patience/3 {
					e.t.Fatalf("%s: the answer%s", question, path)
				}
			}
		}
	}
	if asked == 0 {
		e.t.Errorf("the fixture has no answers of %s", name)
	}
}

// postpone moves the reservations under a key by the fixture's age, since none may end more than a year ahead.
func (e *exhibit) postpone(name, key string) {
	db, list, age := must(store.Open(filepath.Join(e.dir, name, "store")))(e.t), new(wire.Reservations), int64(time.Since(e.Written))
	check(e.t, db.Load(key, list))
	for _, r := range list.List {
		r.FromUnixNano, r.UntilUnixNano = r.FromUnixNano+age, r.UntilUnixNano+age
	}
	check(e.t, errors.Join(db.Write(store.Op{Key: key, Value: wire.Marshal(list)}), db.Close()))
}

func (e *exhibit) hasFile(name, want string) {
	e.t.Helper()
	if got := must(os.ReadFile(filepath.Join(e.work, name)))(e.t); string(got) != want {
		e.t.Errorf("%s has %d bytes, %.40q", name, len(got), got)
	}
}

func TestEveryFormatOpens(t *testing.T) {
	t.Parallel()
	for format := 1; format <= store.Format; format++ {
		t.Run(fmt.Sprint("directories of ", format), func(t *testing.T) { openExhibit(t, format).examine() })
		t.Run(fmt.Sprint("backup of ", format), func(t *testing.T) {
			e := openExhibit(t, format)
			check(t, os.RemoveAll(e.user("founder").Dir))
			e.user("founder").run("restore", filepath.Join(e.dir, backupFile))
			e.examine()
		})
	}
}

func (e *exhibit) examine() {
	t, founder, member := e.t, e.user("founder"), e.user("member")
	e.postpone("founder", "reservations")
	e.postpone("member", "calendar")

	// The settings are the command line's to read. Alone in a directory, they give a new node that knows no address.
	fresh := e.prepare(nil, "settings")
	check(t, os.WriteFile(filepath.Join(fresh.Dir, node.ConfigFile), must(os.ReadFile(filepath.Join(founder.Dir, node.ConfigFile)))(t), 0o600))
	fresh.start("--listen", "127.0.0.1:0")
	if path := lacks(settingsOf(fresh), e.Answers["settings"]); path != "" {
		t.Error("the settings", path)
	}

	// While the founder is away, the member has only its disk to go by.
	first := must(e.start("member", ""))(t)
	e.compare("member")
	member.awaitGrids(1)
	await(t, "the member refuses the time that it has booked", func() bool {
		_, stderr, err := member.try("reserve", reserveFlags...)
		if err == nil {
			t.Fatal("the member has forgotten its booking")
		}
		return strings.Contains(stderr, "it is booked at that time")
	})
	must(e.start("founder", ""))(t)
	founder.awaitGrids(2)
	await(t, "the reservation stands", func() bool { return strings.Contains(founder.run("reserve", "list"), "booked") })
	e.compare("founder")
	if good := e.ask("founder trust member").(map[string]any)["good"].(float64); good <= 0 {
		t.Error("the evidence about the member is gone")
	}

	founder.run("get", "finished", "--out-dir", "finished")
	founder.run("get", "flow", "--out-dir", "flow")
	founder.run("data", "get", "table@2", "--out-dir", "published")
	for _, i := range []string{"1", "2"} {
		e.hasFile("finished/"+i+"/small", i+"\n")
		e.hasFile("finished/"+i+"/middling", largeInput[:20_000])
		e.hasFile("finished/"+i+"/large", largeInput+i+"\n")
	}
	e.hasFile("flow/count/bytes", fmt.Sprintln(2*len(largeInput)))
	e.hasFile("published/input", largeInput)

	// What waited runs, with its inputs, its secret and its checkpoint.
	check(t, first.Lend(t.Context(), lending(true)))
	for name, want := range map[string]string{"waiting": fmt.Sprint(len(largeInput)+64<<10+1, "\nhush"), "half-flow": "first\nsecond", "interrupted": "before\nafter"} {
		founder.run("wait", name)
		if got := founder.run("logs", name); got != want {
			t.Errorf("%s printed %q", name, got)
		}
	}
	founder.run("retry", "failed")
	if _, _, err := founder.try("wait", "failed"); err == nil || founder.tasks("failed")[0].GetExitCode() != 3 {
		t.Errorf("the failed job ran again as %v", founder.tasks("failed"))
	}

	if _, err := e.start("outcast", e.Revoked); err == nil || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("the revoked invite gave %v", err)
	}
	must(e.start("newcomer", e.Invite))(t)
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	e := openExhibit(t, store.Format)
	founder := e.user("founder")
	check(t, os.WriteFile(filepath.Join(founder.Dir, "store", "FORMAT"), fmt.Appendln(nil, store.Format+1), 0o600))
	check(t, os.WriteFile(filepath.Join(founder.Dir, node.ConfigFile), []byte("a-later-setting: 1\n"), 0o600))
	list := func() (files []string) {
		check(t, filepath.Walk(founder.Dir, func(name string, info fs.FileInfo, err error) error {
			if err == nil {
				files = append(files, fmt.Sprint(name, info.Mode(), info.Size(), info.ModTime()))
			}
			return err
		}))
		return files
	}
	before := list()
	for _, args := range [][]string{{"up", "--listen", "127.0.0.1:0"}, {"up", "-d", "--listen", "127.0.0.1:0"}, {"backup", "copy"}} {
		if _, stderr, err := founder.try(args[0], args[1:]...); err == nil || !strings.Contains(stderr, "written by a newer peergrid") {
			t.Errorf("%s: %v, %s", args, err, stderr)
		}
	}
	if after := list(); !slices.Equal(before, after) {
		t.Errorf("the directory was\n%s\nand is\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
}
