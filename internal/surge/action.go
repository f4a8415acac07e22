package surge

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

// Intent is one surge of one job. Other nodes, and later releases, read it.
type Intent struct {
	ID string `json:"id"`
	// Node is the one that sees it through. It changes Beat to show that it still does.
	Node string `json:"node"`
	Beat int    `json:"beat"`

	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Group     string `json:"group"`
	// From is the owner's count. Created, Index and Version are the job's before the surge.
	From    int    `json:"from"`
	Created uint64 `json:"job_create_index"`
	Index   uint64 `json:"job_modify_index"`
	Version uint64 `json:"job_version"`

	// Raised is set once the next version is known to be this surge's.
	Raised bool `json:"raised,omitempty"`
	// Undoing is set before the count is put back, and for good.
	Undoing bool `json:"undoing,omitempty"`
}

func (in Intent) exists() bool { return in.ID != "" }

// JobRef names its job.
func (in Intent) JobRef() drain.Ref { return drain.Ref{Namespace: in.Namespace, Job: in.Job} }

func (in Intent) groupRef() drain.Ref {
	return drain.Ref{Namespace: in.Namespace, Job: in.Job, Group: in.Group}
}

func (in Intent) raiseMark() string { return in.ID + ":up" }
func (in Intent) lowerMark() string { return in.ID + ":down" }

// Verb says what an action does.
type Verb string

// The verbs, with the fields of [Action] and [Result] that each uses.
const (
	List  Verb = "list"  // Intents
	Read  Verb = "read"  // Job, CheckRights; Reading
	Swap  Verb = "swap"  // Job, Old, New, of which a zero one is none; Done if the intent was still Old
	Scale Verb = "scale" // Job, Scaling; Done if the job still had the index and no active deployment
)

// Timeout bounds each action.
const Timeout = 10 * time.Second

// Action is one call to Nomad. Each must get a [Result].
type Action struct {
	Verb        Verb
	Job         drain.Ref
	CheckRights bool
	Old, New    Intent
	Scaling     Scaling
}

// Scaling sets a group's count, if the job still has the index.
type Scaling struct {
	Group         string
	Count         int
	Index         uint64
	Mark, Message string
}

// Reading is a job, and its intent as it was just before.
type Reading struct {
	Intent Intent
	Job    Job
	// NodeDown is set if the intent's node is down or unknown.
	NodeDown bool
}

// Result is the outcome of an action.
type Result struct {
	Action Action
	Err    error
	// Refused is set if the error shows that nothing was written, and that asking again would not help.
	Refused bool

	Done    bool
	Intents []Intent
	Reading Reading
}
