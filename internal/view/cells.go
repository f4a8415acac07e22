// Package view renders what the commands show to people: plain lines for a pipe,
// a live table for a terminal, the report and the dry run. Whatever it is given
// passes through text.Clean, and what it adds is ASCII.
package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/text"
)

// pageWidth is the width of the report and the dry run.
const pageWidth = 80

const ellipsis = "..."

// split returns the longest start of s that fits in so many cells, and the rest.
func split(s string, cells int) (head, rest string) {
	rest = s
	for state := -1; rest != ""; {
		_, after, width, next := uniseg.FirstGraphemeClusterInString(rest, state)
		if cells -= width; cells < 0 {
			break
		}
		rest, state = after, next
	}
	return s[:len(s)-len(rest)], rest
}

// cut cleans s, and shortens it to at most so many cells.
func cut(s string, cells int) string {
	s = text.Clean(s)
	head, rest := split(s, cells)
	if rest == "" || cells <= len(ellipsis) {
		return head
	}
	head, _ = split(s, cells-len(ellipsis))
	return head + ellipsis
}

// pad is cut that also fills the cells.
func pad(s string, cells int) string {
	s = cut(s, cells)
	return s + strings.Repeat(" ", max(0, cells-uniseg.StringWidth(s)))
}

// wrap cleans s, and breaks it into lines, at spaces where it can.
func wrap(s string, cells int) []string {
	var lines []string
	for s = text.Clean(s); ; {
		head, rest := split(s, max(cells, 4))
		if rest == "" || head == "" {
			return append(lines, s)
		}
		if space := strings.LastIndexByte(head, ' '); space > 0 && rest[0] != ' ' {
			head, rest = head[:space], s[space:]
		}
		if lines, s = append(lines, head), strings.TrimLeft(rest, " "); s == "" {
			return lines
		}
	}
}

// hang wraps s after a lead of our own, with the later lines indented as far.
func hang(lead, s string, cells int) []string {
	lines := wrap(s, cells-len(lead))
	for i := range lines {
		lines[i], lead = lead+lines[i], strings.Repeat(" ", len(lead))
	}
	return lines
}

// label names an allocation with its ID first, which survives any cut.
func label(ref drain.Ref) string {
	if ref.Job == "" {
		return drain.ShortID(ref.ID)
	}
	return drain.ShortID(ref.ID) + " " + strings.TrimSuffix(ref.String(), " "+drain.ShortID(ref.ID))
}

// About starts a line with its allocation, if it has one.
func About(alloc *drain.Ref) string {
	if alloc == nil {
		return ""
	}
	return alloc.String() + ": "
}

// span gives a time in at most six cells, up to 99 hours.
func span(seconds float64) string {
	if tenths := time.Duration(seconds * float64(time.Second)).Round(100 * time.Millisecond); tenths < 10*time.Second {
		return fmt.Sprintf("%gs", float64(tenths.Milliseconds())/1000)
	}
	return wholeSpan(seconds + 0.5)
}

// wholeSpan is span for a running clock, whose tenths would only flicker.
func wholeSpan(seconds float64) string {
	switch s := int64(seconds); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	default:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	}
}

func spanOr(seconds *float64, none string) string {
	if seconds == nil {
		return none
	}
	return span(*seconds)
}

func stageName(stage drain.Stage) string {
	switch stage {
	case drain.SystemJobs:
		return "system jobs"
	case drain.Plugins:
		return "CSI plugins"
	case drain.Verifying:
		return "final reads"
	}
	return string(stage)
}

func moment(t time.Time) string { return t.Local().Format(time.DateTime) }

// page collects the lines of a report or a dry run.
type page struct{ lines []string }

func (p *page) add(line string) {
	p.lines = append(p.lines, strings.TrimRight(cut(line, pageWidth), " "))
}
func (p *page) say(lead, s string) { p.lines = append(p.lines, hang(lead, s, pageWidth)...) }
func (p *page) String() string     { return strings.Join(p.lines, "\n") + "\n" }

func (p *page) heading(s string) {
	if len(p.lines) > 0 {
		p.add("")
	}
	p.say("", s)
}
