package testnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet/lab"
)

// The sockets of nodes in containers are in a volume, which on a Mac is inside a virtual machine. The gateway makes
// them appear in the testnet's directory, by streams over the stdin and stdout of one more container. No port is opened.

// gatewayName can be no node's.
const gatewayName = "_gateway"

// A door is a socket of a testnet: a node's own, its control socket, or with no name the founder's.
type door struct {
	Name    string
	Control bool
}

func (d door) in(dir lab.Dir) string {
	switch {
	case d.Name == "":
		return string(dir)
	case d.Control:
		return dir.Lab(d.Name)
	}
	return dir.Node(d.Name)
}

// Gateway runs the host's end for the network in dir, until the container's end stops.
func Gateway(ctx context.Context, dir string) error {
	root, plan := lab.Dir(dir), new(Plan)
	data, err := os.ReadFile(root.File(lab.Marker))
	if err != nil || json.Unmarshal(data, plan) != nil || plan.Compose == nil {
		return fmt.Errorf("%w of containers in %s", ErrNone, dir)
	}
	release, err := root.Hold(gatewayName)
	if err != nil {
		return err
	}
	defer release()
	project := plan.Compose.Project
	cmd := exec.CommandContext(ctx, "docker", "run", "--rm", "--interactive", "--name", project+"-"+gatewayName, "--network", "none",
		"--log-driver", "none", "--volume", project+"_state:/testnet", project, "testnet", "gateway", "--inside")
	near, far := net.Pipe()
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = far, far, os.Stderr, time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	session, err := yamux.Client(near, patientStreams(), nil)
	if err != nil {
		return err
	}
	go mirror(session, root, door{})
	for _, m := range plan.Machines {
		go mirror(session, root, door{m.Name, false})
		go mirror(session, root, door{m.Name, true})
	}
	// cmd.Wait would also wait for a read of its stdin, which nothing ends.
	_, err = cmd.Process.Wait()
	return errors.Join(err, session.Close())
}

// patientStreams outlasts a machine that sleeps, or is too busy to answer.
func patientStreams() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.MaxIncomingStreams = false, time.Hour, 16*MaxNodes
	return config
}

// mirror keeps a socket open on the host for as long as its twin is, so that a stopped node is seen to be stopped.
func mirror(session *yamux.Session, root lab.Dir, d door) {
	dial := func() (net.Conn, error) {
		stream, err := session.Open(context.Background())
		if err != nil {
			return nil, err
		}
		request, _ := json.Marshal(d) // It holds only a name and a flag.
		if _, err = stream.Write(request); err == nil {
			_, err = stream.Read(make([]byte, 1))
		}
		if err != nil {
			stream.Close()
			return nil, err
		}
		return stream, nil
	}
	var listener net.Listener
	for !session.IsClosed() {
		watch, err := dial()
		if err != nil {
			if listener != nil {
				listener.Close()
				listener = nil
			}
			overlay.Sleep(context.Background(), 100*time.Millisecond)
			continue
		}
		if listener == nil {
			if listener, err = lab.Listen(d.in(root)); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return
			}
			go lab.Forward(listener, dial)
		}
		_, _ = io.Copy(io.Discard, watch) // It ends when the node does, or tires of it.
		watch.Close()
	}
}

// GatewayInside runs the container's end, on stdin and stdout, until stdin ends.
func GatewayInside(dir string, stdin io.Reader, stdout io.Writer) error {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, stdin) // The session ends either way.
	}()
	go func() { _, _ = io.Copy(stdout, far) }()
	session, err := yamux.Server(near, patientStreams(), nil)
	if err != nil {
		return err
	}
	for stream, err := session.Accept(); err == nil; stream, err = session.Accept() {
		go openDoor(lab.Dir(dir), stream)
	}
	return nil
}

// openDoor reads which socket is wanted, and answers with one byte if it is open.
func openDoor(root lab.Dir, stream net.Conn) {
	defer stream.Close()
	var d door
	if json.NewDecoder(stream).Decode(&d) != nil {
		return
	}
	if socket, err := net.Dial("unix", client.SocketPath(d.in(root))); err == nil {
		_, _ = stream.Write([]byte{1}) // Splice sees any failure.
		lab.Splice(stream, socket)
	}
}
