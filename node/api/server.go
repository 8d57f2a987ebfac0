// Package api serves a node's control API: all of it on the node's Unix socket, and on a keeper the jobs to
// the members that submitted them. It translates; the node's other parts decide.
package api

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/gostream"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/flows"
	"github.com/peergrid/peergrid/node/ledger"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/node/registry"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

const keeperProtocol = "/peergrid/keeper/1"

// Parts is the node behind the API.
type Parts struct {
	// Dir is the node's directory.
	Dir      string
	Host     *overlay.Host
	Store    *store.Store
	Member   *member.Member
	Owner    *flows.Service
	Worker   *worker.Service
	Accounts *ledger.Service
	Opinions *opinions.Service
	Registry *registry.Service
	// Keeper says that the node takes other members' jobs.
	Keeper    bool
	Volunteer Volunteer
	Operator  Operator
	// Stop starts the node's shutdown.
	Stop func()
}

// Volunteer is the controls on what the node lends.
type Volunteer interface {
	SetPaused(bool) error
	// Notes tells of settings that are not in force.
	Notes() []string
}

// Server serves the API.
type Server struct {
	node          *nodeService
	local, remote *http.Server
	ctx           context.Context
	stop          context.CancelFunc

	mu    sync.Mutex
	calls sync.WaitGroup
}

type submitterKey struct{}

// submitter is the member that a call comes from, or "" for one on the socket.
func submitter(ctx context.Context) peer.ID {
	id, _ := ctx.Value(submitterKey{}).(peer.ID)
	return id
}

// NewServer serves members at once. Call it before the host starts, and Listen to serve the socket.
func NewServer(parts Parts) (*Server, error) {
	s := &Server{node: &nodeService{parts}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	options := []connect.HandlerOption{connect.WithReadMaxBytes(2 * int(job.MaxSpecSize)), connect.WithInterceptors(errorCodes{})}
	jobsPath, jobs := apiv1.NewJobServiceHandler(&jobService{parts}, options...)
	mux := http.NewServeMux()
	mux.Handle(jobsPath, jobs)
	mux.Handle(apiv1.NewLedgerServiceHandler(&ledgerService{parts}, options...))
	mux.Handle(apiv1.NewOperatorServiceHandler(newOperatorService(parts), options...))
	mux.Handle(apiv1.NewRegistryServiceHandler(&registryService{parts, parts.Registry}, options...))
	mux.Handle(apiv1.NewNodeServiceHandler(s.node, options...))
	mux.Handle(apiv1.NewReservationServiceHandler(&reservationService{parts}, options...))
	s.local, s.remote = s.httpServer(mux), s.httpServer(s.serveConsole(mux, jobs, options))
	s.remote.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		id, _ := peer.Decode(conn.RemoteAddr().String()) // It is an id that libp2p has checked.
		return context.WithValue(ctx, submitterKey{}, id)
	}
	// A node that is no keeper now still serves the jobs that it took when it was.
	listener, err := gostream.Listen(parts.Host.Libp2p(), keeperProtocol)
	if err == nil {
		go serve(s.remote, listener)
	}
	return s, err
}

func serve(server *http.Server, l net.Listener) { _ = server.Serve(l) } // It ends only by Close.

func (s *Server) httpServer(handler http.Handler) *http.Server {
	return &http.Server{
		ReadHeaderTimeout: 30 * time.Second, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return s.ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			if s.ctx.Err() != nil {
				s.mu.Unlock()
				_ = connect.NewErrorWriter().Write(w, r, withCode(owner.ErrStopping))
				return
			}
			s.calls.Add(1)
			s.mu.Unlock()
			defer s.calls.Done()
			// A client that neither reads nor writes must not hold up the shutdown.
			defer context.AfterFunc(s.ctx, func() {
				control, soon := http.NewResponseController(w), time.Now().Add(time.Second)
				_, _ = control.SetReadDeadline(soon), control.SetWriteDeadline(soon)
			})()
			handler.ServeHTTP(w, r)
		}),
	}
}

// Node is the node service itself.
func (s *Server) Node() apiv1.NodeServiceHandler { return s.node }

// Listen serves a Unix socket, in place of any that a killed node left.
func (s *Server) Listen(path string) error {
	os.Remove(path)
	listener, err := net.Listen("unix", path)
	if err == nil {
		go serve(s.local, listener)
	}
	return err
}

// Drain ends the calls under way and refuses new ones.
func (s *Server) Drain() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.calls.Wait()
}

// Close closes the socket. A nil server has none.
func (s *Server) Close() error {
	if s == nil {
		return nil
	}
	s.stop()
	return errors.Join(s.remote.Close(), s.local.Close())
}

// errorCodes gives each of the parts' errors its code.
type errorCodes struct{}

func withCode(err error) error {
	var coded *connect.Error
	var bad *owner.BadJobError
	switch {
	case err == nil || errors.As(err, &coded):
		return err
	case errors.As(err, &bad):
		return connect.NewError(connect.CodeInvalidArgument, err)
	case errors.Is(err, owner.ErrStopping), errors.Is(err, context.Canceled), errors.Is(err, member.ErrNoGrid):
		return connect.NewError(connect.CodeUnavailable, err)
	case errors.Is(err, overlay.ErrNotAdmin):
		return connect.NewError(connect.CodePermissionDenied, err)
	case errors.Is(err, store.ErrDiskFull):
		return connect.NewError(connect.CodeResourceExhausted, err)
	}
	return connect.NewError(connect.CodeFailedPrecondition, err)
}

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }

func (errorCodes) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		res, err := next(ctx, req)
		return res, withCode(err)
	}
}

func (errorCodes) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error { return withCode(next(ctx, conn)) }
}

func (errorCodes) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
