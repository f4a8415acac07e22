package view

import (
	"fmt"
	"slices"

	"github.com/drainhold/drainhold/drain"
)

// Preview gives a dry run as text. It ends with the times, and with no verdict.
func Preview(preview drain.Preview) string {
	var p page
	p.plan(preview)
	p.add("nothing was changed")
	return p.String()
}

func (p *page) plan(preview drain.Preview) {
	p.heading(fmt.Sprintf("dry run for %s: deadline %s, timeout %s", nodeName(preview.Node), spanOr(preview.Deadline, "none"), spanOr(preview.Timeout, "none")))
	const row = "  %s %-8s %10s %7s %12s"
	const nameCells = 37
	batch := false
	for i, stage := range preview.Stages {
		name := stageName(stage.Stage)
		if stage.Stage == drain.SystemJobs {
			name += fmt.Sprintf(" of priority %d", stage.Priority)
		}
		p.heading(fmt.Sprintf("%d. %s: about %s, at worst %s", i+1, name, span(stage.Expected), spanOr(stage.Worst, "unbounded")))
		p.add(fmt.Sprintf(row, pad("ALLOCATION", nameCells), "TYPE", "TURN AFTER", "DELAY", "LONGEST STOP"))
		for _, alloc := range stage.Allocs {
			kind, never := string(alloc.Type), "?"
			if slices.Contains([]drain.JobType{drain.Batch, drain.Sysbatch}, alloc.Type) {
				never, batch = "its end", batch || alloc.Turn == nil
			} else if kind == "" {
				kind = "?"
			}
			p.add(fmt.Sprintf(row, pad(label(alloc.Ref), nameCells), kind, spanOr(alloc.Turn, never), span(alloc.Delay), span(alloc.LongestStop)))
		}
	}
	if len(preview.Stages) == 0 {
		p.heading("no allocation would have to leave")
	}
	p.fates(preview)
	if len(preview.Ignored) > 0 {
		p.heading("system jobs that would stay")
		for _, ref := range preview.Ignored {
			p.add("  " + label(ref))
		}
	}
	if len(preview.Warnings) > 0 {
		p.add("")
	}
	for _, warning := range preview.Warnings {
		p.say("warning: ", About(warning.Alloc)+warning.Message)
	}
	expected := "expected time: about " + span(preview.Expected)
	if batch {
		expected += ", or longer while batch jobs go on"
	}
	p.heading(expected)
	p.add("worst case: " + spanOr(preview.Worst, "unbounded, since there is no deadline"))
}

var fateHeadings = []struct {
	fate    drain.Fate
	heading string
}{
	{drain.FateNowhere, "has nowhere to go"},
	{drain.FateUnknown, "cannot be foreseen"},
	{drain.FateFinishes, "finishes here"},
	{drain.FateMoves, "moves"},
	{drain.FateStops, "stops, with no replacement"},
}

// fates lists the allocations by what becomes of them, worst first, and what that costs.
func (p *page) fates(preview drain.Preview) {
	var all []drain.PlannedAlloc
	for _, stage := range preview.Stages {
		all = append(all, stage.Allocs...)
	}
	section := func(heading string, says func(drain.PlannedAlloc) string) {
		for _, alloc := range all {
			if what := says(alloc); what != "" {
				if heading != "" {
					p.heading(heading)
				}
				heading = ""
				p.say("  ", About(&alloc.Ref)+what)
			}
		}
	}
	for _, h := range fateHeadings {
		section(h.heading, func(alloc drain.PlannedAlloc) string { return map[drain.Fate]string{alloc.Fate: alloc.Why}[h.fate] })
	}
	section("downtime", func(alloc drain.PlannedAlloc) string {
		switch i := slices.IndexFunc(preview.Outages, func(o drain.Outage) bool { return o.Alloc.ID == alloc.ID }); {
		case i < 0:
			return ""
		case preview.Outages[i].Seconds == nil:
			return "the service is down until the node returns or there is room"
		default:
			return "the service is down for about " + span(*preview.Outages[i].Seconds) + ", plus its own start-up"
		}
	})
	section("data that would be lost", func(alloc drain.PlannedAlloc) string { return alloc.Loses })
}
