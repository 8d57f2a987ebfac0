// Package web serves the console: a page, and the node's API to a browser that has logged in.
//
// It decides who may call, and does the work that the command line does on its user's side. It listens only on
// loopback, and only once it has been asked to. Every user of a machine can reach loopback, so nothing but the page
// itself is served without a token.
package web

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
)

// Console opens and closes a node's console.
type Console struct {
	ctx       context.Context
	dir       string
	api       http.Handler
	newServer func(http.Handler) *http.Server

	mu   sync.Mutex
	open *opened
}

type opened struct {
	site  *site
	port  int
	close func()
}

// New makes the console of the node in dir, whose API is given. It serves nothing until Open, nor after ctx has ended.
func New(ctx context.Context, dir string, api http.Handler, newServer func(http.Handler) *http.Server) *Console {
	return &Console{ctx: ctx, dir: dir, api: api, newServer: newServer}
}

// Open serves the console and makes a login link.
func (c *Console) Open(_ context.Context, req *apiv1.OpenRequest) (*apiv1.LoginLink, error) {
	if !filepath.IsAbs(req.Folder) || req.Port < 0 || req.Port > 65535 {
		return nil, invalid(errors.New("the console needs the absolute path of a folder, and a port from 0 to 65535"))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(req.Port))))
		if err != nil {
			return nil, fmt.Errorf("cannot serve the console: %w", err)
		}
		s := newSite(c.dir, c.api)
		server := c.newServer(s)
		shut := func() { _, _ = server.Close(), listener.Close() }
		forget := context.AfterFunc(c.ctx, shut)
		c.open = &opened{s, listener.Addr().(*net.TCPAddr).Port, func() { forget(); shut() }}
		go func() { _ = server.Serve(listener) }() // It ends only by Close.
	}
	if req.Port != 0 && int(req.Port) != c.open.port {
		return nil, fmt.Errorf("the console is open on port %d; close it first with 'peergrid ui --close'", c.open.port)
	}
	// A browser keeps what follows # to itself, so the code is in no request line, log or Referer.
	return &apiv1.LoginLink{Url: fmt.Sprintf("http://127.0.0.1:%d/#login=%s", c.open.port, c.open.site.codes.issue(req.Folder))}, nil
}

// Close stops serving and ends every login.
func (c *Console) Close(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open != nil {
		c.open.close()
		c.open = nil
	}
	return new(emptypb.Empty), nil
}

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }
