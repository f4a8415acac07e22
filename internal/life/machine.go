package life

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/surge"
)

// tidyFor is how long after boot the leftovers of an unclean stop are cleared.
const tidyFor = 2 * time.Minute

// Settings are the operator's choices that the rules follow.
type Settings struct {
	Rules           drain.Settings
	ShutdownTimeout time.Duration
	// WaitReplacements applies to every drain.
	WaitReplacements bool
	// ResumeAfterShutdown has the node return after a shutdown's drain.
	ResumeAfterShutdown bool
	// AllowDowntime applies to every reboot.
	AllowDowntime bool
	// Group and Namespace say where the fleet's slots are.
	Group, Namespace string
	SlotWait         time.Duration
	// WindowOpens returns its argument while the maintenance window is open.
	WindowOpens func(time.Time) time.Time
	Cloud       CloudSettings
	Steps       []Step
}

// Moment is the time on the boot's clock, and on the wall.
type Moment struct {
	At   drain.Instant
	Wall time.Time
}

// Start is what a machine begins with.
type Start struct {
	Now  Moment
	Boot string
	// Resident is set for the service. Any other machine does only what it is asked to.
	Resident bool
	Settings Settings

	Memory Memory
	// NodeID is the node to which all that is stored belongs. It is empty if Nomad has never been seen.
	NodeID string
	// Records are the node's drains, oldest first, and Events those of the newest.
	Records []Record
	Events  []drain.Event
	Allocs  []drain.Alloc
	// Last is the sequence number of the journal's newest event.
	Last uint64
}

// Machine decides the life of one node. It is not safe for concurrent use.
type Machine struct {
	settings Settings
	resident bool
	boot     string
	nodeID   string
	rules    *drain.Machine
	mem      Memory

	// record is the newest drain, finished or not, and past its events from before the start.
	record *Record
	past   []drain.Event
	// story is the drain to show: see [Stories].
	story *Record
	last  uint64

	now  Moment
	work Work
	// steps counts those whose work the caller has written down, and diskErr is why that failed.
	steps   int
	diskErr error
	// drivers are the healthy ones, and deaf is set while the watch of the node fails.
	drivers []string
	deaf    bool
	untidy  bool

	// writes counts those under way in each lane, and order is the drain's, if it waits for its turn.
	writes [slotLane + 1]int
	order  *drain.Action

	errands []*Errand
	// reboot is the newest turn that was one.
	reboot *turn
	runner stepRunner

	// What the handlers remember. The first two start afresh with each phase.
	phase      Phase
	returning  returning
	goingDown  goingDown
	jobs       systemJobs
	stayers    stayers
	slot       slotKeeper
	pausing    asker
	givingBack asker
	cloud      cloudWatch
	surges     surge.Keeper
}

// New returns a machine that goes on where the journal ends.
func New(s Start) *Machine {
	m := &Machine{
		settings: s.Settings, resident: s.Resident, boot: s.Boot, nodeID: s.NodeID, now: s.Now, past: s.Events, last: s.Last,
		rules: drain.New(s.Now.At, s.Settings.Rules, nil, s.Allocs), work: Work{Rules: drain.Work{Wake: drain.Never}},
		cloud: cloudWatch{since: s.Now.At, heardAt: map[string]drain.Instant{}, calls: map[string]*noticeCalls{}},
	}
	if n := len(s.Records); n > 0 {
		stories := Stories(s.Records)
		m.record, m.story = &s.Records[n-1], &stories[len(stories)-1].Record
	}
	m.mem = s.Memory.upgraded(m.record)
	m.mem.Notices = slices.Clone(m.mem.Notices)
	m.restoreTerms()
	if m.resident {
		m.takeUp()
		m.noteBoot()
		m.carryRebootOn()
	}
	return m
}

// noteBoot tells how the boot before this one ended, unless that was well.
func (m *Machine) noteBoot() {
	last, note := m.mem.Boot, m.mem.Shutdown
	m.mem.Boot, m.untidy = m.boot, last != "" && last != m.boot
	switch {
	case !m.untidy || m.nodeID == "":
	case note.Boot != last:
		m.Say(warning(codeShutdownNotHeld, "the last shutdown was not held: the power was cut, the host crashed, or the shutdown was forced"))
	case m.record != nil && m.record.State.ID == note.DrainID && !m.record.State.Verdict.Done():
		m.Say(warning(codeShutdownNotClear, "the node was not clear at the last shutdown: "+m.record.State.Verdict.Reason))
	}
}

// Advance sets the time for the calls that follow.
func (m *Machine) Advance(now Moment) { m.now = now }

// Rules returns the drain's machine, to be read and refreshed. Only this one steps it.
func (m *Machine) Rules() *drain.Machine { return m.rules }

// Attach takes a new link to the Nomad client, with its witnesses.
func (m *Machine) Attach(nodeID string, settings Settings, sources []drain.Source) {
	if m.nodeID != "" && m.nodeID != nodeID {
		m.disown(nodeID)
	}
	m.nodeID, m.settings = nodeID, settings
	m.rules.Configure(settings.Rules, sources)
	m.rules.Refresh(m.now.At)
}

// Configure replaces the settings while there is no link.
func (m *Machine) Configure(settings Settings) { m.settings = settings }

// disown drops all that is stored, which is another node's: this one may be a
// copy of its disk, and that one may be alive.
func (m *Machine) disown(nodeID string) {
	const why = "the Nomad client has a new node ID"
	m.abandon(drain.OutcomeCancelled, why)
	for _, e := range m.errands {
		e.fail(GaveUp(why))
	}
	text := why + ", " + drain.ShortID(nodeID) + "; the records of node " + drain.ShortID(m.nodeID) + " no longer count"
	if m.mem.Slot.Exists() {
		text += "; if that node is gone, free its slot with `drainhold fleet release " + m.nodeID + "`"
	}
	m.mem = Memory{Boot: m.mem.Boot, Shutdown: m.mem.Shutdown, Since: m.last}
	m.runner = stepRunner{}
	m.record, m.story, m.past, m.slot, m.jobs = nil, nil, nil, slotKeeper{}, systemJobs{}
	clear(m.cloud.calls)
	m.rules = drain.New(m.now.At, m.settings.Rules, nil, nil)
	m.work.Disowned, m.work.Rules.Remember, m.work.Rules.Actions = true, nil, nil
	m.Say(warning(codeNewNode, text))
}

// Observe takes an answer to a blocking query, and the drivers that are healthy.
func (m *Machine) Observe(view drain.View, drivers []string) {
	m.deaf, m.drivers = false, drivers
	m.rules.Observe(m.now.At, view)
}

// ObserveFailure takes the error of a blocking query.
func (m *Machine) ObserveFailure(err error) {
	m.deaf = true
	m.rules.ObserveFailure(err)
}

// Written says whether the last step's work has reached the disk.
func (m *Machine) Written(trouble error) { m.steps, m.diskErr = m.steps+1, trouble }

// Step applies the rules and returns the work that follows.
func (m *Machine) Step() Work {
	if _, known := m.rules.Node(); known && m.untidy {
		m.untidy = false
		m.rules.Tidy(m.now.At, tidyFor)
	}
	m.stepRules()
	m.runErrands()
	if m.resident {
		m.answerNotices()
		m.giveTermsBack()
	}
	if m.resident || len(m.errands) > 0 {
		m.withdrawReboot()
		m.sendPause()
		m.noteService()
	}
	m.handlePhase()
	m.keepSteps()
	if m.resident || m.settling() {
		m.awaitSystemJobs()
		m.awaitStayers()
		m.keepSlot()
	}
	m.runErrands()
	m.noteReboot()
	m.keepSurges()
	m.releaseOrder()

	work := m.work
	work.Memory, m.work = m.mem, Work{Rules: drain.Work{Wake: drain.Never}}
	// The notices change in place, and the caller compares with what it was given.
	work.Memory.Notices = slices.Clone(m.mem.Notices)
	return work
}

// Say records an event. It becomes part of a drain under way.
func (m *Machine) Say(event drain.Event) {
	if state, running := m.rules.Current(); running {
		event.Drain, event.Elapsed = state.ID, m.now.At.Sub(state.Started).Round(time.Millisecond).Seconds()
	}
	m.emit(event)
}

func (m *Machine) emit(events ...drain.Event) {
	m.last += uint64(len(events))
	m.work.Rules.Events = append(m.work.Rules.Events, events...)
}

// dueOrWake reports whether the moment has come, and else asks to be woken for it.
func (m *Machine) dueOrWake(at drain.Instant) bool {
	if m.now.At < at {
		m.work.Rules.Wake = min(m.work.Rules.Wake, at)
	}
	return m.now.At >= at
}

// stepAgain asks for another step as soon as this one's work is written down.
func (m *Machine) stepAgain() { m.dueOrWake(m.now.At + 1) }
