package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/text"
)

// Frame is the room that a table has.
type Frame struct {
	Width int
	// Height is zero for no limit.
	Height int
	Colour bool
}

const (
	// answerCells is the five confirmations and the time left, with their gaps.
	answerCells = len(" st rm dr rl rp   LEFT ")
	// narrowest is the least width at which the columns make sense.
	narrowest = 44
	// mostNotes keeps the node's own troubles from crowding out the rows.
	mostNotes = 3

	legend = "st stopped, rm removed, dr deregistered, rl released, rp reported"
)

var columns = [...]drain.Confirmation{drain.Stopped, drain.Removed, drain.Deregistered, drain.Released, drain.Reported}

// The SGR codes of the colours.
const (
	bold   = "1"
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
)

func (f Frame) paint(code, s string) string {
	if !f.Colour {
		return s
	}
	return "\x1b[" + code + "m" + s + "\x1b[0m"
}

// Table gives a status as lines that fit the frame. Where the height is short,
// texts are cut first, and then the rows that matter least are only counted.
func (f Frame) Table(status api.Status) []string {
	rows := slices.Clone(status.Rows)
	slices.SortStableFunc(rows, func(a, b drain.Row) int { return cmp.Compare(standingOf(a), standingOf(b)) })
	var lines []string
	for _, mode := range []struct{ wrapHead, wrapRows bool }{{true, true}, {true, false}, {false, false}} {
		lines = append(f.head(status, mode.wrapHead), f.body(rows, mode.wrapRows)...)
		if f.Height == 0 || len(lines) <= f.Height {
			return lines
		}
	}
	if len(rows) == 0 {
		return lines[:f.Height]
	}
	// The legend and the count take a line each.
	shown := max(0, len(rows)-(len(lines)-f.Height)-1)
	lines = append(lines[:max(0, len(lines)-1-(len(rows)-shown))], cut(tally(rows[shown:]), f.Width), lines[len(lines)-1])
	return lines[:min(len(lines), f.Height)]
}

func (f Frame) head(status api.Status, wrapped bool) []string {
	var lines []string
	add := func(code, s string) {
		parts := wrap(s, f.Width)
		if !wrapped {
			parts = []string{cut(s, f.Width)}
		}
		for _, part := range parts {
			lines = append(lines, f.paint(code, part))
		}
	}
	if d := status.Drain; d != nil && status.Node != nil {
		left := len(slices.DeleteFunc(slices.Clone(status.Rows), func(row drain.Row) bool { return standingOf(row) >= confirmed }))
		add(bold, fmt.Sprintf("draining (%s): %d of %d left on %s", stageName(d.Stage), left, len(status.Rows), nodeName(*status.Node)))
		add(faint, wholeSpan(d.Elapsed)+" so far; "+countdown("deadline", d.DeadlineIn)+"; "+countdown("timeout", d.TimeoutIn))
		for _, line := range reason(status) {
			add(faint, line)
		}
	} else {
		add(bold, headline(status))
		for _, aside := range asides(status) {
			add(faint, aside)
		}
	}
	var notes []string
	for _, item := range status.Outstanding {
		if item.Alloc == nil && item.State == drain.Unknown {
			notes = append(notes, outstandingLine(item))
		}
	}
	for _, problem := range status.Problems {
		notes = append(notes, "problem: "+problem)
	}
	if !wrapped && len(notes) > mostNotes {
		notes = append(notes[:mostNotes-1], fmt.Sprintf("and %d more problems; see `drainhold status`", len(notes)-mostNotes+1))
	}
	for _, note := range notes {
		add(yellow, note)
	}
	return lines
}

func countdown(what string, seconds *float64) string {
	switch {
	case seconds == nil:
		return "no " + what
	case *seconds <= 0:
		return "the " + what + " has passed"
	}
	return what + " in " + wholeSpan(*seconds)
}

func (f Frame) body(rows []drain.Row, wrapped bool) []string {
	if len(rows) == 0 {
		return nil
	}
	var lines []string
	if f.Width < narrowest {
		for _, row := range rows {
			lines = append(lines, cut(drain.ShortID(row.ID)+" "+awaited(row), f.Width))
		}
		return append(lines, f.paint(faint, cut("widen the window for more", f.Width)))
	}
	nameCells := len("ALLOCATION")
	for _, row := range rows {
		nameCells = max(nameCells, uniseg.StringWidth(text.Clean(label(row.Ref))))
	}
	nameCells = min(nameCells, (f.Width-answerCells)/2)
	textCells := f.Width - answerCells - nameCells
	lines = append(lines, f.paint(bold, pad("ALLOCATION", nameCells)+" st rm dr rl rp   LEFT WAITS FOR"))
	for _, row := range rows {
		line, left := pad(label(row.Ref), nameCells), ""
		for _, confirmation := range columns {
			line += " " + f.answer(row.Confirmations[confirmation])
		}
		if row.TimeLeft != nil {
			left = wholeSpan(*row.TimeLeft)
		}
		line += fmt.Sprintf(" %6.6s ", left)
		parts := wrap(awaited(row), textCells)
		if !wrapped {
			parts = []string{cut(awaited(row), textCells)}
		}
		for _, part := range parts {
			lines, line = append(lines, line+part), strings.Repeat(" ", nameCells+answerCells)
		}
	}
	return append(lines, f.paint(faint, cut(legend, f.Width)))
}

func (f Frame) answer(answer drain.Answer) string {
	switch answer {
	case drain.Gone:
		return f.paint(green, "ok")
	case drain.Left:
		return f.paint(yellow, "..")
	case drain.Unasked:
		return f.paint(faint, " -")
	}
	return f.paint(red, "??")
}

// awaited drops the words that the column's heading already says.
func awaited(row drain.Row) string {
	return strings.TrimPrefix(strings.TrimPrefix(rowState(row), "it waits for "), "it is ")
}

// standing orders the rows: what most needs the operator's eye comes first.
type standing int

const (
	unknown standing = iota
	leaving
	waiting
	confirmed
	ignored
)

func standingOf(row drain.Row) standing {
	switch {
	case row.Ignored:
		return ignored
	case row.WaitsFor == "" && row.Disagreement == "":
		return confirmed
	case row.Disagreement != "", slices.ContainsFunc(columns[:], func(c drain.Confirmation) bool { return row.Confirmations[c] == drain.Unknown }):
		return unknown
	case row.Stopping, row.Status.Final(), row.Status.Guessed():
		return leaving
	}
	return waiting
}

func tally(rows []drain.Row) string {
	var counts [ignored + 1]int
	for _, row := range rows {
		counts[standingOf(row)]++
	}
	var parts []string
	for i, name := range [...]string{"unknown", "leaving", "waiting", "confirmed gone", "ignored"} {
		if counts[i] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[i], name))
		}
	}
	return fmt.Sprintf("and %d more: %s", len(rows), strings.Join(parts, ", "))
}
