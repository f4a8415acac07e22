package config

import (
	"testing"
	"time"
)

func TestAWindowOpensByItsOwnZone(t *testing.T) {
	weekend := Window{Days: []time.Weekday{time.Saturday}, Start: "22:00", End: "03:00", Zone: "Europe/Berlin"}
	skipped := Window{Start: "02:00", End: "03:00", Zone: "Europe/Berlin"}
	for _, c := range []struct {
		window    Window
		now, want string
	}{
		{Window{}, "2026-03-25T12:00:00Z", "2026-03-25T12:00:00Z"},
		{weekend, "2026-03-18T12:00:00Z", "2026-03-21T21:00:00Z"},
		{weekend, "2026-03-21T21:00:00Z", "2026-03-21T21:00:00Z"},
		{weekend, "2026-03-22T01:59:00Z", "2026-03-22T01:59:00Z"},
		{weekend, "2026-03-22T02:00:00Z", "2026-03-28T21:00:00Z"},
		// Summer time starts on the 29th, and 02:00 to 03:00 does not happen.
		{weekend, "2026-03-29T01:00:00Z", "2026-04-04T20:00:00Z"},
		{skipped, "2026-03-28T23:00:00Z", "2026-03-30T00:00:00Z"},
	} {
		now, _ := time.Parse(time.RFC3339, c.now)
		if got := c.window.Opens(now).UTC().Format(time.RFC3339); got != c.want {
			t.Errorf("%+v at %s opens at %s, want %s", c.window, c.now, got, c.want)
		}
	}
}
