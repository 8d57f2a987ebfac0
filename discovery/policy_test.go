package discovery

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
)

func TestBothSidesMustHold(t *testing.T) {
	monday := time.Date(2030, 1, 7, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		accept string
		at     time.Duration
		want   string
	}{
		{"job.tasks <= 500 && job.cpus == 2", 0, ""},
		{`job.cpus <= 4 && job.qos.isA("assured")`, 0, `it accepts only job.qos.isA("assured")`},
		{fmt.Sprintf("job.owner != %q", peer.ID("owner")), 0, fmt.Sprintf("it accepts only job.owner != %q", peer.ID("owner"))},
		{`suits("small-jobs") || hour >= 18.5`, 18*time.Hour + 29*time.Minute, "it accepts only job.tasks <= 100 && job.cpus <= 2 || hour >= 18.5"},
		{`suits("small-jobs") || hour >= 18.5`, 18*time.Hour + 30*time.Minute, ""},
		{`suits("off-hours")`, (5*24 + 12) * time.Hour, ""},
	} {
		policy, err := NewPolicy(c.accept, "-job.tasks", ontology.Shipped())
		if err != nil {
			t.Fatal(err)
		}
		SetClock(policy, monday.Add(c.at))
		var index Index
		index.Put("worker", &wire.Ad{Lends: &wire.Resources{Cpus: 2}, Policy: policy})
		q := compiled(t, &wire.Needs{Resources: &wire.Resources{Cpus: 2}, Tasks: 500})
		got, matches := q.Refusal("worker", "owner", index.Ad("worker")), index.Matches(q, Asker{Owner: "owner"})
		if got != c.want || (got == "") != (len(matches) == 1) || got == "" && matches[0].Liking != -500 {
			t.Errorf("%s at %v: got %q and %v, want %q", c.accept, c.at, got, matches, c.want)
		}
		if own := q.Refusal("worker", "worker", index.Ad("worker")); own != "" {
			t.Errorf("it refuses its own job: %s", own)
		}
	}
	for accept, want := range map[string]string{"cpus < 4": "did you mean job.cpus?", "job.taks < 4": "did you mean job.tasks?", "hour > 18 && hour < 8": "contradicts"} {
		if _, err := NewPolicy(accept, "", ontology.Shipped()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", accept, err, want)
		}
	}
	if err := CheckRules(ontology.Shipped()); err != nil {
		t.Error(err)
	}
}

func TestAnalysis(t *testing.T) {
	var here, there Index
	put := func(x *Index, name, distro string, cpus int32, memory int64, guest bool) {
		x.Put(peer.ID(name), &wire.Ad{Name: name, Os: "linux", Distro: distro, Guest: guest, Labels: map[string]string{"room": "b12"}, Lends: &wire.Resources{Cpus: cpus, Memory: memory << 30}})
	}
	put(&here, "a", "ubuntu", 4, 8, false)
	put(&here, "b", "", 8, 64, false)
	put(&there, "c", "ubuntu", 12, 60, false)
	put(&there, "d", "ubuntu", 32, 64, true)
	for require, want := range map[string]string{
		"cpus >= 10 && memory >= 64*GiB":      "[2 2] [d] [] c[change memory >= 64 * GiB to memory >= 60*GiB]",
		`os.isA("ubuntu") && memory > 63*GiB`: "[3 2] [d] [b] c[change memory > 63 * GiB to memory >= 60*GiB]",
		"64 < cpus":                           `[0 the most on offer is 32] [] [] c[change 64 < cpus to cpus >= 12]`,
		`labels.rom == "b12"`:                 `[0 on offer: ["room=b12"]] [] [] a[drop labels.rom == "b12"]`,
		`os == "ubuntu"`:                      `[0 on offer: ["linux"]] [] [] a[change os == "ubuntu" to os.isA("ubuntu")]`,
	} {
		q, asker := compiled(t, &wire.Needs{Require: require}), Asker{Owner: "owner"}
		total := here.Analyse(q, asker)
		AddAnalysis(total, there.Analyse(q, asker))
		var counts, refusers, near []string
		for _, count := range total.Clauses {
			if counts = append(counts, fmt.Sprint(count.Passed)); count.Passed == 0 {
				counts = append(counts, Nearest(count))
			}
		}
		for _, r := range total.Refusals {
			refusers = append(refusers, r.Nodes...)
		}
		for _, miss := range total.NearMisses {
			near = append(near, miss.Node)
		}
		if got := fmt.Sprintf("%v %v %v %s%v", counts, refusers, near, total.Change.Node, total.Change.Edits); got != want || total.Willing != 3 {
			t.Errorf("%s:\n got %s\nwant %s", require, got, want)
		}
	}
}

func TestASuperPeerCannotForgeAnAd(t *testing.T) {
	member, super := wire.GenerateKey(), wire.GenerateKey()
	card, small, big := member.Sign(&wire.Card{Contact: &wire.Contact{Id: []byte(member.ID)}}), sampleAd(), sampleAd()
	small.Lends.Cpus = 1
	altered := member.Sign(small)
	altered.Payload = wire.Marshal(big)
	answer := &wire.Searched{Matches: 4, Entries: []*wire.Entry{
		{Card: card, Ad: altered}, {Card: card, Ad: super.Sign(big)}, {Card: card, Ad: member.Sign(small)}, {Card: card, Ad: member.Sign(big), Rank: 99},
	}}
	listings := compiled(t, &wire.Needs{Require: "cpus >= 8", Rank: "cpus"}).Open(answer, func(peer.ID, bool) float64 { return 0.5 })
	if len(listings) != 1 || listings[0].Rank != 8 || answer.Matches != 1 {
		t.Errorf("got %d matches: %v", answer.Matches, listings)
	}
}

func TestPlainWords(t *testing.T) {
	for words, want := range map[string]string{
		"8 cores, 16 GB, linux, nvidia":                     `cpus >= 8 && memory >= 16*GiB && os.isA("linux") && gpu.isA("cuda")`,
		"8-core Ubuntu machine with at least 1.5TB of disk": `cpus >= 8 && os.isA("ubuntu") && disk >= 1.5*TiB`,
		"2 A100 with 40 GB; RAM over 64G":                   `gpus >= 2 && gpu.isA("a100") && gpu_memory >= 40*GiB && memory > 64*GiB`,
		"gpu 16 GB ram, 4 cpus or fewer":                    `gpus >= 1 && memory >= 16*GiB && cpus <= 4`,
		"linux or macOS, no gpu, x86_64":                    `(os.isA("linux") || os.isA("darwin")) && !(gpus >= 1) && arch.isA("amd64")`,
		"not windows or mac":                                `!(os.isA("windows")) && !(os.isA("darwin"))`,
		"deep learning, python, ffmpeg, room=b12, idle":     `suits("deep-learning") && software.exists(s, s.isA("python")) && "ffmpeg" in software && labels["room"] == "b12" && state == "available"`,
		"64-bit,16+ threads, 10 MB/s, speed > 2":            `arch.isA("64-bit") && cpus >= 16 && bandwidth >= 10*MiB && speed > 2`,
		"purple, 1,024 GB, 8 cores and 3 unicorns":          `cpus >= 8; purple 1,024 GB 3 unicorns`,
	} {
		got, unknown := Understand(words, ontology.Shipped())
		compiled(t, &wire.Needs{Require: got})
		if got = strings.Join(slices.DeleteFunc([]string{got, strings.Join(unknown, " ")}, func(s string) bool { return s == "" }), "; "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", words, got, want)
		}
	}
}
