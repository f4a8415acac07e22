package drain

import "time"

// View is an answer from Nomad's servers. Any part may be missing.
type View struct {
	// AskedAt is when the request was sent, not when the answer came.
	AskedAt Instant
	Node    *Node
	List    *List
	Part    *Part

	// The rest says how the list is being watched. Stale is set if this one may come from
	// a server that lags. Quiet is set while the watch is in order, but need not answer for
	// minutes. Heavy is set while the list costs too much to be read at each change.
	Stale, Quiet, Heavy bool
	// Stirred is set if the client has just changed something on the host.
	Stirred bool
}

// Scope limits a read to some allocations, in place of a heavy list. A reader that
// cannot show them all gives the whole list after all.
type Scope struct {
	Allocs []Ref
	// PlacedAfter, if set, also asks for those that were created at a later index and are not Known.
	PlacedAfter uint64
	Known       map[string]bool
}

// Part is some of this node's allocations, each read consistently.
type Part struct {
	Allocs []Alloc
	// PlacedUpTo answers [Scope.PlacedAfter], and is the one to ask with next.
	PlacedUpTo uint64
}

// Node is the servers' record of this node.
type Node struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Index    uint64 `json:"-"`
	Ready    bool   `json:"ready"`
	Eligible bool   `json:"eligible"`
	// Draining is Nomad's drain flag, and Terms are that drain's.
	Draining bool  `json:"draining"`
	Terms    Terms `json:"-"`
	// Mark is the ID that drainhold put on the current or last drain. It is
	// empty if that drain was someone else's.
	Mark string `json:"-"`
	// Cancelled is set if the last drain was cancelled.
	Cancelled bool `json:"-"`
	// ExitDrain is set if the last drain came from Nomad's drain_on_shutdown.
	ExitDrain bool `json:"-"`
	// DrainStarted is the last drain's start, in Unix seconds on the servers' clock.
	DrainStarted int64 `json:"-"`
	// Toggles counts the changes of eligibility, other than by a drain, since then.
	Toggles int `json:"-"`
	// ToggledAt holds the index of each such change that Nomad still has on record, also before then.
	ToggledAt []uint64 `json:"-"`
	// Message and Meta are those of the drain that keeps the node out of service.
	Message string            `json:"message,omitempty"`
	Meta    map[string]string `json:"-"`
	// UnhealthyDrivers are the task drivers that were detected but do not work.
	UnhealthyDrivers []string `json:"unhealthy_drivers,omitempty"`
}

// Terms are the settings of a drain in Nomad.
type Terms struct {
	// Deadline is Nomad's: negative to force now, and zero for none.
	Deadline     time.Duration
	IgnoreSystem bool
	// Left is the time to the deadline when the node was read.
	Left time.Duration
}

// List is the servers' list of this node's allocations.
type List struct {
	Allocs []Alloc
	Index  uint64
	// Whole is set if the token was shown to read every namespace, both before
	// and after this read. Nomad silently omits what a token cannot read.
	Whole bool
	// Gap says what the token lacks, if a proof was tried and failed.
	Gap string
}

// Group is the state of one task group across the cluster.
type Group struct {
	// Stopped is set if the job was stopped or purged, or no longer has the group.
	Stopped bool
	Members []Member
	// Blocked is the scheduler's reason for not placing an allocation.
	Blocked string
	// Pacing is that of the job's current version, by which Nomad goes. Without it,
	// an allocation's own copy of the job counts.
	Pacing *Pacing
	// Service is set for a service job.
	Service bool
	// Room and Rollout are set only in the answer to a Foresee.
	Room    Room
	Rollout Rollout
	// Surge is too, for an allocation that wants one.
	Surge Surge
}

// Rollout is a state of a deployment in which Nomad replaces a stopped allocation at once or not at all.
type Rollout string

// The states. Any other is empty.
const (
	RolloutCanary Rollout = "canary" // its canaries await promotion
	RolloutHalted Rollout = "halted" // it has failed or is paused
	// RolloutPartway is halted with no canaries, before it reached an allocation here.
	RolloutPartway Rollout = "partway"
)

// Pacing is a group's size and its migrate block.
type Pacing struct {
	Count, MaxParallel int
	MinHealthy         time.Duration
}

// Room says whether a group's allocations on this node would fit on others.
type Room struct {
	// Lack is why not all of them would, and Places is then how many do.
	Lack   string
	Places int
	// MayCome is set if a node that is out of service might take them.
	MayCome bool
	// Partial is why the scheduler could not be asked. A lack is certain even so.
	Partial string
}

// Member is one allocation of a [Group].
type Member struct {
	ID string
	// Live is set while it is wanted and has not ended.
	Live   bool
	Marked bool
	// These are set if its node is.
	Draining, Ineligible bool
	// Both are false until its health has been decided.
	Healthy, Unhealthy bool
	// Canary is set until it is promoted, and Down while none of its tasks runs.
	Canary, Down bool
	// Successor is the ID of a later allocation that has taken its place, linked or not.
	Successor string
}

// reading is the age and position of the newest accepted answer of one kind.
type reading struct {
	askedAt, gotAt Instant
	index          uint64
	// seenAt is when an answer last came that agrees with it.
	seenAt Instant
}

// accept reports whether an answer replaces the one held. Answers overtake each
// other, and an index may really go backwards after a garbage collection or a
// restore. So a lower index counts only if it was asked for after the held
// answer had arrived, and a higher one is no fresher than its own question.
func (r *reading) accept(askedAt, now Instant, index uint64) bool {
	if index != 0 && index == r.index {
		r.seenAt = now
	}
	if index == 0 || (index < r.index && askedAt < r.gotAt) || (index == r.index && askedAt < r.askedAt) {
		return false
	}
	*r = reading{askedAt: askedAt, gotAt: now, index: index, seenAt: now}
	return true
}
