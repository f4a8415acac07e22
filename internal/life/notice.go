package life

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

// NoticeKind is what a cloud is about to do to the host, in the same words for every cloud.
type NoticeKind string

// The kinds. docs/clouds.md says what each cloud calls them.
const (
	Preemption  NoticeKind = "preemption"
	ScaleIn     NoticeKind = "scale_in"
	Retirement  NoticeKind = "retirement"
	Stop        NoticeKind = "stop"
	WarmPool    NoticeKind = "warm_pool"
	Redeploy    NoticeKind = "redeploy"
	Maintenance NoticeKind = "maintenance"
	HostReboot  NoticeKind = "reboot"
	Standby     NoticeKind = "standby"
	Detach      NoticeKind = "detach"
	Migration   NoticeKind = "migration"
	Freeze      NoticeKind = "freeze"
	Rebalance   NoticeKind = "rebalance"
	OtherNotice NoticeKind = "other"
)

// Response is what drainhold does about a kind of notice.
type Response string

// The responses.
const (
	Report     Response = "report"
	Ineligible Response = "ineligible"
	Drain      Response = "drain"
)

// fate is what becomes of the host.
type fate int

const (
	runsOn fate = iota
	comesBack
	// goesForGood includes a stop from which nobody has promised a start.
	goesForGood
)

var kinds = map[NoticeKind]struct {
	fate     fate
	response Response
}{
	Preemption:  {goesForGood, Drain},
	ScaleIn:     {goesForGood, Drain},
	Retirement:  {goesForGood, Drain},
	Stop:        {goesForGood, Drain},
	WarmPool:    {goesForGood, Drain},
	Redeploy:    {goesForGood, Drain}, // The VM comes back, but its local disks do not.
	Maintenance: {comesBack, Drain},
	HostReboot:  {comesBack, Drain},
	Standby:     {runsOn, Ineligible},
	Detach:      {runsOn, Report},
	Migration:   {runsOn, Report},
	Freeze:      {runsOn, Report},
	Rebalance:   {runsOn, Report},
	OtherNotice: {runsOn, Report},
}

// DefaultResponses has one for every kind.
func DefaultResponses() map[NoticeKind]Response {
	responses := map[NoticeKind]Response{}
	for kind, facts := range kinds {
		responses[kind] = facts.response
	}
	return responses
}

// Notice is a cloud's word of what it will do to the host.
type Notice struct {
	// ID tells it from the others of its feed, for as long as it is listed.
	ID   string     `json:"id"`
	Kind NoticeKind `json:"kind"`
	// Detail is the cloud's own name for it, fit to be shown.
	Detail string `json:"detail"`
	// The cloud acts at At, and at most Within after the notice was first seen. With neither it has set no time.
	At     time.Time     `json:"at,omitzero"`
	Within time.Duration `json:"within,omitempty"`
	// Until, if set, is when the cloud will have acted.
	Until time.Time `json:"until,omitzero"`
	// Begun is set if the cloud is acting already.
	Begun bool `json:"begun,omitempty"`
	// Waits is set if the cloud can be told to go ahead, and Heartbeats if it must be told to wait until then.
	Waits      bool `json:"waits,omitempty"`
	Heartbeats bool `json:"heartbeats,omitempty"`
}

// CloudSettings say how notices are answered. The zero value is no cloud.
type CloudSettings struct {
	Provider  string
	Responses map[NoticeKind]Response
	// Ahead is how long before its time a notice is acted on.
	Ahead time.Duration
	// DrainTimeout bounds the drain for a notice that sets no time.
	DrainTimeout time.Duration
	// ShutdownLimit, if set, is how long the cloud lets a shutdown take.
	ShutdownLimit time.Duration
}

// NoticeStage is how far a notice has got.
type NoticeStage string

// The stages. A notice is a cause while it is due, acted on or told.
const (
	// Noted: it is only reported, its time is far off, or it waits for a fleet slot.
	Noted NoticeStage = "noted"
	// Due: the node is to be taken out now.
	Due NoticeStage = "due"
	// ActedOn: its drain has begun, or the node is ineligible.
	ActedOn NoticeStage = "acted_on"
	// Told: the node was clear, and the cloud knows.
	Told NoticeStage = "told"
	// Overruled: someone has put the node back into service all the same.
	Overruled NoticeStage = "overruled"
	// Passed: its time has gone by, though the cloud still lists it.
	Passed NoticeStage = "passed"
)

// NoticeNote is a notice, from when it is first seen until the cloud lists it no more.
type NoticeNote struct {
	Notice
	Provider string      `json:"provider"`
	Feed     string      `json:"feed"`
	Stage    NoticeStage `json:"stage"`
	Response Response    `json:"response"`
	// Boot is the last one in which the cloud listed it, to which the instants belong.
	Boot   string        `json:"boot"`
	SeenAt drain.Instant `json:"seen_at"`
	// ActsAt is when the cloud acts, or Never.
	ActsAt drain.Instant `json:"acts_at"`
	// DueAt is when it became a cause, and DrainID the drain that serves it.
	DueAt   drain.Instant `json:"due_at,omitempty"`
	DrainID string        `json:"drain_id,omitempty"`
	// LateAt is when a drain for it began, if that was only after the time for one had run out.
	LateAt drain.Instant `json:"late_at,omitempty"`
	// OutAt is the node's index when it was first seen out of service for this notice.
	OutAt uint64 `json:"out_at,omitempty"`
}

func (n NoticeNote) String() string {
	return "the cloud's notice of " + string(n.Kind) + " (" + n.Detail + ")"
}

func (n NoticeNote) key() string { return n.Feed + " " + n.ID }

func (n NoticeNote) fate() fate { return kinds[n.Kind].fate }

// WantsOut reports whether the notice is an open cause.
func (n NoticeNote) WantsOut() bool { return n.Stage == Due || n.Stage == ActedOn || n.Stage == Told }

func (n NoticeNote) wantsDrain() bool { return n.WantsOut() && n.Response == Drain }
