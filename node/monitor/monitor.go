// Package monitor serves a node's Prometheus metrics and its health checks. They are read when asked for, so they cost
// nothing in between. Labels come from short fixed lists, and nothing that another node says appears in them.
package monitor

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/events"
	"github.com/peergrid/peergrid/node/owner"
)

const (
	// patience is how long the node's parts have to answer before it counts as hung.
	patience = 5 * time.Second
	// maxClients keeps those who can reach the port from using up the node's descriptors.
	maxClients = 64
)

// Reading is a node at one moment.
type Reading struct {
	Status   *apiv1.NodeStatus
	Health   *apiv1.Health
	FreeDisk int64
	Owner    owner.Figures
	// Grid is nil unless the node leads one.
	Grid       *wire.Summary
	OtherGrids int
	Events     map[string]events.Tally
}

// Server is the listener.
type Server struct {
	io.Closer
	Address string
}

// Listen serves /metrics, /healthz and /readyz. Read gives nil while the node starts.
func Listen(address netip.AddrPort, read func(context.Context) *Reading) (*Server, error) {
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler(read), ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxClients)) }() // It ends only by Close.
	return &Server{server, listener.Addr().String()}, nil
}

func handler(read func(context.Context) *Reading) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(read), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		read(r.Context())
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		switch reading := read(r.Context()); {
		case reading == nil:
			http.Error(w, "it is starting", http.StatusServiceUnavailable)
		case !reading.Health.Ready:
			http.Error(w, strings.Join(reading.Health.Problems, "\n"), http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ready")
		}
	})
	// In a node that hangs, only so many requests are left hanging with it.
	turns := make(chan struct{}, 4)
	return http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
			mux.ServeHTTP(w, r)
		case <-r.Context().Done():
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}), patience, "the node does not answer\n")
}
