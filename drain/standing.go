package drain

// A drain stands in one of these states towards Nomad's drain of the node. [State]
// stores them as flags, which only the become methods below change.

// contact is how far Nomad has been told.
type contact int

const (
	// untold: no request has left.
	untold contact = iota
	// inDoubt: a request may have reached Nomad.
	inDoubt
	// underWay: the node is known to take no more work.
	underWay
)

func (s State) contact() contact {
	switch {
	case s.Begun:
		return underWay
	case s.Sent:
		return inDoubt
	}
	return untold
}

// owner says whose drain Nomad has.
type owner int

const (
	// unmarked: it lacks our mark, and nobody else has set its terms.
	unmarked owner = iota
	// ours: it has our mark and our terms.
	ours
	// amended: it has our mark, but someone has changed its terms.
	amended
	// theirs: someone else started it.
	theirs
)

func (s State) owner() owner {
	switch {
	case s.Owned && s.Adopted:
		return amended
	case s.Owned:
		return ours
	case s.Adopted:
		return theirs
	}
	return unmarked
}

func (o owner) marked() bool { return o == ours || o == amended }

func (o owner) adopted() bool { return o == amended || o == theirs }

func (s *State) becomeOurs()   { s.Owned, s.Adopted = true, false }
func (s *State) becomeTheirs() { s.Owned, s.Adopted, s.Begun = false, true, true }

// becomeAmended and becomeUnmarked each keep what the other has found.
func (s *State) becomeAmended()  { s.Adopted = true }
func (s *State) becomeUnmarked() { s.Owned = false }

func (s *State) becomeUntold() {
	s.Sent, s.Begun, s.Uncancelled, s.BehindFence, s.NewFrom = false, false, false, false, 0
}

func (s *State) becomeSent()     { s.Sent = true }
func (s *State) becomeUnderWay() { s.Begun = true }

// policy is how a drain deals with what stands in its way. It follows from the cause.
type policy struct {
	// binding: its limit overrides anyone else's terms, and no later request moves it.
	binding bool
	// insistent: neither a refusal nor a cancellation ends it.
	insistent bool
	// swept: a sweep follows. So it leaves time for that, and does not wait long for silent servers.
	swept bool
	// nomadExits: Nomad's agent stops next, and may replace the drain with drain_on_shutdown's.
	nomadExits bool
	// returns: the host goes down and may come back, so no data or work may be lost to the drain.
	returns bool
}

func (q Request) policy() policy {
	if q.Shutdown {
		return policy{binding: true, insistent: true, swept: true, nomadExits: true, returns: true}
	}
	return policy{binding: q.Notice, returns: q.Reboot || q.Notice}
}

func (s State) policy() policy { return s.Request.policy() }
