package testnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// Space is a network namespace. It lasts as long as the process that holds it. Making one needs root, iproute2 and nsenter.
type Space struct {
	PID int
	// IP is its address on its parent's bridge, and Port its interface there.
	IP, Port string

	holder *exec.Cmd
	input  io.Closer
	// hosts counts those on its own bridge, whose network is lan.
	hosts int
	lan   string
}

// NewSpace makes a namespace that has only loopback. It ends with Close, or with this process.
func NewSpace() (*Space, error) {
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setpgid: true}
	input, err := holder.StdinPipe()
	if err == nil {
		err = holder.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a network namespace: %w", err)
	}
	s := &Space{PID: holder.Process.Pid, holder: holder, input: input}
	if err := s.Sh("ip link set lo up"); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close lets go of the namespace.
func (s *Space) Close() error { return errors.Join(s.input.Close(), s.holder.Wait()) }

// Enter is a wrapper that runs a command in the namespace.
func (s *Space) Enter() []string {
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", s.PID)}
}

// Command is a command that runs in the namespace.
func (s *Space) Command(ctx context.Context, argv ...string) *exec.Cmd {
	argv = append(s.Enter(), argv...)
	return exec.CommandContext(ctx, argv[0], argv[1:]...)
}

// Sh runs a script in the namespace.
func (s *Space) Sh(format string, args ...any) error {
	script := fmt.Sprintf(format, args...)
	if out, err := s.Command(context.Background(), "sh", "-ec", script).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", script, err, out)
	}
	return nil
}

// Bridge gives the namespace a bridge called lan, with a /24 such as "192.168.1", in which it is .1.
func (s *Space) Bridge(lan string) error {
	s.lan = lan
	return s.Sh("ip link add lan type bridge; ip addr add %s.1/24 dev lan; ip link set lan up", lan)
}

// Plug puts another namespace on the bridge.
func (s *Space) Plug(host *Space) error {
	s.hosts++
	host.IP, host.Port = fmt.Sprintf("%s.%d", s.lan, s.hosts+1), fmt.Sprint("port", s.hosts)
	if err := s.Sh("ip link add %s type veth peer name eth0 netns %d; ip link set %[1]s master lan up", host.Port, host.PID); err != nil {
		return err
	}
	return host.Sh("ip addr add %s/24 dev eth0; ip link set eth0 up; ip route add default via %s.1", host.IP, s.lan)
}
