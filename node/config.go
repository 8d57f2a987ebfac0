package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
)

// Config sets up a node. Only Dir is needed.
type Config struct {
	// Dir holds the node's state. It must be empty or a node's.
	Dir string
	// Join is an invite token. Without one, a new node founds a network.
	Join string

	// Name defaults to the host name.
	Name string
	Site string
	// Role is "auto", the default, "super" or "member".
	Role string

	// Listen is HOST:PORT. It defaults to every interface, and to a port chosen once.
	Listen        string
	Announce      []string
	MDNS, PortMap bool
	// RelayBandwidth caps the bytes per second relayed for others.
	RelayBandwidth job.Size

	Lending

	// Keeper lets other members hand this node their jobs.
	Keeper bool
	// MaxMembers is the size past which a grid that this node leads splits.
	MaxMembers int
	// MaxIntake caps the cores that such a grid gives to other grids.
	MaxIntake *int

	// Metrics is HOST:PORT, on which to serve /metrics, /healthz and /readyz. Without it nothing listens.
	Metrics string
	// SaveCaps, if set, makes a change of the caps through the API last. The change is refused if it fails.
	SaveCaps func(from, to Lending) error

	Log *slog.Logger
	// NoSocket leaves out the Unix socket, for a program that uses Node.API alone.
	NoSocket bool
	// Experiment is set by testnets. No flag, variable or file of an ordinary node reaches it.
	Experiment Experiment
}

// Experiment makes a node a subject of one.
type Experiment struct {
	// Transport puts QUIC on a simulated or faulty network, and leaves out TCP. Listen must then name an address.
	Transport libp2p.Option
	// Result may falsify each result before it is sent, and Report each report of evidence.
	Result func(*wire.Result)
	Report func(*wire.Report)
	// Speed, unless 0, is advertised in place of the measured one.
	Speed float64
}

// Defaults and limits of the configuration.
const (
	DefaultRelayBandwidth = 16 * job.MiB
	DefaultMaxMembers     = 128

	maxName                  = 64
	mostMembers, maxAnnounce = 1024, 8
)

// ConfigError is a fault in the configuration.
type ConfigError struct{ error }

// settings is a Config, checked and with its defaults filled in.
type settings struct {
	Config
	listen netip.AddrPort
	pin    wire.Pin
	token  *admission.Token
}

func checkText(what, text string, limit int) error {
	if len(text) > limit || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("the %s %.300q is not one line of at most %d bytes", what, text, limit)
	}
	return nil
}

func (c Config) settle() (s settings, _ error) {
	hostname, _ := os.Hostname() // A node without one is called "node".
	hostname, _, _ = strings.Cut(hostname, ".")
	c.Name, c.Log = cmp.Or(c.Name, hostname, "node"), cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.MaxIntake = cmp.Or(c.MaxIntake, new(-1))
	c.RelayBandwidth, c.MaxMembers = cmp.Or(c.RelayBandwidth, DefaultRelayBandwidth), cmp.Or(c.MaxMembers, DefaultMaxMembers)
	s.Config = c
	if err := s.check(); err != nil {
		return s, &ConfigError{err}
	}
	return s, nil
}

func (s *settings) check() (err error) {
	pin, ok := wire.Pin_value["PIN_"+strings.ToUpper(cmp.Or(s.Role, "auto"))]
	s.pin = wire.Pin(pin)
	switch {
	case s.Dir == "":
		return errors.New("a node needs a directory")
	case !ok:
		return fmt.Errorf("the role %q is not auto, super or member", s.Role)
	case s.MaxMembers < 2 || s.MaxMembers > mostMembers:
		return fmt.Errorf("a grid's size limit is from 2 to %d, not %d", mostMembers, s.MaxMembers)
	case len(s.Announce) > maxAnnounce:
		return fmt.Errorf("a node announces at most %d addresses, not %d", maxAnnounce, len(s.Announce))
	case s.RelayBandwidth < 64*job.KiB:
		return errors.New("the relay bandwidth must be at least 64K, since members' heartbeats depend on it")
	}
	err = errors.Join(checkText("name", s.Name, maxName), checkText("site", s.Site, maxName))
	for _, address := range s.Announce {
		err = errors.Join(err, overlay.CheckAnnounce(address))
	}
	if err == nil && s.Listen != "" {
		s.listen, err = parseListen(s.Listen)
	}
	if err == nil && s.Join != "" {
		s.token, err = admission.ParseToken(s.Join)
	}
	return err
}

func parseListen(text string) (netip.AddrPort, error) {
	bad := fmt.Errorf("cannot listen on %q: give IP:PORT or :PORT, as in :4700", text)
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		return netip.AddrPort{}, bad
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	ip, badIP := netip.ParseAddr(cmp.Or(host, "0.0.0.0"))
	port, badPort := strconv.ParseUint(portText, 10, 16)
	if badIP != nil || badPort != nil {
		return netip.AddrPort{}, bad
	}
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), nil
}
