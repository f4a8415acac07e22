package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

const (
	barNameCells = 28
	barCells     = 41
)

// Report gives past drains as text: in full those with a timeline, and the
// others a line each.
func Report(report api.Report) string {
	var p page
	if len(report.Drains) == 0 {
		p.add("no drain is on record")
	}
	listing := false
	for _, d := range report.Drains {
		if d.Timeline != nil {
			p.fullDrain(d)
			continue
		}
		const row = "%-12s  %-19s  %-8s  %6s  %6s  %5s  %s"
		if !listing {
			listing = true
			if len(p.lines) > 0 {
				p.heading("earlier drains")
			}
			p.add(fmt.Sprintf(row, "ID", "STARTED", "CAUSE", "TOOK", "ALLOCS", "HARMS", "OUTCOME"))
		}
		took, allocs, harms, outcome := "", "", "", "not ended"
		if v := d.Verdict; v != nil {
			took, outcome = span(max(0, d.EndedAt.Sub(d.StartedAt).Seconds())), string(v.Outcome)
			allocs, harms = fmt.Sprint(v.Allocations), fmt.Sprint(len(v.Harms))
		}
		p.add(fmt.Sprintf(row, d.ID, moment(d.StartedAt), cause(d), took, allocs, harms, outcome))
	}
	return p.String()
}

func cause(d api.ReportedDrain) string {
	switch {
	case d.Shutdown:
		return "shutdown"
	case d.Cloud:
		return "cloud"
	case d.Adopted:
		return "adopted"
	}
	return "request"
}

func (p *page) fullDrain(d api.ReportedDrain) {
	t := d.Timeline
	p.heading(fmt.Sprintf("drain %s (%s), started %s", d.ID, cause(d), moment(d.StartedAt)))
	if d.Message != "" {
		p.say("message: ", d.Message)
	}
	if i := slices.IndexFunc(t.Events, func(e drain.Event) bool { return e.Verdict != nil }); i >= 0 {
		p.say("verdict: ", t.Events[i].Message)
	} else {
		p.say("verdict: ", "none yet; see `drainhold status`")
	}
	p.bars(t)
	if w := t.Longest; w != nil {
		doing := map[api.Phase]string{
			api.Waiting: "was left running for %s", api.Stopping: "took %s to stop",
			api.Confirming: "took %s from its stop to its last confirmation",
		}[w.Phase]
		p.add("")
		p.say("longest: ", w.Alloc.String()+" "+fmt.Sprintf(cmp.Or(doing, "took %s"), span(w.Seconds)))
	}
	elapsed := func(e drain.Event) string { return fmt.Sprintf("%8s  ", span(e.Elapsed)) }
	p.events("harms", ofKinds(t.Events, drain.KindHarm), elapsed)
	p.events("stalls and cures", ofKinds(t.Events, drain.KindStall, drain.KindCure, drain.KindCleanup), elapsed)
	p.events("warnings", ofKinds(t.Events, drain.KindWarning), elapsed)
	if d.Verdict != nil && len(d.Verdict.Outstanding) > 0 {
		p.heading("outstanding at the verdict")
		for _, item := range d.Verdict.Outstanding {
			p.say("  ", outstandingLine(item))
		}
	}
	// These may belong to another boot, so only the wall clock relates them.
	clock := func(e drain.Event) string { return "  " + e.Time.Local().Format(time.Stamp) + "  " }
	p.steps(d.Steps)
	p.events("the sweep", t.Sweep, clock)
	p.events("the return", t.Return, clock)
}

func ofKinds(events []drain.Event, kinds ...drain.Kind) []drain.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e drain.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

func (p *page) events(heading string, events []drain.Event, when func(drain.Event) string) {
	if len(events) > 0 {
		p.heading(heading)
	}
	for _, event := range events {
		p.say(when(event), eventText(event))
	}
}

func (p *page) bars(t *api.Timeline) {
	if len(t.Allocs) == 0 {
		return
	}
	row := func(name string, bar []byte, took string) {
		p.add(fmt.Sprintf("%s |%s| %7s", pad(name, barNameCells), bar, took))
	}
	p.add("")
	p.add(fmt.Sprintf("%*s0s%*s", barNameCells+2, "", barCells-2, span(t.Seconds)))
	for _, stage := range t.Stages {
		bar := newBar(t.Seconds)
		bar.fill('-', stage.From, stage.To)
		row("stage: "+stageName(stage.Stage), bar.cells, span(stage.To-stage.From))
	}
	for _, alloc := range t.Allocs {
		waiting, stopping, confirming, done := alloc.Bounds(t.Seconds)
		bar := newBar(t.Seconds)
		bar.fill('.', waiting, stopping)
		if done > confirming {
			bar.fill('+', confirming, done)
		}
		if alloc.Stopping != nil {
			bar.fill('#', stopping, confirming)
		}
		row(label(alloc.Ref), bar.cells, spanOr(alloc.Confirmed, "left"))
	}
	p.add(strings.Repeat(" ", barNameCells+2) + ". waiting   # stopping   + being confirmed")
}

// bar maps a drain's time to cells.
type bar struct {
	cells   []byte
	seconds float64
}

func newBar(seconds float64) bar {
	return bar{cells: []byte(strings.Repeat(" ", barCells)), seconds: max(seconds, 0.001)}
}

// fill marks a period, with at least one cell.
func (b bar) fill(mark byte, from, to float64) {
	cell := func(at float64) int { return min(max(0, int(at/b.seconds*barCells+0.5)), barCells) }
	first := min(cell(from), barCells-1)
	for i := first; i < max(cell(to), first+1); i++ {
		b.cells[i] = mark
	}
}
