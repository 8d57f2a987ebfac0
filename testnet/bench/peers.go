package main

import (
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed peers.py
var peersScript string

// peer is TaskVine or Dask, with a server and two workers of one core.
type peer struct {
	name    string
	cmd     *exec.Cmd
	orders  io.WriteCloser
	answers io.Reader
}

// withPeers starts them, if a Python was named, for the length of a call.
func (g *grid) withPeers(use func([]*peer) error) error {
	var peers []*peer
	for _, name := range []string{"TaskVine", "Dask"} {
		if *python == "" {
			break
		}
		p, err := g.startPeer(name)
		if err != nil {
			return fmt.Errorf("starting %s: %w", name, err)
		}
		defer p.cmd.Wait() //nolint:errcheck // Its answers have been checked.
		defer p.orders.Close()
		if _, err := p.ask("tasks 8"); err != nil {
			return err
		}
		peers = append(peers, p)
	}
	return use(peers)
}

// startPeer gives it a network with only loopback, since some peers report to a public catalogue, and processes that end with it.
func (g *grid) startPeer(name string) (p *peer, err error) {
	p = &peer{name: name, cmd: exec.CommandContext(g.ctx, "unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child",
		"sh", "-c", `ip link set lo up && exec "$@"`, "sh", *python, "-c", peersScript, name)}
	p.cmd.Dir, p.cmd.Stderr = g.dir, os.Stderr
	p.cmd.Env = []string{"LANG=C", "HOME=" + g.dir, "TMPDIR=" + g.dir, "PATH=" + filepath.Dir(*python) + ":" + os.Getenv("PATH")}
	if p.orders, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if p.answers, err = p.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	return p, p.cmd.Start()
}

// ask gives an order, and returns the seconds that the peer took over it by its own clock.
func (p *peer) ask(order string) (seconds float64, err error) {
	if _, err = fmt.Fprintln(p.orders, order); err == nil {
		_, err = fmt.Fscanln(p.answers, &seconds)
	}
	if err != nil {
		err = fmt.Errorf("%s did not answer: %w", p.name, err)
	}
	return seconds, err
}

func (p *peer) contender(order string) *contender {
	return &contender{name: p.name, run: func() (float64, error) { return p.ask(order) }}
}

// rivals has each peer run so many tasks in a turn.
func rivals(peers []*peer, tasks int) (list []*contender) {
	for _, p := range peers {
		list = append(list, p.contender(fmt.Sprint("tasks ", tasks)))
	}
	return list
}

func (g *grid) xargs(tasks int) *contender {
	var items []byte
	for i := range tasks {
		items = append(strconv.AppendInt(items, int64(i+1), 10), '\n')
	}
	return timing("xargs -P2 -n1", func() error {
		cmd := exec.CommandContext(g.ctx, "xargs", "-P2", "-n1", "/bin/true")
		// With an argument, true loads the locale. The C locale is the cheapest, so it is the hardest to beat.
		cmd.Stdin, cmd.Env = strings.NewReader(string(items)), []string{"PATH=" + os.Getenv("PATH"), "LANG=C"}
		_, err := output(cmd)
		return err
	})
}
