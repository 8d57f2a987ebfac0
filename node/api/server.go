// Package api serves a node's control API: all of it on the node's Unix socket, and on a keeper the jobs to
// the members that submitted them. It translates; the node's other parts decide.
package api

import (
	"context"
	"errors"
	"io"
	"log"
	"math"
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
	"github.com/peergrid/peergrid/node/web"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

// maxSubmitPart has room for the largest spec. No other message comes near it.
const maxSubmitPart = 2 * job.MaxSpecSize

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

	quota *quota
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

// NewServer serves members at once. Call it before the host starts, and Listen to serve the socket.
func NewServer(parts Parts) (*Server, error) {
	parts.quota = &quota{records: parts.Owner.Records, free: parts.Store.Free, maxJobs: maxKeptJobs, coming: map[peer.ID]holding{}}
	s := &Server{node: &nodeService{parts}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	options := readingUpTo(maxSubmitPart)
	jobs, atlas := &jobService{parts}, &atlasService{nodeService: s.node}
	mux := http.NewServeMux()
	mux.Handle(apiv1.NewJobServiceHandler(jobs, options))
	mux.Handle(apiv1.NewBrowseServiceHandler(&browseService{*jobs}, options))
	mux.Handle(apiv1.NewLedgerServiceHandler(&ledgerService{parts}, options))
	mux.Handle(apiv1.NewOperatorServiceHandler(&operatorService{parts}, options))
	mux.Handle(apiv1.NewRegistryServiceHandler(&registryService{parts}, options))
	mux.Handle(apiv1.NewNodeServiceHandler(s.node, options))
	mux.Handle(apiv1.NewReservationServiceHandler(&reservationService{parts}, options))
	mux.Handle(apiv1.NewAtlasServiceHandler(atlas, options))
	mux.Handle(apiv1.NewConsoleServiceHandler(web.New(s.ctx, parts.Dir, mux, s.httpServer), options))
	s.calls.Go(func() { atlas.keepHistory(s.ctx) })

	s.local, s.remote = s.httpServer(mux), s.httpServer(newKeeping(jobs))
	s.remote.ConnContext = withSubmitter
	s.remote.SetKeepAlivesEnabled(false)
	// A node that is no keeper now still serves the jobs that it took when it was.
	listener, err := gostream.Listen(parts.Host.Libp2p(), keeperProtocol)
	if err == nil {
		go serve(s.remote, listener)
	}
	return s, err
}

// readingUpTo also turns off the compression that a browser asks for, which on loopback only costs time.
func readingUpTo(message job.Size) connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(int(message)), connect.WithCompressMinBytes(math.MaxInt), connect.WithInterceptors(errorCodes{}))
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
