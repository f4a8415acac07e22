package drain

import (
	"slices"
	"time"
)

// disagreeFor is how long the two sides must differ before that is reported:
// a task that has just started or ended differs for a moment.
const disagreeFor = 15 * time.Second

// difference describes an allocation that is running on one side only.
func (m *Machine) difference(t *tracked) string {
	running, sure := "", true
	looked := false
	for _, source := range m.sources {
		if !slices.Contains(source.Confirms, Stopped) || !m.concerns(source, t) {
			continue
		}
		f := t.findings[source.Name]
		if f == nil || f.askedAt < t.overAt || f.doubt != "" || f.note != "" {
			sure = false
			continue
		}
		looked = true
		if i := slices.IndexFunc(f.leftovers, func(l Leftover) bool { return l.Blocks == Stopped }); i >= 0 {
			running = f.leftovers[i].What
		}
	}
	switch {
	case running != "" && t.collected:
		return "the servers have no record of it, but " + running
	case running != "" && (t.overAt != 0 || t.Status.Guessed()):
		return "the servers say " + string(t.Status) + ", but " + running
	case running == "" && looked && sure && t.listed && t.Status == Running && t.anyTask(TaskRunning) && m.lookedSince(t, t.runningAt):
		return "the servers say running, but nothing of it runs on this host"
	}
	return ""
}

// lookedSince reports whether every witness of processes has answered since a moment.
func (m *Machine) lookedSince(t *tracked, from Instant) bool {
	return !slices.ContainsFunc(m.sources, func(s Source) bool {
		f := t.findings[s.Name]
		return slices.Contains(s.Confirms, Stopped) && m.concerns(s, t) && (f == nil || f.askedAt < from)
	})
}

// compare reports each lasting difference between the servers and the host, and its end.
func (m *Machine) compare() {
	for _, t := range m.sorted {
		difference := m.difference(t)
		since(&t.differsAt, difference != "", m.now)
		switch {
		case difference == "" && t.disagreement != "":
			t.disagreement = ""
			m.emit(Event{Kind: KindNotice, Code: codeAgreement, Alloc: t.ref(), Message: "the servers and the host agree again"})
		case difference != "" && t.disagreement == "" && !m.differsUnread(t) && m.lookedSince(t, t.differsAt.Add(disagreeFor)):
			t.disagreement = difference
			m.emit(Event{Kind: KindWarning, Code: codeDisagreement, Alloc: t.ref(), Message: difference})
		}
	}
}
