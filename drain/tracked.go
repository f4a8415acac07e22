package drain

import "slices"

// tracked is one allocation with all that is known of it.
type tracked struct {
	Alloc
	firstSeen Instant
	// everSeen is set once a list or the roll has shown it to this process.
	listed, everSeen bool
	// collected is set if a whole list lacks it.
	collected bool
	// onRoll is set while the client's own roll shows it, and dropped once a roll
	// has lacked it since the servers' list did.
	onRoll, dropped bool
	// writtenOff is set if no list can tell of its end, and the roll has to do.
	writtenOff bool
	// moved is set if a drain whose terms still hold made it leave.
	moved bool
	// stays is why the drain under way leaves it where it is, if it does.
	stays string
	// unsaved is set while the journal lacks its latest form, and journalled once it has had any record of it.
	unsaved, journalled bool
	findings            map[string]*finding
	// askedAt is when its record was last asked for, and fetchedAt when one last came by itself.
	askedAt, fetchedAt Instant

	// Each of these is when a condition became true, and zero while it is false.
	hiddenAt   Instant // see hidden
	runningAt  Instant // the servers say that a task runs
	markedAt   Instant // marked for migration, but still wanted
	unwantedAt Instant // no longer wanted
	closedAt   Instant // see closed
	overAt     Instant // see over
	differsAt  Instant // running on one side only

	answers [len(confirmations)]Answer
	// disagreement is what has been reported of the two sides' difference.
	disagreement string
}

// tier orders system jobs within their stage.
func (a Alloc) tier() int {
	if a.stage() == SystemJobs {
		return a.Priority
	}
	return 0
}

// update takes the servers' record. What the witnesses said of an end no longer
// counts once the client reports another.
func (t *tracked) update(alloc Alloc) {
	if alloc.Status == t.Status && slices.EqualFunc(alloc.Tasks, t.Tasks, func(a, b Task) bool { return a.State == b.State }) {
		alloc.GoneFrom = t.GoneFrom
	} else {
		t.closedAt, t.overAt = 0, 0
	}
	alloc.NeverIn, alloc.Serves = t.NeverIn, t.Serves
	t.unsaved = t.unsaved || t.Stranger() || t.Index != alloc.Index
	t.Alloc, t.everSeen, t.collected, t.dropped, t.writtenOff = alloc, true, false, false, false
}

// hidden reports whether the list lacks an allocation that may still be wanted.
func (t *tracked) hidden() bool { return !t.listed && !t.collected && !t.ended() }

// ended reports whether the client has said that every task is dead. The status
// alone does not say so: one failed task makes it final while others have yet to run.
func (a Alloc) ended() bool {
	return a.Status.Final() && !slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.State != TaskDead })
}

// closed reports whether the servers are done with it. Its client may not be.
func (t *tracked) closed() bool {
	return t.collected || (t.listed && (t.Status.Final() || (t.Status.Guessed() && !t.wanted())))
}

// over reports whether its client can start nothing more of it. Only from then on
// does a witness's "gone" count.
func (m *Machine) over(t *tracked) bool {
	switch {
	case m.listRead.gotAt == 0:
		return false
	case t.ended(), t.writtenOff, t.collected && t.dropped:
		return true
	case !t.closed():
		return false
	case t.listed && t.Status.Guessed() && m.nodeRead.gotAt != 0 && !m.node.Ready:
		// A client that is cut off cannot be asked. Back in touch it starts nothing
		// of a lost allocation, but does run a disconnected one's poststop tasks.
		if t.Status == Lost || !slices.ContainsFunc(t.Tasks, func(task Task) bool { return task.Poststop }) {
			return true
		}
	}
	return m.runnerIsDone(t)
}

func (m *Machine) runnerIsDone(t *tracked) bool {
	return slices.ContainsFunc(m.sources, func(s Source) bool { return s.Runner && t.goneFrom(s) })
}

// awaitsRunner reports whether only the client can say if it is over.
func (t *tracked) awaitsRunner() bool { return t.closedAt != 0 && t.overAt == 0 }

// runnerWord returns what the client has said since the servers were done, or nil.
func (m *Machine) runnerWord(t *tracked) *finding {
	for _, source := range m.sources {
		if f := t.findings[source.Name]; source.Runner && t.awaitsRunner() && f != nil && f.askedAt >= t.closedAt {
			return f
		}
	}
	return nil
}

func (t *tracked) confirmed() bool {
	return !slices.ContainsFunc(t.answers[:], func(a Answer) bool { return !a.confirmed() })
}

func (t *tracked) answer(c Confirmation) *Answer {
	return &t.answers[slices.Index(confirmations[:], c)]
}

// mainTasksLive reports whether Nomad has yet to end a task that its kill covers.
// A collected allocation's record is out of date, so there its client's word counts.
func (m *Machine) mainTasksLive(t *tracked) bool {
	word := m.runnerWord(t)
	return slices.ContainsFunc(t.Tasks, func(task Task) bool {
		return !task.Poststop && task.State != TaskDead &&
			(t.listed || (word != nil && slices.ContainsFunc(word.leftovers, func(l Leftover) bool { return l.Task == task.Name })))
	})
}

// judge works out the allocation's five answers.
func (m *Machine) judge(t *tracked) {
	known := m.listRead.gotAt != 0
	since(&t.hiddenAt, known && t.hidden(), m.now)
	since(&t.runningAt, t.listed && t.anyTask(TaskRunning), m.now)
	since(&t.markedAt, t.listed && t.Marked && t.wanted(), m.now)
	since(&t.unwantedAt, known && (t.collected || (!t.hidden() && !t.wanted())), m.now)
	since(&t.closedAt, t.closed(), m.now)
	// A node that is being emptied owes the final status of whatever was seen on it.
	t.writtenOff = t.dropped && (t.writtenOff || m.outSince == 0 || !t.everSeen)
	t.moved = t.moved || (m.run != nil && t.listed && !t.closed())
	over := m.over(t)
	if !over && t.overAt != 0 {
		t.setWitnesses(&t.GoneFrom, nil)
	}
	since(&t.overAt, over, m.now)

	for i := range t.answers {
		t.answers[i] = Unasked
	}
	servers := Gone
	if !over {
		servers = m.stateBeforeEnd(t)
	}
	*t.answer(Stopped), *t.answer(Reported) = servers, servers

	for _, source := range m.sources {
		if source.Advisory || !m.concerns(source, t) {
			continue
		}
		answer := servers
		if over && !t.goneFrom(source) {
			answer = Unknown
		}
		f := t.findings[source.Name]
		if over && f != nil && len(f.leftovers) > 0 {
			if f.doubt == "" && f.askedAt >= t.overAt {
				// It has listed all that is left, so its other confirmations hold.
				answer = Gone
			}
			for _, leftover := range f.leftovers {
				*t.answer(leftover.Blocks) = Left
			}
		}
		for _, c := range source.Confirms {
			*t.answer(c) = t.answer(c).or(answer)
		}
	}
}

// stateBeforeEnd is Left if the servers or the client show that it is not over.
func (m *Machine) stateBeforeEnd(t *tracked) Answer {
	if word := m.runnerWord(t); (word != nil && len(word.leftovers) > 0) || (t.listed && !t.closed()) {
		return Left
	}
	return Unknown
}

// concerns reports whether a witness has a say on what an allocation left: it
// covers it, or has found something of it anyway.
func (m *Machine) concerns(source Source, t *tracked) bool {
	if source.Runner || (source.OnRequest && (!t.moved || !m.terms().WaitReplacements || m.run.doesWithoutReplacement(t))) {
		return false
	}
	if f := t.findings[source.Name]; f != nil && f.leftSince != 0 {
		return true
	}
	return source.covers(t.Alloc)
}
