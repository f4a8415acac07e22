package view

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/text"
)

// EventLines gives an event as plain lines: one, but for a verdict, which comes
// after its harms and what is outstanding.
func EventLines(event drain.Event) []string {
	if event.Verdict == nil {
		return []string{fmt.Sprintf("%6.1fs  %s", event.Elapsed, text.Clean(eventText(event)))}
	}
	var lines []string
	for _, harm := range event.Verdict.Harms {
		lines = append(lines, text.Clean("harm: "+About(&harm.Alloc)+harm.Message))
	}
	for _, item := range event.Verdict.Outstanding {
		if item.Alloc == nil || !slices.ContainsFunc(event.Verdict.Staying, func(stay drain.Stay) bool { return stay.Alloc.ID == item.Alloc.ID }) {
			lines = append(lines, outstandingLine(item))
		}
	}
	for _, stay := range event.Verdict.Staying {
		lines = append(lines, text.Clean("stays: "+About(&stay.Alloc)+stay.Reason))
	}
	return append(lines, text.Clean(event.Message))
}

func eventText(event drain.Event) string {
	kind := ""
	switch event.Kind {
	case drain.KindWarning, drain.KindHarm, drain.KindStall, drain.KindCure:
		kind = string(event.Kind) + ": "
	}
	return kind + About(event.Alloc) + event.Message
}

func outstandingLine(item drain.Outstanding) string {
	return text.Clean(fmt.Sprintf("%s (%s): %s%s", item.State, item.Source, About(item.Alloc), item.What))
}

// StatusLines gives a status as plain lines.
func StatusLines(status api.Status) []string {
	lines := []string{headline(status)}
	for _, problem := range status.Problems {
		lines = append(lines, "problem: "+problem)
	}
	for _, row := range status.Rows {
		lines = append(lines, fmt.Sprintf("  %s: %s", row.Ref, rowState(row)))
	}
	lines = append(lines, asides(status)...)
	for i := range lines {
		lines[i] = text.Clean(lines[i])
	}
	return lines
}

func headline(status api.Status) string {
	if status.Node == nil {
		return status.Summary
	}
	return nodeName(*status.Node) + ": " + status.Summary
}

func nodeName(node drain.Node) string {
	return fmt.Sprintf("node %s (%s)", node.Name, drain.ShortID(node.ID))
}

func rowState(row drain.Row) string {
	switch {
	case row.Disagreement != "":
		return "disagreement: " + row.Disagreement
	case row.WaitsFor == "":
		return "confirmed gone"
	}
	return row.WaitsFor
}

// reason is the message with which the node was taken out of service, if any.
func reason(status api.Status) []string {
	if status.Node == nil || status.Node.Message == "" {
		return nil
	}
	return []string{"message: " + status.Node.Message}
}

// asides are the node's message, its fleet slot and its last drain, as far as it has them.
func asides(status api.Status) []string {
	lines := reason(status)
	if turn := status.Fleet; turn != nil && turn.Held {
		lines = append(lines, fmt.Sprintf("fleet slot: held in group %s since %s (waited %s)", turn.Group, moment(turn.Since), wholeSpan(turn.Waited)))
	} else if turn != nil {
		lines = append(lines, fmt.Sprintf("fleet slot: waiting in group %s for %s", turn.Group, wholeSpan(turn.Waited)))
	}
	if last := status.LastDrain; last != nil && last.Verdict != nil {
		lines = append(lines, fmt.Sprintf("last drain: %s, at %s", last.Verdict.Outcome, moment(last.EndedAt)))
	}
	return lines
}

// WriteLines writes lines that this package has made.
func WriteLines(w io.Writer, lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}

// Changes prints, of a series of statuses, only what is new.
type Changes struct {
	Out io.Writer
	// JSON prints the whole status after each change, and not just the new lines.
	JSON bool

	rows  []drain.Row
	lines []string
	state string
}

// Show prints a status unless only its clocks have moved.
func (c *Changes) Show(status api.Status) error {
	if c.JSON {
		state := withoutClocks(status)
		if state == c.state {
			return nil
		}
		c.state = state
		return text.WriteJSON(c.Out, status)
	}
	lines := StatusLines(status)
	news := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(c.lines, line) })
	for _, line := range c.lines {
		if problem, ok := strings.CutPrefix(line, "problem: "); ok && !slices.Contains(lines, line) {
			news = append(news, "no longer a problem: "+problem)
		}
	}
	c.lines = lines
	// A status without the node tells nothing of its allocations.
	if status.Node != nil {
		for _, old := range c.rows {
			if old.WaitsFor != "" && !slices.ContainsFunc(status.Rows, func(row drain.Row) bool { return row.ID == old.ID }) {
				news = append(news, text.Clean(fmt.Sprintf("  %s: no longer listed", old.Ref)))
			}
		}
		c.rows = status.Rows
	}
	return WriteLines(c.Out, news)
}

func withoutClocks(status api.Status) string {
	status.Age, status.Rows = 0, slices.Clone(status.Rows)
	for i := range status.Rows {
		status.Rows[i].TimeLeft = nil
	}
	if status.Drain != nil {
		progress := *status.Drain
		progress.Elapsed, progress.DeadlineIn, progress.TimeoutIn = 0, nil, nil
		status.Drain = &progress
	}
	if status.Fleet != nil {
		turn := *status.Fleet
		turn.Waited = 0
		status.Fleet = &turn
	}
	var state strings.Builder
	_ = text.WriteJSON(&state, status)
	return state.String()
}
