package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	// A minimal host has no time zone files.
	_ "time/tzdata"
)

// Window is when a reboot may start. The zero Window is always open.
type Window struct {
	// Days are those on which it opens. None means every day.
	Days []time.Weekday `json:"days,omitempty"`
	// Start and End are "15:04" on the zone's clocks. An End that is not after
	// Start is on the next day.
	Start string `json:"start,omitempty"`
	End   string `json:"end,omitempty"`
	Zone  string `json:"time_zone,omitempty"`
}

// parseDay reads a weekday's English name, or its first three or more letters.
func parseDay(name string) (time.Weekday, error) {
	for day := range time.Weekday(7) {
		if len(name) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), strings.ToLower(name)) {
			return day, nil
		}
	}
	return 0, fmt.Errorf(`has %q; write days like ["sat", "sun"]`, name)
}

// checkClock checks a Start or an End.
func checkClock(clock string) error {
	if _, err := time.Parse("15:04", clock); err != nil {
		return fmt.Errorf(`is %q; write a time on the 24-hour clock, such as "02:30"`, clock)
	}
	return nil
}

// checkZone checks a Zone.
func checkZone(zone string) error {
	if _, err := time.LoadLocation(zone); err != nil || zone == "" {
		return fmt.Errorf(`is %q; name a zone such as "Europe/Berlin" or "UTC"`, zone)
	}
	return nil
}

// Check reports a window that lacks a part.
func (w Window) Check() error {
	if w.Start == "" || w.End == "" || w.Zone == "" {
		return errors.New("needs start, end and time_zone")
	}
	return nil
}

// Opens returns the first moment, from now on, at which the window is open.
func (w Window) Opens(now time.Time) time.Time {
	zone, err := time.LoadLocation(w.Zone)
	if w.Start == "" || err != nil {
		return now
	}
	year, month, today := now.In(zone).Date()
	at := func(day int, clock string) time.Time {
		parsed, _ := time.Parse("15:04", clock)
		return time.Date(year, month, day, parsed.Hour(), parsed.Minute(), 0, 0, zone)
	}
	// Comparing on a day without a clock change tells whether it spans midnight.
	startClock, _ := time.Parse("15:04", w.Start)
	endClock, _ := time.Parse("15:04", w.End)
	overnight := 0
	if !endClock.After(startClock) {
		overnight = 1
	}
	for day := today - 1; ; day++ {
		start, end := at(day, w.Start), at(day+overnight, w.End)
		if (len(w.Days) > 0 && !slices.Contains(w.Days, at(day, "12:00").Weekday())) || !end.After(now) || !end.After(start) {
			continue
		}
		if start.After(now) {
			return start
		}
		return now
	}
}
