//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
)

// path is the node's best connection to another, or nil.
func (p *peer) path(to *peer) *apiv1.Connection {
	for _, c := range p.status().Connections {
		if c.Id == to.id {
			return c
		}
	}
	return nil
}

func (p *peer) awaitReach(reach string) {
	p.net.t.Helper()
	await(p.net.t, p.name+" finds itself "+reach, func() bool { return p.status().Reach == reach })
}

func TestABigFileCrossesASymmetricNAT(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	n.upIn(i.public().enter(), "hub", "--cpus", "0")
	owner := n.upIn(i.home(friendly).host().enter(), "owner", "--cpus", "0")
	worker := n.upIn(i.home(symmetric).host().enter(), "worker", "--cpus", "1")
	file, hash := must(os.Create(filepath.Join(n.work, "big")))(t), sha256.New()
	must(io.CopyN(io.MultiWriter(file, hash), rand.NewChaCha8([32]byte{}), 200e6))(t)
	check(t, file.Close())

	start := time.Now()
	sum := owner.run("run", "--input", "big", "--shell", "sha256sum < big; tail -c 1000000 big > end")
	t.Logf("200 MB there and 1 MB back in %s", time.Since(start))
	if !strings.HasPrefix(sum, fmt.Sprintf("%x", hash.Sum(nil))) || must(os.Stat(filepath.Join(n.work, "results/1/end")))(t).Size() != 1000000 {
		t.Errorf("the worker saw %s", sum)
	}
	if path := owner.path(worker); !path.GetRelayed() {
		t.Errorf("the path is %v, so the relay was not tested", path)
	}
	if elapsed := time.Since(start); elapsed < 11*time.Second {
		t.Errorf("200 MB in %s is over the relay's cap of 16 MiB a second", elapsed)
	}
	for _, p := range []*peer{owner, worker} {
		if log := must(os.ReadFile(p.Log()))(t); strings.Contains(string(log), "lost the super-peer") {
			t.Errorf("the transfer delayed the heartbeats of %s", p.name)
		}
	}
	// Opinions also reach a node that is behind a NAT.
	other := n.upIn(i.home(symmetric).host().enter(), "other", "--cpus", "0")
	await(t, "gossip arrives", func() bool { return strings.Contains(other.run("trust"), "worker") })
}

func TestFriendlyNATsEndUpDirect(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	n.upIn(i.public().enter(), "hub", "--cpus", "0")
	owner := n.upIn(i.home(friendly).host().enter(), "owner", "--cpus", "0")
	worker := n.upIn(i.home(friendly).host().enter(), "worker", "--cpus", "1")
	id := owner.run("submit", "--", "sleep", "6")
	start := time.Now()
	await(t, "the path is direct", func() bool { return owner.path(worker) != nil && !owner.path(worker).Relayed })
	t.Logf("direct after %s: %s", time.Since(start), owner.path(worker).Address)
	owner.run("wait", id)
	if task := owner.tasks(id)[0]; task.Attempts != 1 {
		t.Errorf("changing paths disturbed the task: %v", task)
	}
	worker.awaitReach("closed")
	if report := worker.run("doctor"); !strings.Contains(report, "peers cannot dial this node") || !strings.Contains(report, "--announce") {
		t.Errorf("doctor says:\n%s", report)
	}
}

func TestThirtyNodesJoinFromBehindOneAddress(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	hub, lab := n.upIn(i.public().enter(), "hub", "--cpus", "0"), i.home(friendly)
	start := time.Now()
	for k := range 30 {
		n.upIn(lab.host().enter(), fmt.Sprint("lab", k), "--cpus", "1")
	}
	hub.awaitGrids(31)
	t.Logf("all had joined after %s", time.Since(start))
	hub.run("run", "--array", "1-60", "--", "sleep", "1")
	if by := hub.tasksByNode("last"); len(by) < 20 {
		t.Errorf("only %d of them got work", len(by))
	}
	// Neighbours use their own LAN.
	a, b := n.nodes[1], n.nodes[2]
	a.run("run", on(b.name, "--", "true")...)
	await(t, "neighbours are direct", func() bool { return strings.Contains(a.path(b).GetAddress(), "/192.168.1.") })
}

func TestLosingTheSuperPeerThatRelays(t *testing.T) {
	for _, fault := range superFaults[:2] {
		t.Run(fault.name, func(t *testing.T) {
			n, i := newNetwork(t), newInternet(t)
			super := n.upIn(i.public().enter(), "super", "--cpus", "0")
			owner := n.upIn(i.home(symmetric).host().enter(), "owner", "--cpus", "0")
			worker := n.upIn(i.home(symmetric).host().enter(), "worker", "--cpus", "2")
			// With no other relay yet, the link between the two has to go through the super-peer.
			owner.run("run", "--", "true")
			standby := n.upIn(i.public().enter(), "standby", "--cpus", "0")
			await(t, "both have a spare relay", func() bool {
				return strings.Contains(owner.run("doctor"), "2 nodes relay") && strings.Contains(worker.run("doctor"), "2 nodes relay") &&
					owner.status().Standby == standby.id
			})
			if path := owner.path(worker); !strings.Contains(path.GetAddress(), super.id) {
				t.Fatalf("the path is %v", path)
			}
			loseSuper(t, super, owner, worker, fault.strike, fault.target)
		})
	}
}

func TestASiteBehindANATHasAGridOfItsOwn(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	n.upIn(i.public().enter(), "hub", "--cpus", "0")
	lab := i.home(symmetric)
	n.upIn(lab.host().enter(), "lab1", "--cpus", "0", "--site", "lab")
	n.upIn(lab.host().enter(), "lab2", "--cpus", "1", "--site", "lab")
	owner := n.upIn(i.home(symmetric).host().enter(), "owner", "--cpus", "0", "--site", "home")
	owner.awaitGrids(1, 2, 1)
	owner.run("run", "--", "true")
}

func TestAForwardedPortAndADNSName(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	router := i.home(symmetric)
	inside := router.host()
	router.forward(4799, inside, 4700)
	founder := n.upIn(inside.enter(), "founder", "--cpus", "1", "--listen", ":4700", "--announce", "grid.test:4799")
	if _, stderr, _ := founder.try("invite"); !strings.Contains(stderr, "Anyone on the internet") {
		t.Errorf("invite says %q", stderr)
	}
	n.write("hosts", router.IP+" grid.test\n")
	withHosts := append(i.public().enter(), "unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, filepath.Join(n.work, "hosts"))
	joiner := n.upIn(withHosts, "joiner", "--cpus", "0")
	joiner.run("run", "--", "true")
	founder.awaitReach("open")
}

func TestIPv6Alone(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	var nodes []*peer
	for k, cpus := range []string{"1", "0"} {
		host := i.public()
		host.sh("ip -4 addr flush dev eth0; ip addr add 2001:db8::%d/64 dev eth0 nodad", k+1)
		nodes = append(nodes, n.upIn(host.enter(), fmt.Sprint("n", k), "--cpus", cpus))
	}
	nodes[1].run("run", "--", "true")
	if path := nodes[1].path(nodes[0]); !strings.HasPrefix(path.GetAddress(), "/ip6/2001:db8::1/") {
		t.Errorf("the path is %v", path)
	}
}

func TestAChangeOfAddressWhileATaskRuns(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	n.upIn(i.public().enter(), "hub", "--cpus", "0")
	owner, laptop := n.upIn(i.public().enter(), "owner", "--cpus", "0"), i.public()
	worker := n.upIn(laptop.enter(), "worker", "--cpus", "1")
	id := owner.run("submit", "--", "sleep", "14")
	owner.awaitRunning(id)
	laptop.sh("ip -4 addr flush dev eth0; ip addr add 198.51.100.200/24 dev eth0")
	owner.run("wait", id)
	if task, addresses := owner.tasks(id)[0], worker.status().Addresses; task.Attempts != 1 || !strings.HasPrefix(addresses[0], "198.51.100.200:") {
		t.Errorf("the task is %v, and the worker says that it is at %v", task, addresses)
	}
}

func TestAPartitionHeals(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	var hosts []*space
	for k := range 4 {
		hosts = append(hosts, i.public())
		n.upIn(hosts[k].enter(), fmt.Sprint("n", k), "--cpus", fmt.Sprint(k%2))
	}
	left, right := n.nodes[0], n.nodes[2]
	right.awaitGrids(4)
	for _, h := range hosts[:2] {
		h.sh(`echo 'table ip cut { chain in { type filter hook input priority filter; ip saddr { %s, %s } drop; }; }' | nft -f -`, hosts[2].IP, hosts[3].IP)
	}
	for _, owner := range []*peer{left, right} {
		owner.awaitGrids(2)
		owner.run("run", "--", "true")
	}
	stranded := right.run("submit", on("n1", "--", "true")...)
	start := time.Now()
	for _, h := range hosts[:2] {
		h.sh("nft delete table ip cut")
	}
	right.awaitGrids(4)
	t.Logf("one grid again after %s", time.Since(start))
	right.run("wait", stranded)
}

func TestMDNSFindsMembersWhoseAddressesHaveAllChanged(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	lan := i.home(friendly)
	hosts := []*space{lan.host(), lan.host()}
	for k, h := range hosts {
		n.upIn(h.enter(), fmt.Sprint("n", k), "--cpus", "0", "--mdns")
	}
	n.nodes[0].awaitGrids(2)
	for k, h := range hosts {
		n.nodes[k].down()
		h.sh("ip -4 addr flush dev eth0; ip addr add 192.168.1.%d/24 dev eth0; ip route add default via 192.168.1.1", 100+k)
	}
	for _, p := range n.nodes {
		p.start()
	}
	n.nodes[0].awaitGrids(2)
}
