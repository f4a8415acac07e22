package life

import (
	"cmp"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// LeastTime is what a late step of a shutdown gets even if the clock has run out.
	LeastTime = 3 * time.Second
	// forcedAfter is well past when systemd ends a shutdown by force, so an older note is stale.
	forcedAfter = time.Hour
)

// Record is one drain.
type Record struct {
	State drain.State `json:"state"`
	// Boot is the boot to which the state's instants belong.
	Boot string `json:"boot"`
	// First is the sequence number of its first event.
	First     uint64    `json:"first"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	// Rechecks is the ID of the drain whose verdict this one renews, after a reboot's steps.
	Rechecks string       `json:"rechecks,omitempty"`
	Steps    []StepResult `json:"steps,omitempty"`
}

// ShutdownNote is the one clock that the delay lock, the hold and the sweep share.
type ShutdownNote struct {
	Boot    string        `json:"boot"`
	EndsAt  drain.Instant `json:"ends_at"`
	DrainID string        `json:"drain_id,omitempty"`
	// HeldUntil is when the hold ended. What other units take after that is not
	// counted against the sweep.
	HeldUntil drain.Instant `json:"held_until,omitempty"`
	// CloudLimit, if set, is when the cloud cuts the power. Nothing puts that off.
	CloudLimit drain.Instant `json:"cloud_limit,omitempty"`
}

// UnderWay reports whether the note tells of a shutdown that has yet to end.
func (n ShutdownNote) UnderWay(boot string, now drain.Instant) bool {
	return n.Boot == boot && now < n.EndsAt.Add(forcedAfter)
}

// Limit takes note that the cloud cuts the power then, unless it does so sooner.
func (n *ShutdownNote) Limit(at drain.Instant) {
	if at < cmp.Or(n.CloudLimit, drain.Never) {
		n.CloudLimit, n.EndsAt = at, min(n.EndsAt, at)
	}
}

// Left is the time that the rest of the shutdown may take.
func (n ShutdownNote) Left(now drain.Instant) time.Duration {
	return max(min(n.EndsAt.Sub(cmp.Or(n.HeldUntil, now)), cmp.Or(n.CloudLimit, drain.Never).Sub(now)), LeastTime)
}

// Memory is what must survive a crash or a reboot, beside the drains. A zero note is none.
type Memory struct {
	// Boot is the last one in which the service ran.
	Boot     string
	Shutdown ShutdownNote
	Return   ReturnNote
	Slot     SlotNote
	Reboot   RebootNote
	Steps    StepsNote
	// UntilBoot is the last drain that an operator asked to last until the next boot.
	UntilBoot string
	// SystemJobs ran before a drain, and have yet to be seen running again.
	SystemJobs []drain.Ref
	// Stayed is the work that a reboot left in place or without room, until it runs again.
	Stayed []Stayer
	// Notices are those that the cloud lists.
	Notices []NoticeNote
	// InService is set if that was the last word on the node, and BackFrom is the
	// last drain after which it was said.
	InService bool
	BackFrom  string
	// Since is the last event from before the node had its present ID.
	Since uint64
}

// ReturnNote says that drainhold took the node out of service and is to put it back.
type ReturnNote struct {
	DrainID string `json:"drain_id"`
	// Follows is the drain before it, whose mark the node still has if this
	// one's request never arrived.
	Follows   string    `json:"follows,omitempty"`
	Boot      string    `json:"boot"`
	Shutdown  bool      `json:"shutdown,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// UntilBoot is set if an operator wants the node out for the rest of that boot.
	UntilBoot bool `json:"until_boot,omitempty"`
	// ByCauses is set in each note that has UntilBoot. An older one has Now instead,
	// if its shutdown or reboot was called off.
	ByCauses bool `json:"by_causes,omitempty"`
	Now      bool `json:"now,omitempty"`
	// Unchecked is set if the node had not passed its checks in that boot.
	Unchecked bool `json:"unchecked,omitempty"`
	// DoubtUntil is until when the request of a drain that has ended may yet arrive.
	DoubtUntil drain.Instant `json:"doubt_until,omitempty"`
	// Begun is set once Nomad is known to have a record of the drain.
	Begun bool `json:"begun,omitempty"`
	// Ended is set if it was drainhold that cancelled Nomad's drain.
	Ended bool `json:"ended,omitempty"`
	// Fenced is set if drainhold made the node ineligible, as the servers had forgotten it.
	Fenced bool `json:"fenced,omitempty"`
	// Fence is set if the drain only made the node ineligible.
	Fence drain.Fence `json:"fence,omitzero"`
	// Drivers were healthy before the drain.
	Drivers []string `json:"drivers,omitempty"`
	// SystemJobs is only read, into [Memory.SystemJobs].
	SystemJobs []drain.Ref `json:"system_jobs,omitempty"`
}

// SlotNote exists from before a slot may have been taken until it is certainly free.
type SlotNote struct {
	Group        string    `json:"group"`
	Namespace    string    `json:"namespace"`
	NodeID       string    `json:"node_id"`
	Boot         string    `json:"boot"`
	WaitingSince time.Time `json:"waiting_since"`
	HeldSince    time.Time `json:"held_since,omitzero"`
	// Spare is set if its turn gave up because something that asked for no slot had taken the node out.
	Spare bool `json:"spare,omitempty"`
	// Server is set if the node takes the one slot that all servers share, too.
	Server bool `json:"server,omitempty"`
	// DrainID is a reboot's drain, and RebootAt when the reboot was asked for.
	DrainID  string        `json:"drain_id,omitempty"`
	RebootAt drain.Instant `json:"reboot_at,omitempty"`
	// AllowsDowntime is set if the reboot was told to accept it.
	AllowsDowntime bool `json:"allows_downtime,omitempty"`
	// OwedPause is why the roll must be paused before the slot is given back. A turn pauses it once for each kind of reason.
	OwedPause       string `json:"owed_pause,omitempty"`
	PausedForHarm   bool   `json:"paused_for_harm,omitempty"`
	PausedForChecks bool   `json:"paused_for_checks,omitempty"`
	// SystemJobs is only read, into [Memory.SystemJobs].
	SystemJobs []drain.Ref `json:"system_jobs,omitempty"`
}

// Exists is false for the zero note.
func (n SlotNote) Exists() bool { return n.NodeID != "" }

// Held is false while the slot is only waited for.
func (n SlotNote) Held() bool { return !n.HeldSince.IsZero() }

func (n ReturnNote) exists() bool { return n.DrainID != "" }

// upgraded fills in what an older release did not write down.
func (m Memory) upgraded(last *Record) Memory {
	note := &m.Return
	m.SystemJobs = withJobs(slices.Concat(note.SystemJobs, m.Slot.SystemJobs), m.SystemJobs)
	note.SystemJobs, m.Slot.SystemJobs = nil, nil
	if note.exists() && !note.ByCauses {
		note.ByCauses, note.UntilBoot = true, !note.Now && !note.Shutdown && m.Slot.DrainID != note.DrainID
		note.Begun = last != nil && last.State.ID == note.DrainID && last.State.Begun
	}
	if m.InService && last != nil {
		m.BackFrom = last.State.ID
	}
	return m
}
