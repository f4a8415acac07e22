package drain

import (
	"slices"
	"time"
)

// overdueAfter is the slack on top of an allocation's own stop time.
const overdueAfter = 5 * time.Second

// tracked is one allocation with all that is known of it.
type tracked struct {
	Alloc
	firstSeen          Instant
	listed, everListed bool
	// collected is set if a whole list lacks it.
	collected bool
	// wasEnded is what ended said at the last step.
	wasEnded bool
	// onRoll is set while the client's own roll shows it.
	onRoll   bool
	findings map[string]*finding

	// Each of these is when a condition became true, and zero while it is false.
	hiddenAt   Instant // see hidden
	runningAt  Instant // the servers say that a task runs
	markedAt   Instant // marked for migration, but still wanted
	unwantedAt Instant // no longer wanted
	overAt     Instant // the servers have nothing more to tell
	differsAt  Instant // running on one side only

	answers [len(confirmations)]Answer
	// disagreement is what has been reported of the two sides' difference.
	disagreement string
}

// finding is one witness's latest word on one allocation.
type finding struct {
	askedAt   Instant
	leftovers []Leftover
	// leftSince is when the witness first had leftovers after the allocation's end.
	leftSince Instant
	doubt     string
	note      string
}

// tier orders system jobs within their stage.
func (a Alloc) tier() int {
	if a.stage() == SystemJobs {
		return a.Priority
	}
	return 0
}

// hidden reports whether the list lacks an allocation that may still be wanted.
func (t *tracked) hidden() bool { return !t.listed && !t.collected && !t.ended() }

// ended reports whether the client has said that nothing of it runs. One failed
// task makes the status final while others still do.
func (a Alloc) ended() bool { return a.Status.Final() && !a.anyTask(TaskRunning) }

func (t *tracked) confirmed() bool {
	return !slices.ContainsFunc(t.answers[:], func(a Answer) bool { return !a.confirmed() })
}

func (t *tracked) answer(c Confirmation) *Answer {
	return &t.answers[slices.Index(confirmations[:], c)]
}

// mainTasksLive reports whether Nomad has yet to end a task that its kill covers.
func (t *tracked) mainTasksLive() bool {
	return slices.ContainsFunc(t.Tasks, func(task Task) bool { return !task.Poststop && task.State != TaskDead })
}

// pastStopTime reports whether Nomad has had all the time that a stop may take.
func (m *Machine) pastStopTime(t *tracked) bool {
	return t.unwantedAt != 0 && m.due(t.unwantedAt.Add(t.stopTime()+overdueAfter))
}

// overdue reports whether a stop should have ended by now. Nothing bounds a
// poststop task, so one that runs long is not overdue.
func (m *Machine) overdue(t *tracked) bool {
	return t.overAt == 0 && t.listed && t.mainTasksLive() && m.pastStopTime(t)
}

// over reports whether only the host's evidence is still needed.
func (m *Machine) over(t *tracked) bool {
	switch {
	case m.listRead.gotAt == 0:
		return false
	case t.collected:
		return true
	case !t.listed:
		// The journal may outlast both the servers' record and the client's.
		return t.ended() || (!t.everListed && !t.Stranger() && m.rollTaken() && !t.onRoll)
	case t.Status.Guessed():
		return !t.wanted()
	case !t.ended():
		return false
	}
	// One failed task makes the status final. A pending one is then either in
	// its shutdown_delay or will never start.
	return !t.anyTask(TaskPending) || m.pastStopTime(t)
}

// judge works out the allocation's five answers.
func (m *Machine) judge(t *tracked) {
	known := m.listRead.gotAt != 0
	since(&t.hiddenAt, known && t.hidden(), m.now)
	since(&t.runningAt, t.listed && t.anyTask(TaskRunning), m.now)
	since(&t.markedAt, t.listed && t.Marked && t.wanted(), m.now)
	since(&t.unwantedAt, known && (t.collected || (!t.hidden() && !t.wanted())), m.now)
	if t.ended() != t.wasEnded {
		// What the witnesses saw under the servers' guess predates the real end.
		t.wasEnded, t.overAt = t.ended(), 0
	}
	since(&t.overAt, m.over(t), m.now)

	for i := range t.answers {
		t.answers[i] = Unasked
	}
	servers := Gone
	if t.overAt == 0 {
		servers = Left
		if !t.listed {
			servers = Unknown
		}
	}
	*t.answer(Stopped), *t.answer(Reported) = servers, servers

	for _, source := range m.sources {
		if source.Advisory || !m.concerns(source, t) {
			continue
		}
		f, answer := t.findings[source.Name], Gone
		switch {
		case t.overAt == 0:
			answer = servers
		case f == nil || f.doubt != "" || f.askedAt < t.overAt:
			answer = Unknown
		}
		for _, c := range source.Confirms {
			*t.answer(c) = t.answer(c).or(answer)
		}
		if f == nil || t.overAt == 0 {
			continue
		}
		for _, leftover := range f.leftovers {
			*t.answer(leftover.Blocks) = Left
		}
	}
}

// concerns reports whether a witness has a say on an allocation: it covers it,
// or has found something of it anyway.
func (m *Machine) concerns(source Source, t *tracked) bool {
	if source.OnRequest && (m.run == nil || !m.run.Request.WaitReplacements) {
		return false
	}
	if f := t.findings[source.Name]; f != nil && f.leftSince != 0 {
		return true
	}
	return source.Covers != nil && source.Covers(t.Alloc)
}

// forget drops allocations of which neither the servers nor the host has a trace.
func (m *Machine) forget() {
	m.sorted = slices.DeleteFunc(m.sorted, func(t *tracked) bool {
		if t.listed || t.onRoll || !m.goneFromHost(t) {
			return false
		}
		delete(m.allocs, t.ID)
		if !t.Stranger() {
			m.work.Forget = append(m.work.Forget, t.ID)
		}
		return true
	})
}

func (m *Machine) goneFromHost(t *tracked) bool {
	from := t.overAt
	if from == 0 && m.rollTaken() {
		// The list may never tell of a hidden one, but the client has dropped it.
		from = t.hiddenAt
	}
	if from == 0 || !m.rollTriedSince(from) {
		return false
	}
	return !slices.ContainsFunc(m.sources, func(source Source) bool {
		if source.Advisory || !m.concerns(source, t) {
			return false
		}
		f := t.findings[source.Name]
		if f != nil && (f.leftSince != 0 || f.doubt != "") {
			return true
		}
		// Only a census asks about an allocation that is not over.
		asked := m.watches(source) && (t.overAt != 0 || (source.Local && source.Census))
		return asked && (f == nil || f.askedAt < from)
	})
}
