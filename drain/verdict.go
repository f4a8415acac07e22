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
}

// evidenceLasts is how old a witness's answer may be at the verdict.
const evidenceLasts = 30 * time.Second

// verify gives the verdict once everything is confirmed, asked again, and read
// again, in that order. It reports whether the drain has ended.
func (r *run) verify(tiers []tier) bool {
	confirmed := r.heardAt() != 0 && !slices.ContainsFunc(tiers, func(t tier) bool { return !allConfirmed(t.allocs) }) && r.censusTaken()
	since(&r.confirmedAt, confirmed, r.now)
	// Nomad's drain may rightly be waiting for an allocation that the list hides.
	if confirmed && r.node.Draining && (r.rollTaken() || r.wholeAt >= r.resumedAt) {
		r.closeNomadDrain()
	}
	quiet := confirmed && !r.Reorder && !r.busy(orderKey) && !r.busy(endKey) && !r.node.Draining && !r.calledOff()
	if !quiet || (r.verifyFrom != 0 && r.due(r.verifyFrom.Add(evidenceLasts))) {
		r.verifyFrom, r.witnessedAt = 0, 0
	}
	if !quiet {
		return false
	}
	if r.verifyFrom == 0 {
		r.enter(Verifying, true)
		r.verifyFrom, r.askFrom = r.now, r.now
	}
	since(&r.witnessedAt, r.witnessedSince(r.verifyFrom), r.now)
	if r.witnessedAt == 0 || !r.readSince(r.witnessedAt) || r.harmsPending() {
		return false
	}
	if !r.rollTaken() && r.wholeAt < r.witnessedAt {
		return false
	}
	r.warnOfSilentAdvisers()
	r.conclude(OutcomeClear, "")
	return true
}

func (r *run) warnOfSilentAdvisers() {
	for _, source := range r.sources {
		if source.Advisory && r.coversAny(source) && r.witnesses[source.Name].triedAt < r.verifyFrom {
			r.once(Event{Kind: KindWarning, Code: "advisory", Source: source.Name, Message: source.Name + " (advisory): unknown: it did not answer in time"})
		}
	}
}

// censusTaken reports whether the witnesses have looked for unlisted allocations.
func (r *run) censusTaken() bool {
	return !slices.ContainsFunc(r.sources, func(s Source) bool {
		return s.Required && r.witnesses[s.Name].censusAt < r.resumedAt
	})
}

func (r *run) witnessedSince(from Instant) bool {
	for _, source := range r.sources {
		w := r.witnesses[source.Name]
		// A witness that covers nothing may still find something, but its
		// silence holds nothing up.
		looks := (source.Local && source.Census) || (source.Advisory && r.coversAny(source))
		if looks && w.triedAt < from && (source.Roll || !r.due(from.Add(optionalWait))) {
			return false
		}
		if source.Advisory {
			continue
		}
		for _, t := range r.sorted {
			if f := t.findings[source.Name]; !r.ignores(t) && r.concerns(source, t) && (f == nil || f.askedAt < from) {
				return false
			}
		}
	}
	return true
}

func (r *run) harmsPending() bool {
	return slices.ContainsFunc(r.sorted, func(t *tracked) bool {
		return r.involved[t.ID] && t.awaitsReplacement() && !r.group(t.groupKey()).Stopped &&
			!r.said[topic{kind: KindHarm, code: "no_replacement", alloc: t.ID}] && !r.due(t.unwantedAt.Add(reasonWait))
	})
}

func (r *run) conclude(outcome Outcome, reason string) {
	verdict := &Verdict{
		Clear: outcome == OutcomeClear, Outcome: outcome, Reason: reason,
		Allocations: len(r.involved), IgnoredSystem: r.Request.IgnoreSystem, Harms: r.harms,
	}
	if !verdict.Clear && outcome != OutcomeRefused {
		verdict.Outstanding = r.outstanding(r.Request.IgnoreSystem)
		if len(verdict.Outstanding) == 0 && outcome == OutcomeTimedOut {
			verdict.Outstanding = []Outstanding{{Source: "nomad", State: Unknown, What: "the final reads did not finish"}}
		}
	}
	r.Verdict = verdict
	r.emit(Event{Kind: KindVerdict, Code: string(outcome), Message: verdict.summary(r.now.Sub(r.Started)), Verdict: verdict})
	r.save()

	m := r.Machine
	m.run, m.last = nil, r.work.State
	m.forgetRequests()
}

func (v *Verdict) summary(took time.Duration) string {
	var text string
	switch v.Outcome {
	case OutcomeClear:
		text = fmt.Sprintf("clear: %s confirmed gone in %s", count(v.Allocations, "allocation"), brief(took))
		if v.IgnoredSystem {
			text += ", system jobs ignored"
		}
	case OutcomeRefused:
		return "could not begin: " + v.Reason
	case OutcomeCancelled:
		text = "not clear, cancelled: " + v.Reason
	case OutcomeTimedOut, OutcomeUnreachable, OutcomeInterrupted:
		text = "not clear: " + v.Reason
	}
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
	if len(v.Harms) > 0 {
		text += "; " + count(len(v.Harms), "harm")
	}
	return text
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
