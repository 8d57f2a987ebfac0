package node

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const minutesPerDay = 24 * 60

// week is a set of spans of local time. The empty one holds every time.
type week []span

// span starts on a day at a minute, and may reach into the next day.
type span struct {
	day         time.Weekday
	from, until int
}

func (w week) holds(t time.Time) bool {
	minute := t.Hour()*60 + t.Minute()
	return len(w) == 0 || slices.ContainsFunc(w, func(s span) bool {
		since := int(t.Weekday()-s.day+7)%7*minutesPerDay + minute
		return s.from <= since && since < s.until
	})
}

// parseWeek reads entries such as "Mon-Fri 18:00-08:00", "Sat-Sun" and "22-6".
func parseWeek(entries []string) (w week, _ error) {
	for _, entry := range entries {
		bad := fmt.Errorf("cannot read the hours %q: write days, times or both, as in \"Mon-Fri 18:00-08:00\"", entry)
		text := strings.NewReplacer("–", "-", " - ", "-", ", ", ",").Replace(strings.ToLower(entry))
		words := strings.Fields(text)
		days, from, until := []time.Weekday{0, 1, 2, 3, 4, 5, 6}, 0, minutesPerDay
		if len(words) == 0 {
			return nil, bad
		}
		if named := parseDays(words[0]); named != nil {
			days, words = named, words[1:]
		}
		if len(words) > 0 {
			start, end, _ := strings.Cut(words[0], "-")
			if from, until = parseMinute(start), parseMinute(end); len(words) > 1 || from < 0 || until < 0 || from == minutesPerDay {
				return nil, bad
			}
		}
		if until <= from {
			until += minutesPerDay
		}
		for _, day := range days {
			w = append(w, span{day, from, until})
		}
	}
	return w, nil
}

// parseDays returns nil if the text is not days.
func parseDays(text string) (days []time.Weekday) {
	find := func(name string) time.Weekday {
		for day := range time.Weekday(7) {
			if len(name) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), name) {
				return day
			}
		}
		return -1
	}
	for part := range strings.SplitSeq(text, ",") {
		start, end, ranged := strings.Cut(part, "-")
		if !ranged {
			end = start
		}
		first, last := find(start), find(end)
		if first < 0 || last < 0 {
			return nil
		}
		for i := range (last-first+7)%7 + 1 {
			days = append(days, (first+i)%7)
		}
	}
	return days
}

// parseMinute returns -1 if the text is no time of day.
func parseMinute(text string) int {
	if text == "24" || text == "24:00" {
		return minutesPerDay
	}
	for _, layout := range []string{"15:04", "15", "3:04pm", "3pm"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.Hour()*60 + t.Minute()
		}
	}
	return -1
}
