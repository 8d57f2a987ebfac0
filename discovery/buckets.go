package discovery

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/internal/wire"
)

// A bucket is a coarse fact about a worker, such as "os=linux" or "cpus>=8". A grid is listed in the DHT under its workers'
// buckets. Its summary has them too, and a digest of finer facts. It is asked only about requests that these allow.

// EveryGrid is the bucket that every grid is in.
const EveryGrid = "grid"

// atLeast lists the buckets of those that have so much, the narrowest last.
func atLeast(attribute string, n float64) (buckets []string) {
	suffix := ""
	switch attribute {
	case "memory":
		n, suffix = n/(1<<30), "G"
	case "cpus", "gpus":
	default:
		return nil
	}
	if n >= 1 {
		for power := range bits.Len64(uint64(min(n, 1<<40))) {
			buckets = append(buckets, fmt.Sprintf("%s>=%d%s", attribute, 1<<power, suffix))
		}
	}
	return buckets
}

// Buckets lists the buckets that an ad is in.
func Buckets(ad *wire.Ad) []string {
	lends := ad.GetLends()
	return slices.Concat([]string{"os=" + ad.Os, "arch=" + ad.Arch, "site=" + ad.Site},
		atLeast("cpus", float64(lends.GetCpus())), atLeast("memory", float64(lends.GetMemory())), atLeast("gpus", float64(lends.GetGpus())))
}

// bucket is one that every ad that passes the test is in, or "".
func bucket(a *expr.Atom) string {
	if a == nil || a.Not {
		return ""
	}
	least := a.Bound
	if a.Op == expr.OneOf && len(a.Values) == 1 {
		if a.Column == "os" || a.Column == "arch" || a.Column == "site" {
			return fmt.Sprint(a.Column, "=", a.Values[0])
		}
		least, _ = a.Values[0].(float64)
	} else if a.Op != expr.AtLeast && a.Op != expr.Greater {
		return ""
	}
	if buckets := atLeast(a.Column, least); buckets != nil {
		return buckets[len(buckets)-1]
	}
	return ""
}

// Buckets lists buckets that every match is in.
func (q *Query) Buckets() []string { return q.buckets }

// mayMatch reports whether a grid with the given buckets can hold a match.
func (q *Query) mayMatch(buckets []string) bool {
	return !q.needs.OnOwner && !slices.ContainsFunc(q.buckets, func(bucket string) bool { return !slices.Contains(buckets, bucket) })
}

// MayHold reports whether another grid can hold a match, by all that its summary tells.
func (q *Query) MayHold(s *wire.Summary) bool {
	possible := func(a *expr.Atom) bool {
		if b := bucket(a); b != "" && !slices.Contains(s.Buckets, b) {
			return false
		}
		return digestAllows(s.Digest, a)
	}
	return q.mayMatch(s.Buckets) && !slices.ContainsFunc(q.clauses, func(cl *clause) bool { return !cl.possible(possible) })
}

// A digest lists up to maxFacts values for a column, and takes up to about maxDigest bytes for labels.
const maxFacts, maxDigest, labels = 40, 2 << 10, "labels"

var digested = []string{expr.Subject("os"), expr.Subject("arch"), expr.Subject("gpu"), expr.Subject("machine"), "software", "shares"}

// Digest sums up the values that the ads have for the columns that requests most often pick by.
func (x *Index) Digest() []*wire.Facts {
	if x.digest != nil {
		return x.digest
	}
	found := map[string][]string{}
	note := func(column string, values ...string) {
		for _, value := range values {
			if known := found[column]; len(known) <= maxFacts && !slices.Contains(known, value) {
				found[column] = append(known, value)
			}
		}
	}
	for i := range x.rows {
		c := &x.rows[i]
		for _, column := range digested {
			switch value := c.Value(column).(type) {
			case string:
				if value != "" {
					note(column, value)
				}
			case []string:
				note(column, value...)
			}
		}
		for key, value := range c.Ad.Labels {
			note(labels+"."+key, value)
		}
	}
	room := maxDigest
	for _, column := range slices.Sorted(maps.Keys(found)) {
		facts := &wire.Facts{Column: column, Values: slices.Sorted(slices.Values(found[column]))}
		if size := len(strings.Join(facts.Values, "  ")); len(facts.Values) > maxFacts || size > maxDigest/2 {
			facts.Values = nil
		}
		if strings.HasPrefix(column, labels) {
			if room < 0 {
				continue
			}
			if room -= len(column) + len(strings.Join(facts.Values, "  ")) + 6; room < 0 {
				facts = &wire.Facts{Column: labels}
			}
		}
		x.digest = append(x.digest, facts)
	}
	return x.digest
}

func digestAllows(digest []*wire.Facts, a *expr.Atom) bool {
	column := a.Reads()
	isLabel := strings.HasPrefix(column, labels+".")
	// An ad with an empty list or subject passes a negation, and leaves no trace in the digest.
	if !isLabel && (a.Not || !slices.Contains(digested, column)) {
		return true
	}
	at := slices.IndexFunc(digest, func(f *wire.Facts) bool { return f.Column == column || isLabel && f.Column == labels })
	return at >= 0 && (len(digest[at].Values) == 0 || slices.ContainsFunc(digest[at].Values, func(value string) bool { return a.Accepts(value) }))
}

// Shard is a part of the grids, by the first Bits of the hash of their super-peers' ids. Each has its own key in the DHT
// for each bucket, so that no key has more than a few dozen providers, however many grids there are.
type Shard struct{ Bits, Prefix uint32 }

const gridsPerShard, maxShardBits = 32, 8

// ShardBits is what a grid that knows of so many others lists itself with.
func ShardBits(grids int) uint32 {
	return uint32(min(bits.Len(uint(grids/gridsPerShard)), maxShardBits))
}

// Keys lists where the grid is listed: in its shard of EveryGrid and of each of its buckets. The grids of one shard are
// also under EveryGrid itself, from where a super-peer that knows no other learns how many shards there are.
func (s *Summary) Keys() (keys []string) {
	hash := sha256.Sum256(s.Signed.Signer)
	shard := Shard{s.ShardBits, binary.BigEndian.Uint32(hash[:]) >> (32 - s.ShardBits)}
	if shard.Bits > 0 && shard.Prefix == 0 {
		keys = []string{EveryGrid}
	}
	for _, bucket := range append([]string{EveryGrid}, s.Buckets...) {
		keys = append(keys, shard.Of(bucket))
	}
	return keys
}

// Of is the shard's key for a bucket.
func (s Shard) Of(bucket string) string {
	if s.Bits == 0 {
		return bucket
	}
	return fmt.Sprintf("%0*b/%s", int(s.Bits), s.Prefix, bucket)
}
