package node

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// What is accepted means the same when it is written out plainly, and holds its first and last minutes.
func FuzzHours(f *testing.F) {
	for _, entry := range []string{"Mon-Fri 18:00-08:00", "sat, sun", "22-6", "Fri–Mon 6pm - 8:30am", "Sun 0-24"} {
		f.Add(entry)
	}
	sunday := time.Date(2023, 12, 31, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, entry string) {
		w, err := parseWeek([]string{entry})
		if err != nil {
			return
		}
		var plain []string
		for _, s := range w {
			plain = append(plain, fmt.Sprintf("%s %d:%02d-%d:%02d", s.day, s.from/60, s.from%60, s.until/60%24, s.until%60))
			at := func(minute int) bool {
				return week{s}.holds(sunday.AddDate(0, 0, int(s.day)).Add(time.Duration(minute) * time.Minute))
			}
			if at(s.from-1) || !at(s.from) || !at(s.until-1) || at(s.until) {
				t.Errorf("%v has other edges", s)
			}
		}
		if again, err := parseWeek(plain); len(w) == 0 || err != nil || !slices.Equal(w, again) {
			t.Errorf("%v is written %q, which is %v, %v", w, plain, again, err)
		}
	})
}

// No setting that a node takes gives it an ad that its super-peer would refuse.
func FuzzConfig(f *testing.F) {
	f.Add("lab-3", "north", "Super", "localhost:4700", "room", "b12", "server", "job.tasks <= 100", 2.5)
	f.Add("", "", "", "[::1]:0", "k", "", "", "", 0.0)
	dir, key := f.TempDir(), wire.GenerateKey()
	f.Fuzz(func(t *testing.T, name, site, role, listen, label, value, machine, accept string, price float64) {
		lending := Lending{CPUs: new(0), Labels: map[string]string{label: value}, Machine: machine, Accept: accept, Price: &price}
		s, err := Config{Dir: dir, Name: name, Site: site, Role: role, Listen: listen, Lending: lending}.settle()
		var o *offer
		if err == nil {
			o, err = s.resolve(t.Context(), dir, 0)
		}
		if err != nil {
			if !errors.As(err, new(*ConfigError)) {
				t.Errorf("%v is not put down to the settings", err)
			}
			return
		}
		if again, err := parseListen(s.listen.String()); s.listen != (netip.AddrPort{}) && again != s.listen {
			t.Errorf("%s is read as %s, %v", s.listen, again, err)
		}
		o.worker.Ad.Name, o.worker.Ad.Site = s.Name, s.Site
		if _, _, err := discovery.OpenAd(key.Sign(o.worker.Ad)); err != nil {
			t.Error(err)
		}
	})
}

func FuzzShare(f *testing.F) {
	for _, text := range []string{"env=/opt/conda", "data=../in:ro", "out=/a=b:rw"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		share, err := ParseShare(text)
		if err != nil {
			return
		}
		mode := map[bool]string{false: ":ro", true: ":rw"}[share.Writable]
		if share.Writable != strings.HasSuffix(text, ":rw") || !filepath.IsAbs(share.Path) {
			t.Errorf("it is %+v", share)
		}
		if again, err := ParseShare(share.Name + "=" + share.Path + mode); again != share {
			t.Errorf("%+v is read as %+v, %v", share, again, err)
		}
	})
}

func TestLimitsOfTheSettings(t *testing.T) {
	id := wire.GenerateKey().ID.String()
	labels := func(n int) map[string]string {
		all := map[string]string{}
		for i := range n {
			all[fmt.Sprint("k", i)] = "v"
		}
		return all
	}
	for _, c := range []struct {
		limit int
		set   func(c *Config, n int)
	}{
		{maxName, func(c *Config, n int) { c.Name = strings.Repeat("n", n) }},
		{maxName, func(c *Config, n int) { c.Site = strings.Repeat("s", n) }},
		{mostMembers, func(c *Config, n int) { c.MaxMembers = n }},
		{maxAnnounce, func(c *Config, n int) { c.Announce = slices.Repeat([]string{"127.0.0.1"}, n) }},
		{maxLabels, func(c *Config, n int) { c.Labels = labels(n) }},
		{maxLabel, func(c *Config, n int) { c.Labels = map[string]string{"k": strings.Repeat("v", n-2)} }},
		{maxShares, func(c *Config, n int) { c.Shares = make([]string, n) }},
		{maxNamed, func(c *Config, n int) { c.Serve = slices.Repeat([]string{id}, n) }},
		{maxNamed, func(c *Config, n int) { c.SameUser = slices.Repeat([]string{id}, n) }},
	} {
		for _, n := range []int{c.limit, c.limit + 1} {
			cfg := Config{Dir: t.TempDir(), Lending: Lending{CPUs: new(0), Bandwidth: job.MiB}}
			c.set(&cfg, n)
			_, err := cfg.settle()
			if err == nil {
				_, err = cfg.resolve(t.Context(), cfg.Dir, 0)
			}
			if (err != nil) != (n > c.limit) || err != nil && !strings.Contains(err.Error(), fmt.Sprint(c.limit)) {
				t.Errorf("%d, where the limit is %d, gave %v", n, c.limit, err)
			}
		}
	}
}
