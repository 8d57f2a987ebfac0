package job

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// ParseMoment reads a time to come: a date, the next time that the clock shows something, or a delay.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "now") {
		return now, nil
	}
	clocks := []string{"15:04", time.TimeOnly}
	for _, layout := range slices.Concat(clocks, []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04", "2006-01-02T15:04:05", time.DateOnly}) {
		at, err := time.ParseInLocation(layout, text, now.Location())
		if err != nil {
			continue
		}
		if slices.Contains(clocks, layout) {
			// A time within the present minute means today.
			if at = time.Date(now.Year(), now.Month(), now.Day(), at.Hour(), at.Minute(), at.Second(), 0, now.Location()); now.Sub(at) > time.Minute {
				at = at.AddDate(0, 0, 1)
			}
		}
		if now.Sub(at) > time.Minute {
			return at, fmt.Errorf("%s has passed", at.Format(time.DateTime))
		}
		return at, nil
	}
	delay, err := ParseDuration(strings.TrimPrefix(text, "+"))
	if err != nil || !strings.ContainsAny(strings.ToLower(text), "smhd") {
		return now, fmt.Errorf("%q is not a time such as 18:00 or '2030-05-01 09:00', or a delay such as 2h", text)
	}
	return now.Add(time.Duration(delay)), nil
}
