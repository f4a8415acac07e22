package lab

import (
	"slices"
	"strings"
	"time"
)

const eventFile = "shared/events"

// EventKind is what happened to a task.
type EventKind string

// A task that was killed has no Exited event.
const (
	Started   EventKind = "started"
	Signalled EventKind = "signalled"
	Exited    EventKind = "exited"
)

// Event is a task's own record of its life. It outlasts the container and the guest.
type Event struct {
	Time time.Time
	Kind EventKind
	// Detail names the signal, or says whether the task "stopped" on request or "finished" by itself.
	Detail                 string
	Node, Alloc, Task, Job string
}

// Events is a list of events, oldest first.
type Events []Event

// Events reads what all tasks have recorded so far.
func (l *Lab) Events() Events {
	l.Helper()
	var events Events
	for line := range strings.Lines(readText(l.Path(eventFile))) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole {
			break
		}
		f := strings.SplitN(line, "\t", 7)
		at, err := time.Parse(time.RFC3339Nano, f[0])
		if err != nil || len(f) != 7 {
			l.Fatalf("a task wrote the bad event %q", line)
		}
		events = append(events, Event{at, EventKind(f[1]), f[2], f[3], f[4], f[5], f[6]})
	}
	return events
}

// Kind keeps the events of one kind.
func (e Events) Kind(kind EventKind) Events {
	return e.keep(func(e Event) bool { return e.Kind == kind })
}

// Job keeps the events of the jobs with this name.
func (e Events) Job(name string) Events { return e.keep(func(e Event) bool { return e.Job == name }) }

// Alloc keeps the events of one allocation.
func (e Events) Alloc(id string) Events { return e.keep(func(e Event) bool { return e.Alloc == id }) }

// Task keeps the events of the tasks with this name.
func (e Events) Task(name string) Events { return e.keep(func(e Event) bool { return e.Task == name }) }

// Node keeps the events on the node with this name.
func (e Events) Node(name string) Events { return e.keep(func(e Event) bool { return e.Node == name }) }

func (e Events) keep(match func(Event) bool) Events {
	return slices.DeleteFunc(slices.Clone(e), func(e Event) bool { return !match(e) })
}
