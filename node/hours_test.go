package node

import (
	"testing"
	"time"
)

func TestHours(t *testing.T) {
	// 2024-01-01 was a Monday.
	at := func(day time.Weekday, hour, minute int) time.Time {
		return time.Date(2024, 1, int(day+6)%7+1, hour, minute, 0, 0, time.UTC)
	}
	for _, c := range []struct {
		entry   string
		in, out time.Time
	}{
		{"Mon-Fri 18:00-08:00", at(time.Saturday, 7, 59), at(time.Monday, 7, 59)},
		{"mon - fri 6pm-8am", at(time.Monday, 18, 0), at(time.Tuesday, 8, 0)},
		{"Saturday, Sunday", at(time.Sunday, 23, 59), at(time.Monday, 0, 0)},
		{"Fri–Mon", at(time.Monday, 12, 0), at(time.Thursday, 12, 0)},
		{"22-6", at(time.Sunday, 5, 0), at(time.Sunday, 21, 59)},
		{"Sat 9:30-24:00", at(time.Saturday, 9, 30), at(time.Sunday, 0, 0)},
	} {
		w, err := parseWeek([]string{c.entry})
		if err != nil || !w.holds(c.in) || w.holds(c.out) {
			t.Errorf("%q: %v; holds %s: %t; holds %s: %t", c.entry, err, c.in, w.holds(c.in), c.out, w.holds(c.out))
		}
	}
	for _, entry := range []string{"", "weekends", "Mon 18", "Mon 25-3", "18-20 Mon", "Mo-Fr", "Mon 8-9 10-11"} {
		if _, err := parseWeek([]string{entry}); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}
