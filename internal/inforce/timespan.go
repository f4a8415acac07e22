package inforce

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	spanPart  = regexp.MustCompile(`^\s*(\d*\.?\d+)\s*(\pL*)`)
	spanUnits = map[string]time.Duration{
		"us": time.Microsecond, "usec": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond, "msec": time.Millisecond,
		"": time.Second, "s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
		"M": 30 * day, "month": 30 * day, "months": 30 * day, "y": 365 * day, "year": 365 * day, "years": 365 * day,
	}
)

// timeSpan reads systemd's notation, such as "900" or "1h 30min". Months and years are rounded.
func timeSpan(text string) (span time.Duration, valid bool) {
	if text = strings.TrimSpace(text); text == "infinity" {
		return math.MaxInt64, true
	}
	var sum float64
	for valid = text != ""; valid && text != ""; {
		part := spanPart.FindStringSubmatch(text)
		if part == nil {
			return 0, false
		}
		count, _ := strconv.ParseFloat(part[1], 64)
		unit, known := spanUnits[part[2]]
		sum, text, valid = sum+count*float64(unit), text[len(part[0]):], known
	}
	return time.Duration(min(sum, math.MaxInt64/2)), valid
}
