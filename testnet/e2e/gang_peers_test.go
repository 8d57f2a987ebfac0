//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"testing"
)

func TestAGangsTasksReachEachOther(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	if _, err := exec.LookPath("/usr/bin/python3"); err != nil {
		t.Skip("needs /usr/bin/python3")
	}
	owner, home := n.upIn(i.public().enter(), "owner", "--cpus", "0", "--listen", ":4700"), i.home(friendly)
	head, tail := home.host(), home.host()
	for name, host := range map[string]*space{"head": head, "tail": tail} {
		n.upIn(host.enter(), name, "--cpus", "1", "--listen", ":4700", "--allow-network", "lan")
	}
	n.write("greet.py", `
import os, socket, time
peers = os.environ["PEERGRID_PEERS"].split(",")
if os.environ["PEERGRID_RANK"] == "0":
    print(*peers, socket.create_server(("", 5000)).accept()[1][0])
else:
    while socket.socket().connect_ex((peers[0], 5000)):
        time.sleep(0.05)
`)
	got := owner.run("run", "--network", "--timeout", "30s", "--part", `head:1:name == "head"`, "--part", `tail:1:name == "tail"`, "--", "/usr/bin/python3", "greet.py")
	if want := fmt.Sprintf("%s %s %[2]s", head.IP, tail.IP); got != want {
		t.Errorf("the head printed %q, want %q", got, want)
	}
}
