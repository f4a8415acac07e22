package drain

import (
	"fmt"
	"slices"
	"time"
)

// Outcome is how a drain ended.
type Outcome string

// The outcomes. Only the first means that the node is clear.
const (
	OutcomeClear       Outcome = "clear"
	OutcomeStayed      Outcome = "stayed" // all has left but the work that stays for the next boot
	OutcomeTimedOut    Outcome = "timed_out"
	OutcomeCancelled   Outcome = "cancelled"
	OutcomeUnreachable Outcome = "unreachable" // a shutdown left the rest to the sweep
	OutcomeInterrupted Outcome = "interrupted" // nobody was there to finish it
	OutcomeRefused     Outcome = "refused"     // it could not begin, and changed nothing
)

// Verdict is the result of a drain.
type Verdict struct {
	Clear   bool    `json:"clear"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`
	// Allocations is how many had to leave.
	Allocations   int           `json:"allocations"`
	IgnoredSystem bool          `json:"ignored_system,omitempty"`
	Outstanding   []Outstanding `json:"outstanding,omitempty"`
	Harms         []Harm        `json:"harms,omitempty"`
	// Staying is the work that was left where it is, to start again after boot.
	Staying []Stay `json:"staying,omitempty"`
}

// Done reports whether the drain has done all that it set out to: the node is clear, or only work that stays is left.
func (v *Verdict) Done() bool { return v.Clear || v.Outcome == OutcomeStayed }

// verify gives the verdict once that is so, and reports whether it has.
func (r *run) verify() bool {
	since(&r.confirmedAt, r.vacated(), r.now)
	// Nomad's drain may rightly be waiting for an allocation that the list hides.
	if r.confirmedAt != 0 && r.node.Draining && !r.Sparing && (r.rollTaken() || r.wholeAt >= r.resumedAt) {
		r.closeNomadDrain()
	}
	if r.advanceProof(); r.proof.from != 0 {
		r.enter(Verifying, true)
	}
	r.reviewHarms()
	outcome := OutcomeClear
	if r.Sparing && r.onlyStayersLeft() {
		outcome = OutcomeStayed
	} else if !r.clear() {
		return false
	}
	if r.harmsPending() || r.countsPending() {
		return false
	}
	r.tellOptionalSilence()
	r.conclude(outcome, "")
	return true
}

// tellOptionalSilence names the witnesses that the verdict did without.
func (r *run) tellOptionalSilence() {
	for _, source := range r.sources {
		switch {
		case source.Advisory && r.advisorOwes(source):
			r.once(Event{Kind: KindWarning, Code: codeAdvisory, Source: source.Name, Message: source.Name + " (advisory): unknown: it did not answer in time"})
		case (source.Roll && !r.rollTaken()) || (source.Census && !source.Local && r.witnesses[source.Name].censusAt < r.resumedAt):
			r.once(Event{Kind: KindNotice, Code: codeLimitedEvidence, Source: source.Name,
				Message: source.Name + " could not be searched for allocations of which no record is left: " + r.callTrouble(source.censusKey())})
		}
	}
}

func (r *run) conclude(outcome Outcome, reason string) {
	verdict := Verdict{Outcome: outcome, Reason: reason, IgnoredSystem: r.Request.IgnoreSystem}
	if outcome != OutcomeRefused {
		verdict.Outstanding, verdict.Staying = r.outstanding(r.Request), r.staying()
	}
	for _, t := range r.sorted {
		t.stays = ""
	}
	event := r.end(verdict, r.now.Sub(r.Started))
	r.Verdict = event.Verdict
	r.emit(event)
	r.save()

	m := r.Machine
	if m.run = nil; outcome != OutcomeRefused {
		m.last, m.toldClear, m.unclearAt = r.work.State, event.Verdict.Clear, 0
	}
	m.forgetRequests()
	// Without a drain, each allocation is judged on other terms.
	m.wakeAt(m.now + 1)
}

// Unfinished returns the last event of a drain that no machine runs, from its
// events so far. Such a drain is never clear.
func Unfinished(id string, past []Event, outcome Outcome, reason string) Event {
	if outcome == OutcomeClear {
		outcome = OutcomeInterrupted
	}
	told := newStory(past)
	event := told.end(Verdict{Outcome: outcome, Reason: reason}, 0)
	if event.Drain = id; len(past) > 0 {
		event.Elapsed = past[len(past)-1].Elapsed
	}
	return event
}

// end completes a verdict from the drain's events.
func (s *story) end(verdict Verdict, took time.Duration) Event {
	verdict.Clear, verdict.Allocations, verdict.Harms = verdict.Outcome == OutcomeClear, len(s.involved), s.harms
	for _, stay := range verdict.Staying {
		if s.involved[stay.Alloc.ID] {
			verdict.Allocations--
		}
	}
	if verdict.Outcome == OutcomeStayed {
		verdict.Reason = count(len(verdict.Staying), "allocation") + " kept in place for the next boot"
	} else if verdict.Clear && s.unkept != "" {
		verdict.Reason = "work with nowhere to go could not stay, because " + s.unkept
	}
	return Event{Kind: KindVerdict, Code: string(verdict.Outcome), Message: verdict.summary(took), Verdict: &verdict}
}

func (v *Verdict) summary(took time.Duration) string {
	var text string
	switch v.Outcome {
	case OutcomeClear:
		text = fmt.Sprintf("clear: %s confirmed gone in %s", count(v.Allocations, "allocation"), brief(took))
		if v.IgnoredSystem {
			text += ", system jobs ignored"
		}
		if v.Reason != "" {
			text += "; " + v.Reason
		}
	case OutcomeStayed:
		return fmt.Sprintf("work stays: %s, and %d confirmed gone in %s", v.Reason, v.Allocations, brief(took)) + v.harmCount()
	case OutcomeRefused:
		return "could not begin: " + v.Reason
	case OutcomeCancelled:
		text = "not clear, cancelled: " + v.Reason
	case OutcomeTimedOut, OutcomeUnreachable, OutcomeInterrupted:
		text = "not clear: " + v.Reason
	}
	return text + v.Holdouts() + v.harmCount()
}

// Holdouts names the sources of what is outstanding, as in "; left: docker; unknown: consul".
func (v *Verdict) Holdouts() (text string) {
	for _, state := range [...]Answer{Left, Unknown} {
		var sources []string
		for _, item := range v.Outstanding {
			if item.State == state && !slices.Contains(sources, item.Source) {
				sources = append(sources, item.Source)
			}
		}
		for i, source := range sources {
			if i == 0 {
				text += "; " + string(state) + ": " + source
			} else {
				text += ", " + source
			}
		}
	}
	return text
}

func (v *Verdict) harmCount() string {
	if len(v.Harms) == 0 {
		return ""
	}
	return "; " + count(len(v.Harms), "harm")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
