package api

import (
	"net/http"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node/web"
)

// serveConsole adds the console and the services that it reads to the socket's, and gives what a keeper serves to members.
func (s *Server) serveConsole(local *http.ServeMux, jobs http.Handler, options []connect.HandlerOption) (remote http.Handler) {
	parts := s.node.Parts
	browsePath, browse := apiv1.NewBrowseServiceHandler(&browseService{jobService{parts}}, options...)
	local.Handle(browsePath, browse)
	atlas := &atlasService{nodeService: s.node}
	local.Handle(apiv1.NewAtlasServiceHandler(atlas, options...))
	s.calls.Go(func() { atlas.keepHistory(s.ctx) })
	local.Handle(apiv1.NewConsoleServiceHandler(web.New(s.ctx, parts.Dir, local, s.httpServer), options...))
	kept := http.NewServeMux()
	kept.Handle("/", jobs)
	kept.Handle(browsePath, browse)
	return kept
}
