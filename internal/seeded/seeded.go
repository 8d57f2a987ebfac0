// Package seeded runs property tests on the same cases every time. To try others, give -rapid.seed=N, or 0 for a random one.
package seeded

import (
	"errors"
	"flag"
	"testing"

	"pgregory.net/rapid"
)

func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
}

// Check fails the test if rapid finds a case in which the property does not hold.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}
