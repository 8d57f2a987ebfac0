//go:build linux && (amd64 || arm64)

package sandbox

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Bounds for one task.
const (
	maxListeners   = 256 // addresses; the oldest is forgotten
	maxConnections = 256 // further ones wait
	maxQueries     = 32  // further ones are dropped
	dialTimeout    = 30 * time.Second
	queryTimeout   = 5 * time.Second
	// relayLinger is how long the connections of a task that has ended may take to deliver its last bytes.
	relayLinger = 2 * time.Second
)

// A relay is the node's side of the network Internet, for one cell. See network.go.
type relay struct {
	helper      *net.UnixConn
	nameServers []netip.AddrPort
	connections chan struct{}

	mu        sync.Mutex
	task      context.Context
	endTask   context.CancelFunc
	listeners []*net.TCPListener
}

// startRelay returns a relay and the helper's end of its socket.
func startRelay(nameServers []netip.AddrPort) (*relay, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "relay"), os.NewFile(uintptr(pair[1]), "relay")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	r := &relay{helper: conn.(*net.UnixConn), nameServers: nameServers, connections: make(chan struct{}, maxConnections)}
	r.task, r.endTask = context.WithCancel(context.Background())
	go r.serve()
	return r, theirs, nil
}

// serve takes sockets until the helper ends.
func (r *relay) serve() {
	defer r.helper.Close()
	defer r.reset()
	for {
		answer, control := []byte{0}, make([]byte, unix.CmsgSpace(4))
		_, n, _, _, err := r.helper.ReadMsgUnix(answer, control)
		if err != nil {
			return
		}
		answer[0] = byte(unix.EMFILE)
		if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
			fds, _ := unix.ParseUnixRights(&messages[0])
			for _, fd := range fds {
				kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
				file := os.NewFile(uintptr(fd), "task")
				if kind == unix.SOCK_STREAM {
					answer[0] = byte(r.adopt(file))
				} else if conn, err := net.FilePacketConn(file); err == nil {
					defer conn.Close()
					go relayQueries(conn)
					answer[0] = 0
				}
				file.Close()
			}
		}
		if _, err := r.helper.Write(answer); err != nil {
			return
		}
	}
}

// reset forgets a task that has ended.
func (r *relay) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.listeners) == 0 {
		return
	}
	for _, l := range r.listeners {
		r.retire(l)
	}
	time.AfterFunc(relayLinger, r.endTask)
	r.listeners = nil
	r.task, r.endTask = context.WithCancel(context.Background())
}

// retire closes a listener, but carries the connections that wait on it: a task may send and end at once.
func (r *relay) retire(l *net.TCPListener) {
	defer l.Close()
	raw, err := l.SyscallConn()
	if err != nil {
		return
	}
	ctx, to := r.task, l.Addr().(*net.TCPAddr).AddrPort()
	_ = raw.Control(func(listener uintptr) {
		for range maxConnections {
			fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC)
			if err != nil {
				return
			}
			file := os.NewFile(uintptr(fd), "task")
			conn, err := net.FileConn(file)
			if file.Close(); err != nil {
				return
			}
			select {
			case r.connections <- struct{}{}:
				go r.carry(ctx, conn.(*net.TCPConn), to)
			default:
				conn.Close()
			}
		}
	})
}

func (r *relay) adopt(socket *os.File) unix.Errno {
	l, err := net.FileListener(socket)
	if err != nil {
		return unix.EMFILE
	}
	to := l.Addr().(*net.TCPAddr).AddrPort()
	if !r.allows(to) {
		l.Close()
		return unix.EACCES
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listeners = append(r.listeners, l.(*net.TCPListener)); len(r.listeners) > maxListeners {
		r.retire(r.listeners[0])
		r.listeners = r.listeners[1:]
	}
	go r.accept(r.task, l, to)
	return 0
}

func (r *relay) accept(ctx context.Context, l net.Listener, to netip.AddrPort) {
	defer l.Close()
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		r.connections <- struct{}{}
		go r.carry(ctx, conn.(*net.TCPConn), to)
	}
}

// carry frees a place in connections when it is done.
func (r *relay) carry(ctx context.Context, task *net.TCPConn, to netip.AddrPort) {
	defer func() { <-r.connections }()
	defer task.Close()
	var far *net.TCPConn
	if r.allows(to) { // again, as the machine may have moved to another network
		far, _ = (&net.Dialer{Timeout: dialTimeout}).DialTCP(ctx, "tcp4", netip.AddrPort{}, to)
	}
	if far == nil {
		_ = task.SetLinger(0) // a reset, which cannot pass for an empty answer
		return
	}
	defer far.Close()
	abort := func() {
		_, _ = task.SetLinger(0), far.SetLinger(0)
		task.Close()
		far.Close()
	}
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
		}
		_ = to.CloseWrite()
	}
	var both sync.WaitGroup
	both.Go(func() { pass(far, task) })
	pass(task, far)
	both.Wait()
}

// relayQueries passes DNS queries to the host's name server at the socket's address.
func relayQueries(task net.PacketConn) {
	waiting := make(chan struct{}, maxQueries)
	for {
		buf := make([]byte, 4096)
		n, asker, err := task.ReadFrom(buf)
		if err != nil {
			return
		}
		if len(waiting) == maxQueries {
			continue
		}
		waiting <- struct{}{}
		go func() {
			defer func() { <-waiting }()
			server, err := net.Dial("udp4", task.LocalAddr().String())
			if err != nil {
				return
			}
			defer server.Close()
			_ = server.SetDeadline(time.Now().Add(queryTimeout))
			_, _ = server.Write(buf[:n]) // a loss, after which the task asks again
			if n, err := server.Read(buf); err == nil {
				_, _ = task.WriteTo(buf[:n], asker)
			}
		}()
	}
}

func (r *relay) allows(to netip.AddrPort) bool {
	own, err := net.InterfaceAddrs()
	return slices.Contains(r.nameServers, to) || err == nil && onInternet(to.Addr().Unmap(), own)
}

// onInternet reports whether an address is public and on none of the host's own networks.
func onInternet(addr netip.Addr, own []net.Addr) bool {
	if !addr.Is4() || !addr.IsGlobalUnicast() || addr.IsPrivate() {
		return false
	}
	// The last is where Azure serves its machines.
	for _, special := range []string{"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "168.63.129.16/32"} {
		if netip.MustParsePrefix(special).Contains(addr) {
			return false
		}
	}
	return !slices.ContainsFunc(own, func(a net.Addr) bool {
		subnet, ok := a.(*net.IPNet)
		return ok && subnet.Contains(addr.AsSlice())
	})
}
