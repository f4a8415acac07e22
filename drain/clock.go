package drain

import (
	"math"
	"time"
)

// Instant is a moment on the host's boot clock, in nanoseconds. That clock
// never steps and is the same for every process of one boot. Zero means unset.
type Instant int64

// Never is later than every other instant.
const Never Instant = math.MaxInt64

// Add returns the instant d later. Never stays Never.
func (i Instant) Add(d time.Duration) Instant {
	if i == Never || (d > 0 && Instant(d) > Never-i) {
		return Never
	}
	return i + Instant(d)
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// since keeps *start at the moment when a condition last became true, and at
// zero while it is false.
func since(start *Instant, holds bool, now Instant) {
	switch {
	case !holds:
		*start = 0
	case *start == 0:
		*start = now
	}
}

func brief(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
