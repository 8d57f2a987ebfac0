package sim

import (
	"math"
	"slices"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// What libp2p and QUIC add to the product's own messages, in bytes of UDP payload both ways together.
// They are fitted to real hosts, and the calibration test compares the totals.
const (
	// packetBytes goes with a message on a link, and callBytes with a new stream.
	packetBytes, callBytes = 60, 400
	// handshakeBytes is a new connection, with identify and the exchange of certificates.
	handshakeBytes, failedDialBytes = 8_000, 5_000
	// beatBytes is a second of an idle link, and upkeepBytes a second of all else that an idle node does: keep-alives, relay slots, probes.
	beatBytes, upkeepBytes = 100, 12
	// A DHT walk ends with replicas peers, and takes parallel more for each hop on the way. Each answers with peerBytes for each of replicas others.
	replicas, parallel, peerBytes = 11, 3, 70
	// gossipBytes is pubsub's envelope with the author's signature and certificate, and evidenceBytes one subject in a report.
	gossipBytes, evidenceBytes = 850, 66
	// The mesh takes in the standby and whoever else is connected, so that for each member a report is
	// sent or received memberCopies times by members, and hubCopies times by the super-peer.
	memberCopies, hubCopies = 6.7, 1.45
)

// kind sorts traffic. Those from scheduling on are caused by jobs; the rest is background.
type kind int

const (
	heartbeats kind = iota
	upkeep
	membership
	seeking
	exchanges
	dht
	gossip
	scheduling
	offloads
	tasks
	kinds
)

var kindNames = [kinds]string{"heartbeat", "upkeep", "membership", "seek", "exchange", "dht", "gossip", "schedule", "offload", "task"}

// gauge sums a count over time.
type gauge struct {
	n       int
	since   time.Duration
	seconds float64
}

func (g *gauge) add(now time.Duration, n int) float64 {
	g.seconds += float64(g.n) * (now - g.since).Seconds()
	g.n, g.since = g.n+n, now
	return g.seconds
}

// meter counts traffic.
type meter struct {
	messages [kinds]scenario.Messages
	// memberBytes and superBytes are the background traffic that nodes sent and received in each role.
	memberBytes, superBytes             float64
	up, leading, memberLinks, taskLinks gauge
}

func (m *meter) reset(now time.Duration) {
	m.messages, m.memberBytes, m.superBytes = [kinds]scenario.Messages{}, 0, 0
	for _, g := range []*gauge{&m.up, &m.leading, &m.memberLinks, &m.taskLinks} {
		*g = gauge{n: g.n, since: now}
	}
}

// count notes messages between two nodes. The second is nil if it is not there.
func (m *meter) count(k kind, a, b *life, messages, bytes int) {
	if a == b {
		return
	}
	m.messages[k].Count += int64(messages)
	m.messages[k].Bytes += int64(bytes)
	for _, l := range [...]*life{a, b} {
		switch {
		case l == nil || k >= scheduling:
		case l.term != nil:
			m.superBytes += float64(bytes)
		default:
			m.memberBytes += float64(bytes)
		}
	}
}

// countSpread notes messages between a node and many members.
func (m *meter) countSpread(k kind, hub *life, messages, bytes int) {
	m.count(k, hub, nil, messages, bytes)
	m.memberBytes += float64(bytes)
}

// countGossip notes a report that is spread through a grid.
func (m *meter) countGossip(members, subjects int) {
	bytes := float64(members * (packetBytes + gossipBytes + evidenceBytes*subjects))
	m.memberBytes, m.superBytes = m.memberBytes+memberCopies*bytes, m.superBytes+hubCopies*bytes
	m.messages[gossip].Count += int64(float64(members) * (memberCopies + hubCopies) / 2)
	m.messages[gossip].Bytes += int64(bytes * (memberCopies + hubCopies) / 2)
}

// report adds what is steady, and so has no events.
func (m *meter) report(now time.Duration) ([]scenario.Messages, *scenario.Traffic) {
	up, leading, links, taskLinks := m.up.add(now, 0), m.leading.add(now, 0), m.memberLinks.add(now, 0), m.taskLinks.add(now, 0)
	list := m.messages
	list[heartbeats] = scenario.Messages{Count: int64(2 * links), Bytes: int64(links * beatBytes)}
	list[upkeep].Bytes = int64(up * upkeepBytes / 2)
	list[tasks].Count += int64(2 * taskLinks)
	list[tasks].Bytes += int64(taskLinks * beatBytes)
	for k := range list {
		list[k].Kind = kindNames[k]
	}
	rate := func(bytes, seconds float64) float64 {
		if seconds < 1e-3 {
			return 0
		}
		return (bytes+links*beatBytes)/seconds + upkeepBytes
	}
	return list[:], &scenario.Traffic{Member: rate(m.memberBytes, up-leading), Super: rate(m.superBytes, leading)}
}

func signedSize(s *wire.Signed) int {
	return len(s.GetPayload()) + len(s.GetSigner()) + len(s.GetSignature()) + 10
}

func directionsSize(super *wire.Signed, grids []*discovery.Summary) int {
	size := signedSize(super)
	for _, g := range grids {
		size += signedSize(g.Signed)
	}
	return size
}

// The DHT is a model: one list of records, and what Kademlia would spend to reach them.

type record struct {
	summary *discovery.Summary
	keys    []string
	expires time.Duration
}

// walk counts walks to as many keys, which leave or fetch bytes at each replica, and returns how long one takes.
func (l *life) walk(keys, bytes int) time.Duration {
	others := float64(l.up.n - 1)
	if others < 1 || keys == 0 {
		return 0
	}
	hops := max(0, math.Log2(others/replicas)/math.Log2(replicas))
	near := min(others, replicas)
	calls := float64(keys) * min(others, near+parallel*hops)
	// Peers drawn at random, less those that the node has a connection to anyway.
	dials := max(0, others-float64(max(crowd, len(l.ends)))) * -math.Expm1(-calls/others)
	l.countSpread(dht, l, int(2*calls), int(calls*(callBytes+near*peerBytes)+near*float64(bytes)+dials*handshakeBytes))
	far := max(l.plan.Scenario.Latency.WithinSite, l.plan.Scenario.Latency.BetweenSites)
	return time.Duration((hops + 1) * 2 * (dialTrips + 1) * float64(hop+time.Duration(far)))
}

func (l *life) publish(own *discovery.Summary) {
	keys := own.Keys()
	l.walk(1+len(keys), signedSize(own.Signed)+len(keys)*(peerBytes+callBytes))
	if l.record.summary == nil {
		l.directory = append(l.directory, l.machine)
	}
	l.record = record{own, keys, l.now + discovery.RecordLife}
}

func (t *term) lookUp(bucket string) {
	var done []string
	var next func()
	next = func() {
		shards := t.Shards(bucket)
		if at := slices.IndexFunc(shards, func(shard string) bool { return !slices.Contains(done, shard) }); at >= 0 {
			done = append(done, shards[at])
			t.lookUpShard(shards[at], next)
		}
	}
	next()
}

// lookUpShard finds the grids under a key that the term does not account for, on the node's own side of any partition.
func (t *term) lookUpShard(shard string, done func()) {
	var found []*discovery.Summary
	listed, bytes := 0, 0
	for _, m := range t.life.directory {
		s := m.record.summary
		if m.record.expires < t.life.now || m.side != t.life.side || !slices.Contains(m.record.keys, shard) {
			continue
		}
		if listed++; !t.accounts(m.id) {
			found, bytes = append(found, s), bytes+signedSize(s.Signed)
		}
	}
	t.after(t.life.walk(1+len(found), listed*peerBytes+bytes), func() {
		for _, s := range found {
			t.HearOf(t.life.now, s)
		}
		done()
	})
}
