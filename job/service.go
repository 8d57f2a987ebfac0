package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The service levels. Best effort is also what an empty one means.
const BestEffort, Controlled, Guaranteed = "best-effort", "controlled", "guaranteed"

// MaxPriority bounds a priority, above and below 0.
const MaxPriority = 100

// Service is how a job ranks among others.
type Service struct {
	QoS string `json:"qos,omitempty"`
	// Priority orders the jobs of one owner.
	Priority int `json:"priority,omitempty"`
	// MaxFails is the number of failed tasks at which the job stops.
	MaxFails int `json:"max_fails,omitempty"`
	// Reservation is the id of one that the tasks run inside.
	Reservation string `json:"reservation,omitempty"`
	Wishes
}

func (s *Service) keys() readers {
	keys := readers{
		"qos": one(parsed(&s.QoS, func(text string) (string, error) {
			return strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(text)), nil
		})),
		"priority":    one(parsed(&s.Priority, parseWhole)),
		"max_fails":   one(parsed(&s.MaxFails, parseWhole)),
		"reservation": one(into(&s.Reservation)),
	}
	maps.Copy(keys, s.Wishes.keys())
	return keys
}

func (s Service) validate() error {
	switch {
	case !slices.Contains([]string{"", BestEffort, Controlled, Guaranteed}, s.QoS):
		return fmt.Errorf("qos is %q; it must be %s, %s or %s", s.QoS, BestEffort, Controlled, Guaranteed)
	case s.Priority < -MaxPriority || s.Priority > MaxPriority:
		return fmt.Errorf("priority is %d; it must be from %d to %d", s.Priority, -MaxPriority, MaxPriority)
	case s.MaxFails < 0:
		return fmt.Errorf("max-fails is %d; it must be 1 or more", s.MaxFails)
	}
	return s.Wishes.validate()
}
