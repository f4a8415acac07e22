package drain

import (
	"strings"
	"time"
)

// Kind sorts events.
type Kind string

// The kinds of event.
const (
	KindStarted   Kind = "started"   // a drain began
	KindStage     Kind = "stage"     // a stage began
	KindFound     Kind = "found"     // an allocation must leave
	KindRequest   Kind = "request"   // drainhold asked Nomad for something
	KindStopping  Kind = "stopping"  // the servers told the client to stop it
	KindConfirmed Kind = "confirmed" // one confirmation holds
	KindCleanup   Kind = "cleanup"   // drainhold is clearing a leftover
	KindStall     Kind = "stall"     // the drain is held up; Code names the cause
	KindCure      Kind = "cure"      // drainhold acted on a stall; Code names the cure
	KindHarm      Kind = "harm"      // Code names the harm
	KindNotice    Kind = "notice"
	KindWarning   Kind = "warning"
	KindVerdict   Kind = "verdict" // the last event of a drain
)

// Event is one line of a timeline.
type Event struct {
	// Seq and Time are set by the journal.
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	// Drain is the drain's ID. It is empty for an event outside any drain.
	Drain string `json:"drain,omitempty"`
	// Elapsed is the time since that drain began, in seconds.
	Elapsed float64 `json:"elapsed_seconds"`

	Kind         Kind         `json:"kind"`
	Code         string       `json:"code,omitempty"`
	Stage        Stage        `json:"stage,omitempty"`
	Alloc        *Ref         `json:"alloc,omitempty"`
	Confirmation Confirmation `json:"confirmation,omitempty"`
	Source       string       `json:"source,omitempty"`
	Message      string       `json:"message"`
	Verdict      *Verdict     `json:"verdict,omitempty"`
}

// topic identifies an event that a drain says once.
type topic struct {
	kind         Kind
	code, alloc  string
	stage        Stage
	confirmation Confirmation
	source       string
}

func (e Event) topic() topic {
	key := topic{kind: e.Kind, code: e.Code, stage: e.Stage, confirmation: e.Confirmation, source: e.Source}
	if e.Alloc != nil {
		key.alloc = e.Alloc.ID
	}
	return key
}

func (t *tracked) ref() *Ref {
	ref := t.Ref()
	return &ref
}

func (m *Machine) emit(event Event) {
	if m.run != nil {
		event.Drain = m.run.ID
		event.Elapsed = m.now.Sub(m.run.Started).Round(time.Millisecond).Seconds()
		m.run.note(event)
	}
	m.work.Events = append(m.work.Events, event)
}

// once emits an event unless this drain already has.
func (r *run) once(event Event) {
	if !r.said[event.topic()] {
		r.emit(event)
	}
}

// story is a drain's memory of its own events.
type story struct {
	said     map[topic]bool
	involved map[string]bool
	// finished holds the batch allocations that were seen to end by themselves.
	finished map[string]bool
	harms    []Harm
	// kept gives, by allocation, why it stays, and unkept why work that should have stayed could not.
	kept   map[string]string
	unkept string
}

func newStory(past []Event) story {
	s := story{said: map[topic]bool{}, involved: map[string]bool{}, finished: map[string]bool{}, kept: map[string]string{}}
	for _, event := range past {
		s.note(event)
	}
	return s
}

func (s *story) note(event Event) {
	s.said[event.topic()] = true
	if event.Alloc == nil {
		return
	}
	switch id := event.Alloc.ID; {
	case event.Kind == KindFound:
		s.involved[id] = true
	case event.Kind == KindHarm:
		s.finished[id] = s.finished[id] || event.Code == codeBatchRerun
		s.harms = append(s.harms, Harm{Code: event.Code, Alloc: *event.Alloc, Message: event.Message})
	case event.Code == codePlacedLater:
		s.amendHarms(id, event.Message)
	case event.Code == codeStays:
		s.kept[id] = strings.TrimPrefix(event.Message, staysPrefix)
	case event.Code == codeCannotStay:
		_, s.unkept, _ = strings.Cut(event.Message, cannotStay)
	}
}
