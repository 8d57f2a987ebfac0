package discovery

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
)

// agree checks that the index, its summary and its analysis say what evaluating each ad does.
func agree(t *testing.T, index *Index, q *Query) {
	count, matches := index.Search(q, Asker{}, index.Len())
	summary, want := &wire.Summary{Digest: index.Digest()}, 0
	for _, c := range index.rows {
		if summary.Buckets = append(summary.Buckets, Buckets(c.Ad)...); q.Match(c) {
			want++
		}
	}
	if count != want || want > 0 && !q.MayHold(summary) {
		t.Fatalf("%d match %v, and the index finds %d; the summary allows it: %v", want, q.needs, count, q.MayHold(summary))
	}
	for _, m := range matches {
		if m.Rank != q.Rank(m.Candidate) || math.IsInf(m.Rank, 0) {
			t.Fatalf("%v ranks %v as %v, and not %v", q.needs, m.Ad, m.Rank, q.Rank(m.Candidate))
		}
	}
	analysis := index.Analyse(q, Asker{Owner: "owner"})
	for _, clause := range analysis.Clauses {
		if Nearest(clause); int(clause.Passed) < want {
			t.Fatalf("%d match, and only %d pass %s", want, clause.Passed, clause.Text)
		}
	}
	wire.Marshal(analysis)
}

func FuzzExpression(f *testing.F) {
	r, index := rand.New(rand.NewPCG(1, 1)), new(Index)
	for i := range 20 {
		index.Put(peer.ID(fmt.Sprint(i)), randomAd(r, i))
		f.Add(write(r, oneOf[byte](r, 'B', 'N'), i%3))
	}
	for _, text := range []string{`suits("mpi") && !suits("mpi")`, `{"a": cpus}["a"] > 1`, `dyn(name).isA("unix")`, `software.map(s, s + s)[0] == b"\xff"`, `job.cpus > 2 || hour < 8`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return // No message can carry it.
		}
		for _, needs := range []*wire.Needs{{Require: text}, {Rank: text}} {
			if q, err := Compile(needs); err == nil {
				agree(t, index, q)
			}
		}
		if p, err := NewPolicy(text, "", ontology.Shipped()); err == nil {
			wire.Marshal(&wire.Refusal{Reason: compiled(t, nil).Refusal("worker", "owner", &wire.Ad{Policy: p})})
		}
	})
}

// Words become an expression that is refused only for what it says, never for how it is written.
func FuzzWords(f *testing.F) {
	for _, words := range []string{"8 cores, 16 GB, linux", "no less than 2 A100 or a mac", "gpu 16gb ram, not windows; room=b12", "speed over 2 or more, 100 MB/s"} {
		f.Add(words)
	}
	f.Fuzz(func(t *testing.T, words string) {
		expression, _ := Understand(words, ontology.Shipped())
		if _, err := Compile(&wire.Needs{Require: expression}); err != nil && !strings.Contains(err.Error(), "contradicts") && !strings.Contains(err.Error(), "over the limit") {
			t.Fatalf("%q: %v", expression, err)
		}
	})
}

func FuzzAd(f *testing.F) {
	var queries []*Query
	for _, needs := range []*wire.Needs{
		{Resources: &wire.Resources{Cpus: 2, Memory: 1, Disk: 1}, Program: "go", Shares: []string{"j"}, Rank: "speed * success / price"},
		{Require: `os.isA("bsd") && gpu_compute == 8`}, {Require: `labels.room != "j" && (site == "k" || memory > 1)`, Rank: "gpu_compute + disk"},
	} {
		queries = append(queries, compiled(f, needs))
	}
	fuzzed.Fuzz(f, 60, func(t *testing.T, s *fuzzed.Script) {
		index := new(Index)
		for _, key := range fuzzed.Keys[:3] {
			sample := sampleAd()
			sample.Gpu, sample.Record, sample.Tariff, sample.Policy = &wire.GPU{Name: "A100"}, &wire.Record{Success: 1}, &wire.Tariff{Floor: 1}, &wire.Policy{Accept: "hour < 9"}
			ad, author, err := OpenAd(fuzzed.Spoil(s, key.Sign(fuzzed.Spoil(s, sample))))
			if err != nil {
				continue
			}
			for _, name := range attributeNames {
				if n, ok := (&Candidate{Ad: ad}).Value(name).(float64); author != key.ID || ok && !(n >= 0 && n < math.Inf(1)) {
					t.Fatalf("an ad by %s is taken with a %s of %v", author, name, n)
				}
			}
			index.Put(author, ad)
		}
		for _, q := range queries {
			agree(t, index, q)
		}
	})
}

// The DHT takes a summary only under its author's key, and the later of two.
func FuzzRecord(f *testing.F) {
	record := func(s *fuzzed.Script, seq uint64) []byte {
		key := fuzzed.Keys[0]
		card := fuzzed.Pick(s, key, key, fuzzed.Keys[1]).Sign(fuzzed.Spoil(s, &wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}}))
		summary := &wire.Summary{Version: &wire.Version{Seq: seq}, Card: card, ShardBits: 3, Buckets: []string{"os=linux"}, Digest: []*wire.Facts{{Column: "_os"}}}
		return wire.Marshal(fuzzed.Spoil(s, key.Sign(fuzzed.Spoil(s, summary))))
	}
	q := compiled(f, &wire.Needs{Require: `os.isA("unix") && labels.a == "b"`})
	fuzzed.Fuzz(f, 60, func(t *testing.T, s *fuzzed.Script) {
		key, values := summaryKey(fuzzed.Keys[0].ID), [][]byte{record(s, 1), record(s, 2)}
		values = slices.DeleteFunc(values, func(value []byte) bool { return summaries{}.Validate(key, value) != nil })
		best, _ := summaries{}.Select(key, values)
		for _, value := range values {
			got, _ := decodeSummary(value)
			chosen, _ := decodeSummary(values[best])
			if got.Super.Contact.Peer() != fuzzed.Keys[0].ID || got.Version.After(chosen.Version) || len(got.Keys()) > len(got.Buckets)+2 ||
				(summaries{}).Validate(summaryKey(fuzzed.Keys[1].ID), value) == nil {
				t.Fatalf("%.300s is taken", got.String())
			}
			q.MayHold(got.Summary)
		}
	})
}

// Fields that a node does not know are kept and passed on, and the signature does not cover those beside it.
func TestPaddingBesideASignatureIsRefused(t *testing.T) {
	signed := fuzzed.Keys[0].Sign(sampleAd())
	if err := proto.Unmarshal(protowire.AppendBytes(append(wire.Marshal(signed), 0x7a), make([]byte, maxAd)), signed); err != nil {
		t.Fatal(err)
	}
	if _, _, err := OpenAd(signed); err == nil {
		t.Error("it is taken")
	}
}

func TestATableForgetsColumnsThatPileUp(t *testing.T) {
	reads := 0
	table := expr.NewTable(1, func(int, string) any { reads++; return map[string]string{} })
	ask := func(label int) {
		e, err := Language.Compile(fmt.Sprintf(`labels.x%d == "a"`, label), expr.Flag, ontology.Shipped())
		if err != nil {
			t.Fatal(err)
		}
		e.Filter(table, expr.All(1))
	}
	for label := range 300 {
		ask(label)
	}
	before := reads
	if ask(0); reads == before {
		t.Error("the first of 300 columns is still held")
	}
}
