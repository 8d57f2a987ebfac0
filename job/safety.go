package job

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The ways to verify results, besides a number of nodes that each task runs on.
const VerifyOff, VerifyAdaptive = "off", "adaptive"

// MaxCopies bounds that number.
const MaxCopies = 9

// Levels names the security levels, from 1.
var Levels = []string{"low", "medium", "high", "top"}

// Safety is who may run a job, and how its results are checked.
type Safety struct {
	AllowGuests bool `json:"allow_guests,omitempty"`
	// Verify is VerifyOff, VerifyAdaptive or a number. If it is empty, only guests' results are checked, adaptively.
	Verify string `json:"verify,omitempty"`
	// Security is one of Levels: the least that a worker must have.
	Security string `json:"security,omitempty"`
}

// Level is Security as a number, or 0 if any will do.
func (s Safety) Level() int { return slices.Index(Levels, s.Security) + 1 }

// Copies is the number of nodes that must run each task, or 0 if that is not fixed.
func (s Safety) Copies() int {
	n, _ := strconv.Atoi(s.Verify) // The other ways are words.
	return n
}

// Verifies reports whether any result may be checked.
func (s Safety) Verifies() bool { return s.Verify != VerifyOff && (s.AllowGuests || s.Verify != "") }

// Retractable reports whether a final result may be withdrawn and made again before the job ends.
func (s Safety) Retractable() bool { return s.AllowGuests && s.Verifies() }

func (s *Safety) keys() readers {
	return readers{
		"allow_guests": one(parsed(&s.AllowGuests, ParseYesNo)),
		"verify": one(parsed(&s.Verify, func(text string) (string, error) {
			if text = strings.ToLower(text); text == "false" || text == "no" { // What YAML tools make of off.
				text = VerifyOff
			}
			return text, Safety{Verify: text}.validate()
		})),
		"security": one(parsed(&s.Security, func(text string) (string, error) {
			if n, err := strconv.Atoi(text); err == nil && n >= 1 && n <= len(Levels) {
				text = Levels[n-1]
			}
			text = strings.ToLower(text)
			return text, Safety{Security: text}.validate()
		})),
	}
}

func (s Safety) validate() error {
	switch copies := s.Copies(); {
	case !slices.Contains([]string{"", VerifyOff, VerifyAdaptive}, s.Verify) && (copies < 2 || copies > MaxCopies):
		return fmt.Errorf("verify is %q; it must be %s, %s, or a number of nodes from 2 to %d", s.Verify, VerifyOff, VerifyAdaptive, MaxCopies)
	case s.Security != "" && s.Level() == 0:
		return fmt.Errorf("security is %q; it must be one of %s", s.Security, strings.Join(Levels, ", "))
	}
	return nil
}
