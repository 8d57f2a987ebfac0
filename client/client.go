// Package client talks to a node over its Unix socket.
//
// Client.Node and Client.Jobs are the API as it is. The rest is the work that belongs on the author's side of it:
// which files travel with a job, and where its results are written.
package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
)

// ErrNoNode is in the chain of an error when nothing listens on the node's socket.
var ErrNoNode = errors.New("no node is running")

// Client reaches the node that runs from one state directory. It is safe for concurrent use once its fields are set.
type Client struct {
	Node         apiv1.NodeServiceClient
	Jobs         apiv1.JobServiceClient
	Operator     apiv1.OperatorServiceClient
	Ledger       apiv1.LedgerServiceClient
	Reservations apiv1.ReservationServiceClient

	// Patience is how long Wait, and Fetch with Follow, give a node that went away to come back.
	Patience time.Duration
	// Notify, if set, is told what a user would want to know along the way.
	Notify func(message string)

	dir  string
	http *http.Client
}

// New makes a client for the node in dir. It does not connect until it is used.
func New(dir string) *Client {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	c := &Client{Patience: 2 * time.Minute, dir: dir}
	c.http = &http.Client{Transport: &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		DisableCompression: true,
		// A client has no Close, so its connections must end by themselves.
		IdleConnTimeout: 5 * time.Second,
	}}
	// Compressing would only slow a local socket down.
	plain := connect.WithAcceptCompression("gzip", nil, nil)
	c.Node = apiv1.NewNodeServiceClient(c.http, "http://peergrid", plain)
	c.Reservations = apiv1.NewReservationServiceClient(c.http, "http://peergrid", plain)
	c.Operator = apiv1.NewOperatorServiceClient(c.http, "http://peergrid", plain)
	c.Ledger = apiv1.NewLedgerServiceClient(c.http, "http://peergrid", plain)
	c.Jobs = apiv1.NewJobServiceClient(c.http, "http://peergrid", plain)
	return c
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	if _, err := os.Stat(c.dir); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoNode
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", SocketPath(c.dir))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrNoNode
	}
	return conn, err
}

func (c *Client) notify(format string, args ...any) {
	if c.Notify != nil {
		c.Notify(fmt.Sprintf(format, args...))
	}
}

// Down stops the node, and returns once it has closed its socket, which it does last.
func (c *Client) Down(ctx context.Context) error {
	// The node may close the connection before its answer is out.
	if _, err := c.Node.Down(ctx, nil); errors.Is(err, ErrNoNode) || connect.IsWireError(err) {
		return err
	}
	for {
		conn, err := c.dial(ctx)
		switch {
		case errors.Is(err, ErrNoNode):
			return nil
		case errors.Is(err, fs.ErrPermission):
			return err
		case err == nil:
			conn.Close()
		}
		if err := pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// Wait returns a job once it has ended. ref is its id, its name or "last". progress, if not nil, sees every change.
// With an error comes the job as last seen, if it was.
func (c *Client) Wait(ctx context.Context, ref string, progress func(*apiv1.Job)) (*apiv1.Job, error) {
	var last *apiv1.Job
	err := c.persist(ctx, false, func(alive func()) error {
		for j, err := range Stream(ctx, c.Jobs.Watch, &apiv1.JobRef{Job: ref}) {
			if err != nil {
				return err
			}
			alive()
			last, ref = j, j.Id // "last" may come to mean another job
			if progress != nil {
				progress(last)
			}
			if Ended(last) {
				return nil
			}
		}
		return cutShort(nil)
	})
	return last, err
}

// Ended tells whether none of a job's tasks will run again without a retry.
func Ended(j *apiv1.Job) bool {
	return j.State == "done" || j.State == "failed" || j.State == "cancelled"
}

// cutShort gives the error of a stream that ended before it had sent everything.
func cutShort(err error) error {
	if err == nil {
		return connect.NewError(connect.CodeUnavailable, errors.New("the node stopped answering"))
	}
	return err
}

// lost tells whether an error is the connection's, or that of a node on its way down, and not a refusal.
func lost(err error) bool {
	_, fromCall := errors.AsType[*connect.Error](err)
	code := connect.CodeOf(err)
	return fromCall && (!connect.IsWireError(err) || code == connect.CodeUnavailable || code == connect.CodeCanceled)
}

// persist repeats a streaming call for as long as the node is away for less than c.Patience at a time.
// The call reports each message with alive. A node not yet seen is not waited for.
func (c *Client) persist(ctx context.Context, seen bool, call func(alive func()) error) error {
	var since time.Time
	for {
		err := call(func() { seen, since = true, time.Time{} })
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case !seen || !lost(err):
			return err
		case since.IsZero():
			since = time.Now()
			c.notify("lost contact with the node; waiting for it to come back")
		case time.Since(since) > c.Patience:
			return err
		}
		if err := pause(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}
