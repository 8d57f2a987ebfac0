package job

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is an amount of memory or disk, in bytes.
type Size int64

// Every unit is a power of 1024, however it is spelt, so that a node that lends 16GB meets a need of 16GiB.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
	PiB
)

const sizePrefixes = "kmgtp"

var sizeSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(?:([kmgtp])(?:i?b?)|(b))?$`)

// ParseSize reads a size such as 512M, 16GB or 1.5GiB. A number without a unit counts bytes, and is refused
// below 1 MiB, because whoever writes "--memory 8" does not mean eight bytes.
func ParseSize(text string) (Size, error) {
	m := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return 0, fmt.Errorf("%q is not a size; write one such as 512M, 16G or 1.5GiB", text)
	}
	n, err := strconv.ParseFloat(m[1], 64)
	switch {
	case m[2] != "":
		n = math.Ldexp(n, 10*(1+strings.Index(sizePrefixes, m[2])))
	case m[3] == "" && n > 0 && n < float64(MiB):
		return 0, fmt.Errorf("the size %s has no unit; write %[1]sM or %[1]sG", m[1])
	}
	if err != nil || n > float64(8*PiB) {
		return 0, fmt.Errorf("the size %s is over the limit of 8PiB", text)
	}
	return Size(math.Ceil(n)), nil
}

// String rounds to two decimals, for people.
func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	n, unit := float64(s), "B"
	for _, prefix := range strings.ToUpper(sizePrefixes) {
		if n < 1024 {
			break
		}
		n, unit = n/1024, string(prefix)+"iB"
	}
	return strconv.FormatFloat(math.Round(n*100)/100, 'f', -1, 64) + unit
}

// Set and Type make a Size a command-line flag.
func (s *Size) Set(text string) error {
	v, err := ParseSize(text)
	if err == nil {
		*s = v
	}
	return err
}

func (*Size) Type() string { return "size" }

// MarshalText is exact, unlike String.
func (s Size) MarshalText() ([]byte, error) {
	if back, err := ParseSize(s.String()); err == nil && back == s {
		return []byte(s.String()), nil
	}
	return fmt.Appendf(nil, "%dB", int64(s)), nil
}

func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// MarshalJSON writes a number of bytes.
func (s Size) MarshalJSON() ([]byte, error) { return json.Marshal(int64(s)) }

// UnmarshalJSON takes a number of bytes, or a string for ParseSize.
func (s *Size) UnmarshalJSON(data []byte) error {
	var text string
	if data[0] == '"' && json.Unmarshal(data, &text) == nil {
		return s.Set(text)
	}
	return json.Unmarshal(data, (*int64)(s))
}

// Duration is a length of time that may be written in days.
type Duration time.Duration

const (
	day         = 24 * time.Hour
	maxDuration = 36500 * day
)

var (
	bareNumber  = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)$`)
	leadingDays = regexp.MustCompile(`^(\d+\.?\d*)d`)
)

// ParseDuration reads a time such as 90s, 2h, 1d or 1d12h. A number without a unit counts seconds.
func ParseDuration(text string) (Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	var days float64
	if m := leadingDays.FindStringSubmatch(rest); m != nil {
		days, _ = strconv.ParseFloat(m[1], 64) // too large a number becomes +Inf, which is refused below
		rest = "0s" + rest[len(m[0]):]
	} else if bareNumber.MatchString(rest) {
		rest += "s"
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a length of time; write one such as 90s, 15m, 2h or 1d", text)
	}
	if days*float64(day)+float64(d) > float64(maxDuration) {
		return 0, fmt.Errorf("the time %s is over the limit of %s", text, Duration(maxDuration))
	}
	return Duration(time.Duration(days*float64(day)) + d), nil
}

// String is exact, and leaves out units that are zero: 1d12h, 2h, 1m30s.
func (d Duration) String() string {
	if d == 0 {
		return "0"
	}
	var text string
	rest := time.Duration(d)
	for i, unit := range []time.Duration{day, time.Hour, time.Minute} {
		if rest >= unit {
			text += fmt.Sprintf("%d%c", rest/unit, "dhm"[i])
			rest %= unit
		}
	}
	if rest != 0 {
		text += rest.String()
	}
	return text
}

// Set and Type make a Duration a command-line flag.
func (d *Duration) Set(text string) error {
	v, err := ParseDuration(text)
	if err == nil {
		*d = v
	}
	return err
}

func (*Duration) Type() string { return "time" }

func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// UnmarshalJSON takes a number of seconds, or a string for ParseDuration.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	return d.Set(text)
}
