package lab

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// Story is what `drainhold drain -json` printed.
type Story struct {
	Events  []drain.Event
	Verdict drain.Verdict

	lab *Lab
}

// ReadStory parses a drain's output, and checks that it has no gap, that causes come before their
// effects, and that the only verdict is last.
func (l *Lab) ReadStory(result Result) Story {
	l.Helper()
	story := Story{lab: l}
	for line := range strings.Lines(result.Stdout) {
		var event drain.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			l.Fatalf("line %q is no event: %v", line, err)
		}
		story.Events = append(story.Events, event)
	}
	last := len(story.Events) - 1
	if last < 0 || slices.IndexFunc(story.Events, func(e drain.Event) bool { return e.Verdict != nil }) != last {
		l.Fatalf("want one verdict, on the last line:\n%s%s", result.Stdout, result.Stderr)
	}
	story.Verdict = *story.Events[last].Verdict

	reached := map[string]int{}
	for i, event := range story.Events {
		// A command that stops following makes up its own last line, which has no number.
		if i > 0 && event.Seq != 0 && (event.Seq != story.Events[i-1].Seq+1 || event.Elapsed < story.Events[i-1].Elapsed) {
			l.Errorf("event %d does not follow from the one before:\n%s", event.Seq, result.Stdout)
		}
		if step := stepOf(event); step > 0 {
			if before := reached[event.Alloc.ID]; step < before || (before == 0 && event.Kind != drain.KindFound) {
				l.Errorf("event %d is out of causal order:\n%s", event.Seq, result.Stdout)
			}
			reached[event.Alloc.ID] = step
		}
	}
	return story
}

// stepOf places an event on an allocation's way out, or gives 0 if it may come at any time.
func stepOf(event drain.Event) int {
	switch {
	case event.Kind == drain.KindFound:
		return 1
	case event.Kind == drain.KindStopping:
		return 2
	case event.Kind != drain.KindConfirmed:
		return 0
	case event.Confirmation == drain.Stopped:
		return 3
	case event.Confirmation == drain.Reported:
		return 5
	}
	return 4
}

// Find returns the events of a kind that have the code, or any code if it is empty.
func (s Story) Find(kind drain.Kind, code string) []drain.Event {
	return slices.DeleteFunc(slices.Clone(s.Events), func(e drain.Event) bool { return e.Kind != kind || (code != "" && e.Code != code) })
}

// Want returns the first such event whose message has all the texts, or ends the scenario.
func (s Story) Want(kind drain.Kind, code string, texts ...string) drain.Event {
	s.lab.Helper()
	for _, event := range s.Find(kind, code) {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event.Message, text) }) {
			return event
		}
	}
	s.lab.Fatalf("want a %s %q that says %q:\n%s", kind, code, texts, s)
	return drain.Event{}
}

// WantNo fails the scenario if there is an event of one of these kinds, a slow answer apart.
func (s Story) WantNo(kinds ...drain.Kind) {
	s.lab.Helper()
	for _, kind := range kinds {
		if slices.ContainsFunc(s.Find(kind, ""), func(e drain.Event) bool { return !SlowAnswer(e.Code, e.Message) }) {
			s.lab.Errorf("want no %s:\n%s", kind, s)
		}
	}
}

// String gives one line for each event.
func (s Story) String() string {
	var lines []string
	for _, event := range s.Events {
		words := []string{event.Time.Format("05.000"), string(event.Kind), event.Code}
		if event.Alloc != nil {
			words = append(words, event.Alloc.String())
		}
		lines = append(lines, strings.Join(append(words, event.Message), " "))
	}
	return strings.Join(lines, "\n")
}

// WantVacated checks, without waiting, that the servers and Docker show an empty node that takes
// no work and is not draining.
func (n *Node) WantVacated() {
	l := n.lab
	l.Helper()
	for _, alloc := range n.LiveAllocs() {
		l.Errorf("the servers say that %s is %s", alloc.Name, alloc.ClientStatus)
	}
	for _, container := range n.Containers() {
		if !l.opts.KeepContainers || container.State != "exited" {
			l.Errorf("container %s is %s", container.Names, container.State)
		}
	}
	if info := n.Info(); n.Eligible() || info.DrainStrategy != nil {
		l.Errorf("the node is %s, with drain %+v", info.SchedulingEligibility, info.DrainStrategy)
	}
}

// WantCleanExits checks that each task that started on the node had exited by itself, unkilled,
// when a command ended.
func (n *Node) WantCleanExits(by Result) {
	l := n.lab
	l.Helper()
	events := l.Events().Node(n.Name)
	for _, start := range events.Kind(Started) {
		if exits := events.Alloc(start.Alloc).Task(start.Task).Kind(Exited); len(exits) != 1 || exits[0].Time.After(by.Ended) {
			l.Errorf("want one exit of %s's %s before %s, got %v", start.Job, start.Task, by.Ended, exits)
		}
	}
}

// SlowAnswer reports whether a warning is the one that a busy machine may cause in any scenario.
func SlowAnswer(code, message string) bool {
	return code == "source_unknown" && (strings.Contains(message, "no answer for") || strings.Contains(message, "has not answered for"))
}

// LaunchedAt is Nomad's own time for a task's start, from which it counts the task's health.
// The task records its start later.
func (l *Lab) LaunchedAt(start Event) time.Time {
	l.Helper()
	return l.Alloc(start.Alloc).TaskStates[start.Task].StartedAt
}
