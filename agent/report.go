package agent

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
)

// Report implements control.Agent.
func (a *Agent) Report(_ context.Context, request control.ReportRequest) (control.Report, error) {
	return reportFrom(a.journal, request)
}

// ReadReport is Report without an agent. It needs no settings, and changes nothing.
func ReadReport(stateDir string, request control.ReportRequest) (control.Report, error) {
	j, err := journal.Peek(stateDir)
	if err != nil {
		return control.Report{}, err
	}
	defer func() { _ = j.Close() }()
	if err := j.Trouble(); err != nil {
		return control.Report{}, fmt.Errorf("%w; run it with sudo, or start the agent", err)
	}
	return reportFrom(j, request)
}

func reportFrom(j *journal.Journal, request control.ReportRequest) (control.Report, error) {
	report := control.Report{Drains: []control.ReportedDrain{}}
	records := j.Drains()
	for i, record := range slices.Backward(records) {
		state := record.State
		if !strings.HasPrefix(state.ID, request.ID) || (request.Shutdowns && !state.Request.Shutdown) {
			continue
		}
		entry := control.ReportedDrain{PastDrain: *pastDrain(record), Adopted: state.Adopted, Message: state.Request.Message}
		if len(report.Drains) < request.Full {
			entry.Timeline = timelineOf(j.EventsOf(record))
			if state.Request.Shutdown || state.Request.ResumeAfterBoot {
				before := uint64(math.MaxUint64)
				if i+1 < len(records) {
					before = records[i+1].First
				}
				addAftermath(entry.Timeline, eventsBetween(j, record.First, before))
			}
		}
		report.Drains = append(report.Drains, entry)
	}
	switch found := len(report.Drains); {
	case request.ID == "", found == 1:
		return report, nil
	case found == 0:
		return report, fmt.Errorf("no drain on record has an ID that starts with %q; `drainhold report` lists them", request.ID)
	default:
		return report, fmt.Errorf("%d drains have an ID that starts with %q; give more of it", found, request.ID)
	}
}

func eventsBetween(j *journal.Journal, after, before uint64) []drain.Event {
	return j.Events(after, int(min(before-1, j.Last())-min(after, j.Last())))
}

// addAftermath picks the sweep and the return from what followed a drain's start.
func addAftermath(t *control.Timeline, events []drain.Event) {
	back := false
	for _, event := range events {
		switch {
		case event.Drain != "", event.Code == "not_clear":
		case event.Source == "sweep" || event.Source == "consul":
			if len(t.Return) == 0 {
				t.Sweep = append(t.Sweep, event)
			}
		case event.Alloc != nil || slices.Contains([]string{"config", "journal", "outbox_overflow", "unsupported", "clear"}, event.Code):
		case back && strings.HasPrefix(event.Code, "shutdown_"):
			// This tells of a later boot.
			return
		default:
			t.Return = append(t.Return, event)
			back = back || event.Code == inServiceCode
		}
	}
}

func timelineOf(events []drain.Event) *control.Timeline {
	t := &control.Timeline{
		Stages: []control.StageSpan{}, Allocs: []control.AllocSpan{},
		Events: []drain.Event{}, Sweep: []drain.Event{}, Return: []drain.Event{},
	}
	place := map[string]int{}
	for _, event := range events {
		t.Seconds = max(t.Seconds, event.Elapsed)
		if len(t.Stages) > 0 {
			t.Stages[len(t.Stages)-1].To = t.Seconds
		}
		var span *control.AllocSpan
		if event.Alloc != nil && place[event.Alloc.ID] > 0 {
			span = &t.Allocs[place[event.Alloc.ID]-1]
		}
		switch {
		case event.Kind == drain.KindStage:
			t.Stages = append(t.Stages, control.StageSpan{Stage: event.Stage, From: event.Elapsed, To: event.Elapsed})
		case event.Kind == drain.KindFound && event.Alloc != nil:
			t.Allocs = append(t.Allocs, control.AllocSpan{Ref: *event.Alloc, Stage: event.Stage, Found: event.Elapsed})
			place[event.Alloc.ID] = len(t.Allocs)
		case span == nil || (event.Kind != drain.KindStopping && event.Kind != drain.KindConfirmed):
			t.Events = append(t.Events, event)
		case event.Kind == drain.KindStopping:
			span.Stopping = &event.Elapsed
		case event.Confirmation == drain.Stopped:
			span.Stopped = &event.Elapsed
		case event.Confirmation == drain.Reported:
			// It is told only once all the others hold.
			span.Confirmed = &event.Elapsed
		}
	}
	t.Longest = longestWait(t)
	return t
}

func longestWait(t *control.Timeline) (longest *control.Wait) {
	for _, span := range t.Allocs {
		waiting, stopping, confirming, done := span.Bounds(t.Seconds)
		if span.Stage != drain.Workloads {
			// The later stages wait for the earlier ones, which are the cause.
			waiting = stopping
		}
		for _, wait := range []control.Wait{
			{Phase: control.Waiting, Seconds: stopping - waiting},
			{Phase: control.Stopping, Seconds: confirming - stopping},
			{Phase: control.Confirming, Seconds: done - confirming},
		} {
			wait.Alloc, wait.Seconds = span.Ref, math.Round(wait.Seconds*1000)/1000
			if wait.Seconds > 0 && (longest == nil || wait.Seconds > longest.Seconds) {
				longest = &wait
			}
		}
	}
	return longest
}
