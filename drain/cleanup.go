package drain

import (
	"cmp"
	"slices"
	"time"
)

const (
	// defaultPatience is how long Nomad gets to clear a leftover itself.
	defaultPatience = 2 * time.Second
	// clearAgainAfter leaves a cleared leftover time to vanish from the witness's list.
	clearAgainAfter = 2 * time.Second
	clearTimeout    = 15 * time.Second
)

func (m *Machine) clearLeftovers() {
	if !m.active() || (m.run != nil && m.run.contact() != underWay) {
		return
	}
	for _, t := range m.sorted {
		if m.terms().ignores(t) {
			continue
		}
		for _, source := range m.sources {
			f := t.findings[source.Name]
			if f == nil || f.doubt != "" || source.Runner {
				continue
			}
			for _, leftover := range f.leftovers {
				if m.run != nil && m.run.killIfDue(source, t, f, leftover) {
					continue
				}
				if m.mayClear(source, t, f, leftover) {
					m.clearLeftover(source, t, leftover)
				}
			}
		}
		if m.run != nil {
			m.run.killThroughNomad(t)
		}
	}
}

// mayClear holds the rule that nothing is touched while Nomad wants it, or
// before Nomad has had its own chance.
func (m *Machine) mayClear(source Source, t *tracked, f *finding, leftover Leftover) bool {
	if !leftover.Clearable || t.unwantedAt == 0 || t.hidden() || f.askedAt < t.unwantedAt {
		return false
	}
	// Nothing bounds a poststop task, even where the servers have given up on the client.
	poststop := slices.ContainsFunc(t.Tasks, func(task Task) bool { return task.Poststop && task.Name == leftover.Task })
	if poststop && leftover.Blocks == Stopped && !t.ended() && !t.dropped {
		return false
	}
	if t.overAt == 0 {
		return m.run != nil && leftover.Blocks == Stopped && m.overdue(t)
	}
	if f.askedAt < t.overAt || !m.dueOrWake(f.leftSince.Add(cmp.Or(source.Patience, defaultPatience))) {
		return false
	}
	if leftover.Blocks != Stopped {
		// A volume or a network must not be pulled from under a live task.
		return leftover.Blocks == Deregistered || t.answer(Stopped).confirmed()
	}
	// Without the client's word, it may be in the middle of an orderly stop.
	return t.Status.Final() || m.pastStopTime(t)
}

func (m *Machine) clearLeftover(source Source, t *tracked, leftover Leftover) {
	key := callKey{verb: Clear, subject: source.Name, which: leftover.ID}
	if !m.readyOrWake(key, clearAgainAfter) || !m.recentOrRead() {
		return
	}
	if m.calls[key] == nil {
		m.emit(Event{Kind: KindCleanup, Alloc: t.ref(), Source: source.Name, Message: "clearing a leftover: " + leftover.What})
	}
	if m.run != nil && t.overAt == 0 {
		m.run.watchOf(t).takenOver = true
	}
	m.issue(key, Action{Source: source.Name, Alloc: t.Alloc, Leftover: leftover, Timeout: t.stopTime() + clearTimeout})
}

func (m *Machine) takeClearing(result Result) {
	action := result.Action
	t := m.allocs[action.Alloc.ID]
	if t == nil || result.Err == nil || m.calls[action.key].failures > 1 {
		return
	}
	m.emit(Event{Kind: KindWarning, Code: codeCleanupFailed, Alloc: t.ref(), Source: action.Source,
		Message: "could not clear a leftover (" + action.Leftover.What + "): " + result.Err.Error()})
}
