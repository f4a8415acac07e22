package api

import (
	"github.com/drainhold/drainhold/drain"
)

// Report is what `drainhold report -json` prints.
type Report struct {
	// Drains has the newest first.
	Drains []ReportedDrain `json:"drains"`
}

// ReportedDrain is one drain of a report.
type ReportedDrain struct {
	PastDrain
	Adopted  bool      `json:"adopted"`
	Cloud    bool      `json:"cloud,omitempty"`
	Message  string    `json:"message,omitempty"`
	Timeline *Timeline `json:"timeline,omitempty"`
	// Steps are the operator's, in the order in which they ended.
	Steps []StepResult `json:"steps,omitempty"`
}

// Timeline is the course of a drain. Its times are seconds since the drain began.
type Timeline struct {
	// Seconds is the time of the drain's last event.
	Seconds float64     `json:"seconds"`
	Stages  []StageSpan `json:"stages"`
	Allocs  []AllocSpan `json:"allocations"`
	Longest *Wait       `json:"longest,omitempty"`
	// Events are those that the spans do not tell, with the verdict last.
	Events []drain.Event `json:"events"`
	// Sweep and Return are what followed a shutdown's drain.
	Sweep  []drain.Event `json:"sweep"`
	Return []drain.Event `json:"return"`
}

// StageSpan is the time that one stage took.
type StageSpan struct {
	Stage drain.Stage `json:"stage"`
	From  float64     `json:"from_seconds"`
	To    float64     `json:"to_seconds"`
}

// AllocSpan is one allocation's way out. A step that it never reached is nil.
type AllocSpan struct {
	drain.Ref
	Stage     drain.Stage `json:"stage"`
	Found     float64     `json:"found_seconds"`
	Stopping  *float64    `json:"stopping_seconds"`
	Stopped   *float64    `json:"stopped_seconds"`
	Confirmed *float64    `json:"confirmed_seconds"`
}

// Phase is a part of an allocation's way out.
type Phase string

// The phases, in order.
const (
	Waiting    Phase = "waiting"
	Stopping   Phase = "stopping"
	Confirming Phase = "confirming"
)

// Wait is the time that one allocation spent in one phase.
type Wait struct {
	Alloc   drain.Ref `json:"alloc"`
	Phase   Phase     `json:"phase"`
	Seconds float64   `json:"seconds"`
}

// Bounds returns when each phase began, and when the last one ended. A phase
// that was skipped is empty, and one that never ended lasts until end.
func (s AllocSpan) Bounds(end float64) (waiting, stopping, confirming, done float64) {
	or := func(at *float64, otherwise float64) float64 {
		if at == nil {
			return otherwise
		}
		return min(*at, otherwise)
	}
	done = or(s.Confirmed, end)
	confirming = or(s.Stopped, done)
	return s.Found, or(s.Stopping, confirming), confirming, done
}
