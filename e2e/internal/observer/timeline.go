package observer

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// Timeline is a list of drainhold's events.
type Timeline []drain.Event

// ParseTimeline reads the whole lines of what a command with -json has printed.
func ParseTimeline(l *lab.Lab, output string) (events Timeline) {
	l.Helper()
	for line := range strings.Lines(output[:strings.LastIndexByte(output, '\n')+1]) {
		var event drain.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			l.Fatalf("%q is no event: %v", line, err)
		}
		events = append(events, event)
	}
	return events
}

// Keep returns the events that match.
func (t Timeline) Keep(match func(drain.Event) bool) Timeline {
	return slices.DeleteFunc(slices.Clone(t), func(e drain.Event) bool { return !match(e) })
}

// Of keeps the events of one drain.
func (t Timeline) Of(id string) Timeline {
	return t.Keep(func(e drain.Event) bool { return e.Drain == id })
}

// Code keeps the events with a code.
func (t Timeline) Code(code string) Timeline {
	return t.Keep(func(e drain.Event) bool { return e.Code == code })
}

// Last returns the newest event, or the zero one.
func (t Timeline) Last() (last drain.Event) {
	if len(t) > 0 {
		last = t[len(t)-1]
	}
	return last
}

// Equal reports whether two timelines agree in every field.
func (t Timeline) Equal(other Timeline) bool {
	return slices.EqualFunc(t, other, func(a, b drain.Event) bool { return reflect.DeepEqual(a, b) })
}

// Flaws lists where the timeline of a drain that ended clear repeats a step or lacks one.
func (t Timeline) Flaws(allocIDs ...string) (flaws []string) {
	steps := map[string]int{}
	for _, event := range t {
		step := strings.TrimSpace(fmt.Sprintf("%s %s", event.Kind, event.Confirmation))
		switch event.Kind {
		case drain.KindFound, drain.KindStopping, drain.KindConfirmed:
			step += " of " + event.Alloc.ID
		case drain.KindStage:
			step += " " + string(event.Stage)
		case drain.KindStarted, drain.KindVerdict:
		default:
			continue
		}
		if steps[step]++; steps[step] == 2 {
			flaws = append(flaws, "repeated: "+step)
		}
	}
	wanted := []string{string(drain.KindStarted), string(drain.KindVerdict)}
	for _, id := range allocIDs {
		wanted = append(wanted, "found of "+id, "confirmed stopped of "+id, "confirmed reported of "+id)
	}
	for _, step := range wanted {
		if steps[step] == 0 {
			flaws = append(flaws, "missing: "+step)
		}
	}
	return flaws
}

func (t Timeline) String() string {
	var text strings.Builder
	for _, event := range t {
		fmt.Fprintf(&text, "%4d %6.1fs %s %s ", event.Seq, event.Elapsed, event.Kind, event.Code)
		if event.Alloc != nil {
			fmt.Fprintf(&text, "%s: ", event.Alloc)
		}
		fmt.Fprintln(&text, event.Message)
		if event.Verdict != nil {
			for _, item := range event.Verdict.Outstanding {
				fmt.Fprintf(&text, "     %s (%s): %v %s\n", item.State, item.Source, item.Alloc, item.What)
			}
		}
	}
	return text.String()
}
