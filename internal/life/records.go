package life

import (
	"slices"

	"github.com/drainhold/drainhold/drain"
)

// Ticket says where a drain's events are.
type Ticket struct {
	DrainID string
	// After is the sequence number before its first.
	After uint64
}

// Ticket returns the drain's.
func (r Record) Ticket() Ticket { return Ticket{r.State.ID, r.First - 1} }

// Story is a drain as it is shown.
type Story struct {
	Record
	// Sequels are the IDs of the later drains that only confirmed it.
	Sequels []string
}

// Stories tells a drain and the shutdown after it as one, if the drain had left
// the shutdown nothing to do. The story has the drain's harms and times.
func Stories(records []Record) (stories []Story) {
	for _, record := range records {
		if n := len(stories); n > 0 && record.confirms(stories[n-1].Record) {
			stories[n-1].absorb(record)
			stories[n-1].Sequels = append(stories[n-1].Sequels, record.State.ID)
		} else {
			stories = append(stories, Story{Record: record})
		}
	}
	return stories
}

func (r *Record) absorb(sequel Record) {
	r.State.Request.Shutdown = r.State.Request.Shutdown || sequel.State.Request.Shutdown
	r.Steps = slices.Concat(r.Steps, sequel.Steps)
}

func (r Record) confirms(earlier Record) bool {
	if v, was := r.State.Verdict, earlier.State.Verdict; r.Rechecks == earlier.State.ID && v != nil && was != nil {
		return v.Outcome == was.Outcome && len(v.Harms) == 0
	}
	s, clear := r.State, func(v *drain.Verdict) bool { return v != nil && v.Clear }
	return s.Request.Shutdown && !s.Sent && !s.Adopted && s.Before == nil && r.Boot == earlier.Boot &&
		clear(s.Verdict) && s.Verdict.Allocations == 0 && clear(earlier.State.Verdict)
}

// Newest returns the newest drain, finished or not.
func (m *Machine) Newest() (Record, bool) {
	if m.record == nil {
		return Record{}, false
	}
	return *m.record, true
}

// Story returns the newest drain as it is shown, or nil.
func (m *Machine) Story() *Record {
	if m.story == nil || (m.record.State.Verdict == nil && m.record.State.ID != m.story.State.ID) {
		return m.record
	}
	return m.story
}

// Interrupted reports whether the journal has an open drain that is not running.
func (m *Machine) Interrupted() bool {
	return !m.draining() && m.record != nil && m.record.State.Verdict == nil
}

// stepRules steps the drain, and keeps the notes in the same transaction as its state.
func (m *Machine) stepRules() {
	m.postponeForSteps()
	work, all := m.rules.Step(m.now.At), &m.work.Rules
	if state := work.State; state != nil {
		if m.record == nil || m.record.State.ID != state.ID {
			first := max(0, slices.IndexFunc(work.Events, func(e drain.Event) bool { return e.Drain == state.ID }))
			m.record, m.past = &Record{Boot: m.boot, First: m.last + 1 + uint64(first), StartedAt: m.now.Wall}, nil
		}
		if m.record.State = *state; state.Verdict != nil {
			m.record.EndedAt = m.now.Wall
		}
		m.saveRecord()
		m.noteReturn()
		m.noteShutdownDrain()
		m.noteSystemJobs()
		m.noteStayers()
	}
	if work.State != nil || slices.ContainsFunc(work.Events, func(e drain.Event) bool { return e.Code == codeClear || e.Code == codeNotClear }) {
		m.mem.InService = false
	}
	m.pauseForNewHarms(work.Events)
	m.emit(work.Events...)
	all.Remember, all.Forget, all.Wake = append(all.Remember, work.Remember...), append(all.Forget, work.Forget...), min(all.Wake, work.Wake)
	for _, action := range work.Actions {
		if ChangesNode(action) {
			m.order = &action
		} else {
			all.Actions = append(all.Actions, action)
		}
	}
	if !m.draining() {
		m.order = nil
	}
}

func (m *Machine) saveRecord() {
	record := *m.record
	m.work.Records = append(m.work.Records, record)
	m.pauseForHarms(record)
	if m.story != nil && record.confirms(*m.story) {
		m.story.State.Request.Shutdown = m.story.State.Request.Shutdown || record.State.Request.Shutdown
	} else if record.State.Verdict != nil || (m.story != nil && m.story.State.ID == record.State.ID) {
		m.story = &record
	}
}

// begin starts or joins a drain.
func (m *Machine) begin(asked drain.Instant, id string, terms drain.Request) Ticket {
	if state, running := m.rules.Current(); running {
		id = state.ID
	} else if terms.Shutdown || terms.ResumeAfterBoot {
		if terms.Follows = m.drainToFollow(); terms.Follows != "" {
			terms.FollowsFence = m.mem.Return.Fence
		}
	}
	if terms.ResumeAfterBoot && !terms.Monitor && !terms.Notice && (id != m.mem.Slot.DrainID || m.draining()) {
		m.mem.UntilBoot = id
	}
	terms.WaitReplacements = terms.WaitReplacements || m.settings.WaitReplacements
	m.rules.Begin(asked, id, terms)
	m.stepRules()
	// A request that joins may change no more than the return.
	m.noteReturn()
	return m.record.Ticket()
}

// TakeUp goes on with a drain to which a command has lost its connection, if it is still open.
func (m *Machine) TakeUp(id string) {
	if m.record != nil && m.record.State.ID == id {
		m.takeUp()
	}
}

// takeUp goes on with the journal's open drain on its own clock, or closes it
// if that clock has run out or belongs to another boot.
func (m *Machine) takeUp() {
	switch {
	case !m.Interrupted():
	case m.record.Boot != m.boot:
		m.closeRecord(drain.OutcomeInterrupted, "the host went down before the drain had ended")
	case m.record.State.EndsAt <= m.now.At:
		m.closeRecord(drain.OutcomeInterrupted, "its time ran out while drainhold was not running")
	default:
		m.rules.Restore(m.now.At, m.record.State, m.past)
	}
}

// restoreTerms tells the rules on which terms the node was last drained, if it has not returned since.
func (m *Machine) restoreTerms() {
	if r := m.record; r != nil && r.State.Verdict != nil && r.State.ID != m.mem.BackFrom {
		m.rules.Restore(m.now.At, r.State, m.past)
	}
}

// Close gives a verdict to a drain that is not running, and returns its last event.
func (r *Record) Close(past []drain.Event, outcome drain.Outcome, reason string) drain.Event {
	last := drain.Unfinished(r.State.ID, past, outcome, reason)
	r.State.Verdict, r.EndedAt = last.Verdict, r.StartedAt
	if len(past) > 0 {
		r.EndedAt = past[len(past)-1].Time
	}
	return last
}

func (m *Machine) closeRecord(outcome drain.Outcome, reason string) {
	m.emit(m.record.Close(m.past, outcome, reason))
	m.saveRecord()
	m.restoreTerms()
}

// abandon ends the open drain, running or not, without calling the node clear.
func (m *Machine) abandon(outcome drain.Outcome, reason string) {
	if m.Interrupted() {
		m.closeRecord(outcome, reason)
	}
	m.rules.Abandon(m.now.At, outcome, reason)
	m.work.Rules.Actions = slices.DeleteFunc(m.work.Rules.Actions, func(a drain.Action) bool { return a.Verb == drain.Stop })
	m.stepRules()
}
