package web

import (
	"context"
	"embed"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// assets is built from the console directory, by `npm run build` there.
//
//go:embed assets
var assets embed.FS

const (
	codeLife, ticketLife = 10 * time.Minute, 10 * time.Minute
	loginLife            = 7 * 24 * time.Hour

	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// A site is the console from Open to Close.
type site struct {
	client *client.Client
	// codes and tokens stand for a folder. The token is sent in a header and not as a cookie, since a browser would
	// send a cookie to every other port of this machine too.
	codes, tokens *secrets[string]
	tickets       *secrets[*apiv1.TicketRequest]
	public        *http.ServeMux
	resolved      resolved
}

func newSite(dir string, api http.Handler) *site {
	s := &site{
		client: client.New(dir), public: http.NewServeMux(),
		codes: newSecrets[string](codeLife), tokens: newSecrets[string](loginLife), tickets: newSecrets[*apiv1.TicketRequest](ticketLife),
	}
	private := http.NewServeMux()
	private.Handle("/", api)
	private.Handle("/"+apiv1.ConsoleServiceName+"/", http.NotFoundHandler())
	private.Handle(apiv1.OperatorServiceBackupProcedure, http.NotFoundHandler()) // It holds the private key.
	private.Handle(apiv1.NewDeskServiceHandler(desk{s}, connect.WithReadMaxBytes(int(job.MaxSpecSize))))
	private.HandleFunc("POST /submit", s.withUpload(s.submit))
	private.HandleFunc("POST /publish", s.withUpload(s.publish))

	files, _ := fs.Sub(assets, "assets") // The name is valid.
	s.public.Handle("/", http.FileServerFS(files))
	s.public.Handle("/api/", http.StripPrefix("/api", s.loggedIn(private)))
	s.public.HandleFunc("POST /login", s.login)
	s.public.HandleFunc("GET /download/{ticket}", s.download)
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
		"Referrer-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	// Any port will do, for a tunnel. Any other name could be one that a foreign page has pointed at loopback.
	host, origins := (&url.URL{Host: r.Host}).Hostname(), r.Header.Values("Origin")
	switch {
	case !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, host):
		http.Error(w, "The console answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
	case len(origins) > 0 && !slices.Equal(origins, []string{"http://" + r.Host}):
		http.Error(w, "The console answers only its own page.", http.StatusForbidden)
	default:
		s.public.ServeHTTP(w, r)
	}
}

// login trades the code of a link for a token.
func (s *site) login(w http.ResponseWriter, r *http.Request) {
	code, _ := io.ReadAll(io.LimitReader(r.Body, 100)) // A part of a code is no code.
	folder, ok := s.codes.take(string(code))
	if !ok {
		http.Error(w, "This link has been used, or is more than ten minutes old.", http.StatusUnauthorized)
		return
	}
	_, _ = io.WriteString(w, s.tokens.issue(folder))
}

type loginKey struct{}

type login struct{ token, folder string }

func loginOf(ctx context.Context) login { return ctx.Value(loginKey{}).(login) }

func (s *site) loggedIn(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		folder, ok := s.tokens.look(token)
		if !ok {
			refuse(w, r, connect.NewError(connect.CodeUnauthenticated, errors.New("log in with a link from 'peergrid ui'")))
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), loginKey{}, login{token, folder})))
	})
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, err) // The browser has gone.
}
