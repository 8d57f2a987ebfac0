package lab

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// Conditions are the faults that one node is under. They outlast a restart.
type Conditions struct {
	// From is the path from each other node, by its number. One that is not listed is perfect.
	From map[uint16]Path `json:"from,omitempty"`
	Lies scenario.Lies   `json:"lies"`
}

// Path is what befalls the packets that one node sends to another.
type Path struct {
	Cut   bool          `json:"cut,omitempty"`
	Delay time.Duration `json:"delay,omitempty"`
}

// Traffic is what a node has sent since its process started, with UDP payloads counted.
type Traffic struct {
	Packets, Bytes int64
}

// A call on the control socket is one JSON value each way: Conditions or null, and then a reply.
type reply struct {
	Traffic
	Error string
}

func (s *subject) serveControl() (io.Closer, error) {
	conditions := new(Conditions)
	saved, err := os.ReadFile(filepath.Join(s.dir, conditionsFile))
	if err == nil {
		err = json.Unmarshal(saved, conditions)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.conditions.Store(conditions)
	listener, err := Listen(s.dir)
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.answer(conn)
		}
	}()
	return listener, nil
}

func (s *subject) answer(conn net.Conn) {
	defer conn.Close()
	var next *Conditions
	err := json.NewDecoder(conn).Decode(&next)
	if err == nil && next != nil {
		s.saving.Lock()
		s.conditions.Store(next)
		data, _ := json.Marshal(next) // It came from JSON.
		err = WriteFile(filepath.Join(s.dir, conditionsFile), data)
		s.saving.Unlock()
	}
	answer := reply{Traffic: Traffic{s.packets.Load(), s.bytes.Load()}}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(answer) // The caller sees that there is none.
}

// Call puts a node under new conditions, unless they are nil, and returns its traffic.
func (d Dir) Call(ctx context.Context, name string, conditions *Conditions) (Traffic, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", client.SocketPath(d.Lab(name)))
	if err != nil {
		return Traffic{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer reply
	if err = json.NewEncoder(conn).Encode(conditions); err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	if answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer.Traffic, err
}
