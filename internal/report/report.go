// Package report tells past drains from the journal.
package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
)

// Request picks drains.
type Request struct {
	ID        string
	Shutdowns bool
	Full      int
}

// Read is From without an agent. It changes nothing.
func Read(stateDir string, request Request) (api.Report, error) {
	j, err := journal.Peek(stateDir)
	if err != nil {
		return api.Report{}, err
	}
	defer func() { _ = j.Close() }()
	if err := j.Trouble(); err != nil {
		return api.Report{}, fmt.Errorf("%w; run it with sudo, or start the agent", err)
	}
	return From(j, request)
}

// From lists the drains that a request picks, newest first.
func From(j *journal.Journal, request Request) (api.Report, error) {
	report := api.Report{Drains: []api.ReportedDrain{}}
	records := life.Stories(j.OwnDrains())
	for i, record := range slices.Backward(records) {
		state := record.State
		named := slices.ContainsFunc(append(record.Sequels, state.ID), func(id string) bool { return strings.HasPrefix(id, request.ID) })
		if !named || (request.Shutdowns && !state.Request.Shutdown) {
			continue
		}
		entry := api.ReportedDrain{PastDrain: *Summary(record.Record), Adopted: state.Adopted, Cloud: state.Request.Notice, Message: state.Request.Message}
		for _, s := range record.Steps {
			entry.Steps = append(entry.Steps, api.StepResult{
				Name: s.Name, When: string(s.When), Outcome: s.Outcome, Message: s.Message, Unit: s.Unit, ExitStatus: s.Status, StartedAt: s.StartedAt, Seconds: s.Seconds,
			})
		}
		if len(report.Drains) < request.Full {
			entry.Timeline = timelineOf(j.EventsOf(record.Record))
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

// Summary is a drain without its timeline.
func Summary(record journal.Record) *api.PastDrain {
	return &api.PastDrain{
		ID: record.State.ID, Shutdown: record.State.Request.Shutdown,
		StartedAt: record.StartedAt, EndedAt: record.EndedAt, Verdict: record.State.Verdict,
	}
}

func eventsBetween(j *journal.Journal, after, before uint64) []drain.Event {
	return j.Events(after, int(min(before-1, j.Last())-min(after, j.Last())))
}

// addAftermath picks the sweep and the return from what followed a drain's start.
func addAftermath(t *api.Timeline, events []drain.Event) {
	back := false
	for _, event := range events {
		switch {
		case event.Drain != "", event.Code == "not_clear", event.Code == "recheck", strings.HasPrefix(event.Code, "step_"):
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
			back = back || event.Code == "in_service"
		}
	}
}

func timelineOf(events []drain.Event) *api.Timeline {
	t := &api.Timeline{
		Stages: []api.StageSpan{}, Allocs: []api.AllocSpan{},
		Events: []drain.Event{}, Sweep: []drain.Event{}, Return: []drain.Event{},
	}
	place := map[string]int{}
	for _, event := range events {
		t.Seconds = max(t.Seconds, event.Elapsed)
		if len(t.Stages) > 0 {
			t.Stages[len(t.Stages)-1].To = t.Seconds
		}
		var span *api.AllocSpan
		if event.Alloc != nil && place[event.Alloc.ID] > 0 {
			span = &t.Allocs[place[event.Alloc.ID]-1]
		}
		switch {
		case event.Kind == drain.KindStage:
			t.Stages = append(t.Stages, api.StageSpan{Stage: event.Stage, From: event.Elapsed, To: event.Elapsed})
		case event.Kind == drain.KindFound && event.Alloc != nil:
			t.Allocs = append(t.Allocs, api.AllocSpan{Ref: *event.Alloc, Stage: event.Stage, Found: event.Elapsed})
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

func longestWait(t *api.Timeline) (longest *api.Wait) {
	for _, span := range t.Allocs {
		waiting, stopping, confirming, done := span.Bounds(t.Seconds)
		if span.Stage != drain.Workloads {
			// The later stages wait for the earlier ones, which are the cause.
			waiting = stopping
		}
		for _, wait := range []api.Wait{
			{Phase: api.Waiting, Seconds: stopping - waiting},
			{Phase: api.Stopping, Seconds: confirming - stopping},
			{Phase: api.Confirming, Seconds: done - confirming},
		} {
			wait.Alloc, wait.Seconds = span.Ref, math.Round(wait.Seconds*1000)/1000
			if wait.Seconds > 0 && (longest == nil || wait.Seconds > longest.Seconds) {
				longest = &wait
			}
		}
	}
	return longest
}
