package drain

import (
	"slices"
	"time"
)

// Settings are the operator's choices that the rules follow.
type Settings struct {
	// ServerPatience is how long a shutdown waits for unreachable servers.
	ServerPatience time.Duration
	// RerunBatch has a shutdown stop running batch allocations just before
	// Nomad's deadline, so that they run again elsewhere.
	RerunBatch bool
	// KeepUnmovable lets work with nowhere to go stay through a shutdown or a reboot.
	// ExitDrains is Nomad's drain_on_shutdown, which rules that out.
	KeepUnmovable, ExitDrains bool
	// CapacityWait, if set, is how long a group waits for room on another node
	// before it is stopped anyway.
	CapacityWait time.Duration
	// Seed makes the jitter of retries differ between nodes.
	Seed uint64
}

// Machine compares the servers' view of a node with the witnesses', and runs at
// most one drain on it. It is not safe for concurrent use.
type Machine struct {
	settings Settings
	sources  []Source

	now   Instant
	work  Work
	calls map[callKey]*call

	node               Node
	nodeRead, listRead reading
	// wholeAt is when the newest provably whole list was asked for.
	wholeAt Instant
	// provedAt is when a proof was last tried, whatever its outcome.
	provedAt Instant
	// readDoneAt is when a Read last worked, unless an answer that was asked
	// for earlier has since replaced part of it.
	readDoneAt Instant
	// indexAtRead is the list's when the last Read was sent.
	indexAtRead uint64
	// readTook is how long it took, and watchErr why the blocking queries fail.
	readTook time.Duration
	watchErr error
	gap      string
	allocs   map[string]*tracked
	// sorted holds the same allocations in the order in which they are shown.
	sorted []*tracked
	singles
	history
	witnesses map[string]*witnessState
	// foresights are the forecasts, and foreseeFrom is set while one of the whole node is under way.
	foresights  map[groupKey]*foresight
	foreseeFrom Instant

	// Answers that were asked for before these moments must be renewed.
	readFrom, askFrom, aheadFrom Instant
	tidyFrom, tidyUntil          Instant

	// outSince is when the node left service or a drain began, or else zero.
	outSince Instant
	proof    proof
	// toldClear is set if the last word on the node was "clear", and unclearAt is
	// since when that has been untrue.
	toldClear bool
	unclearAt Instant

	// postponedFor is what a drain waits for before it begins.
	postponedFor string

	run  *run
	last *State
}

// New returns a machine that knows the allocations in the journal.
func New(now Instant, settings Settings, sources []Source, remembered []Alloc) *Machine {
	m := &Machine{
		now:        now,
		calls:      map[callKey]*call{},
		allocs:     map[string]*tracked{},
		witnesses:  map[string]*witnessState{},
		foresights: map[groupKey]*foresight{},
		history:    history{retired: map[string]retired{}},
	}
	m.Configure(settings, sources)
	for _, alloc := range remembered {
		m.track(alloc.ID).Alloc = alloc
	}
	m.sort()
	return m
}

// Configure replaces the settings and the witnesses. Of what the former ones said,
// only a confirmation counts on, and only for a witness of the same name and basis.
func (m *Machine) Configure(settings Settings, sources []Source) {
	if !slices.EqualFunc(m.sources, sources, func(a, b Source) bool { return a.key() == b.key() && a.Advisory == b.Advisory }) {
		m.recallAll()
	}
	m.settings, m.sources = settings, sources
	m.proof = proof{}
	clear(m.witnesses)
	for _, source := range sources {
		m.witnesses[source.Name] = &witnessState{}
		delete(m.calls, askKey(source.Name))
		delete(m.calls, source.censusKey())
	}
	for _, t := range m.sorted {
		clear(t.findings)
	}
}

// Refresh has the servers and every witness asked again. [Machine.Settled]
// tells when that is done.
func (m *Machine) Refresh(now Instant) {
	m.now, m.readFrom, m.askFrom = now, now, now
}

// Tidy allows leftovers of ended allocations to be cleared without a drain.
func (m *Machine) Tidy(now Instant, period time.Duration) {
	m.Refresh(now)
	m.tidyFrom, m.tidyUntil = now, now.Add(period)
}

// Observe takes an answer to a blocking query.
func (m *Machine) Observe(now Instant, view View) {
	m.now, m.heavy = now, view.Heavy
	if view.Stirred {
		m.stirredAt = now
	}
	if m.takeView(view); view.Quiet && m.listRead.gotAt != 0 {
		m.listRead.seenAt = now
	}
}

// ObserveFailure takes the error of a blocking query. It stands until the next answer.
func (m *Machine) ObserveFailure(err error) { m.watchErr = err }

// Finish takes the result of an action.
func (m *Machine) Finish(now Instant, result Result) {
	m.now = now
	if result.Action.Verb == Read && result.Err == nil && !result.View.answers(result.Action) {
		result.Err = errEmptyAnswer
	}
	if !m.settle(result) {
		m.takeLateRead(result)
		return
	}
	switch result.Action.Verb {
	case Read:
		m.takeRead(result)
	case Watch:
		m.takeWatch(result)
	case Ask:
		m.takeFindings(result)
	case Clear:
		m.takeClearing(result)
	case Foresee:
		m.takeForesight(result)
	case StartDrain, EndDrain, Stop, Kill, Evaluate, Inquire:
		if m.run != nil {
			m.run.finish(result)
		}
	}
}

// Step applies the rules and returns the work that follows.
func (m *Machine) Step(now Instant) Work {
	m.now, m.work.Wake = now, Never
	m.expireCalls()
	m.noteService()
	for _, t := range m.sorted {
		m.judge(t)
	}
	m.noteServers()
	if m.run != nil {
		m.run.step()
	}
	if m.run == nil {
		m.forget()
		m.advanceProof()
		m.tellStanding()
	}
	m.foreseeAll()
	if !m.active() {
		m.forgetRequests()
	}
	m.compare()
	m.clearLeftovers()
	m.askWitnesses()
	m.readServers()
	m.followSingly()
	m.saveAllocs()
	m.retire()

	work := m.work
	m.work = Work{}
	return work
}

func (m *Machine) track(id string) *tracked {
	t := m.allocs[id]
	if t == nil {
		t = &tracked{Alloc: Alloc{ID: id}, firstSeen: m.now, findings: map[string]*finding{}}
		if !m.recall(t) {
			m.known = nil
		}
		m.allocs[id] = t
		m.sorted = append(m.sorted, t)
	}
	return t
}

func (m *Machine) sort() { slices.SortFunc(m.sorted, stopOrder) }
