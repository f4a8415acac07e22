package drain

import "time"

// Stage is a part of a drain.
type Stage string

// The stages, in order.
const (
	Workloads  Stage = "workloads"
	SystemJobs Stage = "system"
	Plugins    Stage = "plugins"
	Verifying  Stage = "verdict"
)

func (s Stage) rank() int {
	switch s {
	case SystemJobs:
		return 1
	case Plugins:
		return 2
	case Verifying:
		return 3
	case Workloads:
	}
	return 0
}

// Request is what an operator, a shutdown or a cloud's notice asks for.
type Request struct {
	// Shutdown is set if the host is going down. Timeout then covers the sweep too.
	Shutdown bool `json:"shutdown,omitempty"`
	// Deadline is when the remaining work is forced to stop, and Timeout bounds
	// the whole drain. One that is zero is derived from the other.
	Deadline   time.Duration `json:"deadline,omitempty"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	Force      bool          `json:"force,omitempty"`
	NoDeadline bool          `json:"no_deadline,omitempty"`

	IgnoreSystem     bool `json:"ignore_system,omitempty"`
	WaitReplacements bool `json:"wait_replacements,omitempty"`
	// ResumeAfterBoot asks for the node's return after the next boot, which a
	// shutdown always does.
	ResumeAfterBoot bool `json:"resume_after_boot,omitempty"`
	// Reboot is set if the host reboots once the drain has ended. Unless AllowDowntime is
	// set too, the drain is given up when a service has nowhere to go.
	Reboot        bool `json:"reboot,omitempty"`
	AllowDowntime bool `json:"allow_downtime,omitempty"`
	// CloudLimit is set if a cloud takes the host when Timeout runs out, whatever still runs.
	CloudLimit bool `json:"cloud_limit,omitempty"`
	// Notice is set if a cloud's notice asks for the drain. Its limit binds like a shutdown's.
	Notice bool `json:"notice,omitempty"`
	// Empty is set if a notice lets no work stay: the host is not expected to boot again.
	Empty bool `json:"empty,omitempty"`
	// Monitor follows a drain that is under way, and starts none.
	Monitor bool `json:"monitor,omitempty"`

	Message string            `json:"message,omitempty"`
	Meta    map[string]string `json:"meta,omitempty"`

	// Follows is the ID of an earlier drain from which the node has yet to
	// return. If that is why it is ineligible, it counts as eligible.
	Follows string `json:"follows,omitempty"`
	// FollowsFence is that drain's fence, if it had one.
	FollowsFence Fence `json:"follows_fence,omitzero"`
}

func (q Request) timed() bool { return q.Deadline != 0 || q.Timeout != 0 || q.Force || q.NoDeadline }

func (q Request) sameTimes(other Request) bool {
	return q.Deadline == other.Deadline && q.Timeout == other.Timeout && q.Force == other.Force && q.NoDeadline == other.NoDeadline
}

// State is what must survive a crash, beside the drain's events.
type State struct {
	ID      string  `json:"id"`
	Request Request `json:"request"`
	// Before is the operator's request that a shutdown or a notice has joined and replaced.
	Before  *Request `json:"before,omitempty"`
	Started Instant  `json:"started"`
	// From is the start of the time budget, which a later request may move.
	From Instant `json:"from"`

	// Planned is set once the budget below has been worked out.
	Planned bool    `json:"planned,omitempty"`
	ForceAt Instant `json:"force_at"`
	EndsAt  Instant `json:"ends_at"`
	// StopsBy is when the workloads should have ended, if each has a latest start of its own.
	StopsBy Instant `json:"stops_by,omitempty"`
	// Squeeze is the share of their time that the stages can be given, at most 1.
	Squeeze float64 `json:"squeeze,omitempty"`
	Stage   Stage   `json:"stage"`

	// Owned is set if the drain in Nomad is, or is about to be, drainhold's.
	Owned bool `json:"owned,omitempty"`
	// Adopted is set if it runs on someone else's terms.
	Adopted bool `json:"adopted,omitempty"`
	// WasEligible is the node's state before the drain.
	WasEligible bool `json:"was_eligible,omitempty"`
	// Sent is set once a request may have reached Nomad, and Begun once the
	// node is known to take no more work.
	Sent  bool `json:"sent,omitempty"`
	Begun bool `json:"begun,omitempty"`
	// Uncancelled is set if the node showed no cancelled drain when the last request was sent, and
	// BehindFence if it showed our fence. A drain whose DrainStarted is NewFrom or later has begun since then.
	Uncancelled bool  `json:"uncancelled,omitempty"`
	BehindFence bool  `json:"behind_fence,omitempty"`
	NewFrom     int64 `json:"new_from,omitempty"`
	// Reorder is set while Nomad has yet to be told the current terms.
	Reorder bool `json:"reorder,omitempty"`
	// KnownDeadlines are those that the drain in Nomad may have, unless someone
	// else has changed it: the last one seen, and those sent since.
	KnownDeadlines []time.Duration `json:"known_deadlines,omitempty"`
	// Overridden holds the terms of someone else's drain that a shutdown or a notice has replaced.
	Overridden *OwnersTerms `json:"overridden,omitempty"`
	// Widened is set if Nomad's own drain has to stop the system jobs.
	Widened bool `json:"widened,omitempty"`
	// Closing is set if a cancelled drain on the node is no one's change of mind.
	Closing bool `json:"closing,omitempty"`
	// Sparing is set while the work is moved without Nomad's drainer, which can spare
	// nothing. Fence then shows whether it is drainhold that keeps the node ineligible.
	Sparing bool  `json:"sparing,omitempty"`
	Fence   Fence `json:"fence,omitzero"`

	Verdict *Verdict `json:"verdict,omitempty"`
}

// Returns reports whether drainhold is to make the node eligible after the next boot.
func (s State) Returns() bool {
	return s.Request.ResumeAfterBoot && s.Owned && s.WasEligible && s.Sent
}
