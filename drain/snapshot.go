package drain

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Snapshot is the node as the machine sees it at one moment.
type Snapshot struct {
	// Node is nil until the servers have answered.
	Node *Node `json:"node"`
	// Age is the time since the servers were last heard, in seconds.
	Age   float64   `json:"age_seconds"`
	Drain *Progress `json:"drain,omitempty"`
	// Rows leaves out allocations that ended outside a drain and left nothing.
	Rows []Row `json:"allocations"`
	// Clear is set if nothing is outstanding, and no drain has yet to say so.
	Clear bool `json:"clear"`
	// Outstanding is all that keeps the node from being clear.
	Outstanding []Outstanding `json:"outstanding"`
}

// Progress is the state of the drain under way.
type Progress struct {
	ID       string  `json:"id"`
	Shutdown bool    `json:"shutdown"`
	Adopted  bool    `json:"adopted"`
	Stage    Stage   `json:"stage"`
	Elapsed  float64 `json:"elapsed_seconds"`
	// The time to the deadline and to the timeout, or nil if there is none.
	DeadlineIn *float64 `json:"deadline_in_seconds"`
	TimeoutIn  *float64 `json:"timeout_in_seconds"`
}

// Row is one allocation's state.
type Row struct {
	Ref
	Type          JobType                 `json:"type,omitempty"`
	Stage         Stage                   `json:"stage"`
	Status        Status                  `json:"status,omitempty"`
	Confirmations map[Confirmation]Answer `json:"confirmations"`
	// WaitsFor is empty once the allocation is confirmed.
	WaitsFor string `json:"waits_for,omitempty"`
	// TimeLeft is the time until it is forced to stop or its stop is overdue, in seconds.
	TimeLeft *float64 `json:"time_left_seconds,omitempty"`
	// Stopping is set while tasks that are no longer wanted may still run.
	Stopping     bool   `json:"stopping,omitempty"`
	Ignored      bool   `json:"ignored,omitempty"`
	Disagreement string `json:"disagreement,omitempty"`
}

// Outstanding is one thing that is left or unknown.
type Outstanding struct {
	// Alloc is nil for what concerns the whole node.
	Alloc  *Ref   `json:"alloc,omitempty"`
	Source string `json:"source"`
	State  Answer `json:"state"`
	What   string `json:"what"`
}

// Snapshot describes the node as of the last step.
func (m *Machine) Snapshot(now Instant) Snapshot {
	m.now = now
	terms := m.terms()
	snapshot := Snapshot{Rows: []Row{}}
	if m.nodeRead.gotAt != 0 {
		node := m.node
		snapshot.Node, snapshot.Age = &node, now.Sub(m.Freshness().Heard).Seconds()
	}
	if r := m.run; r != nil {
		snapshot.Drain = &Progress{
			ID: r.ID, Shutdown: r.Request.Shutdown, Adopted: r.owner().adopted(), Stage: r.Stage,
			Elapsed: now.Sub(r.Started).Seconds(), DeadlineIn: m.until(r.ForceAt), TimeoutIn: m.until(r.EndsAt),
		}
	}
	snapshot.Outstanding = m.outstanding(terms)
	snapshot.Clear = m.run == nil && len(snapshot.Outstanding) == 0
	for _, t := range m.sorted {
		if t.overAt == 0 || slices.Contains(t.answers[:], Left) || m.doubted(t) || (m.run != nil && m.run.involved[t.ID]) {
			row := m.row(t)
			if row.Ignored = terms.ignores(t); row.Ignored {
				row.WaitsFor, row.TimeLeft = "nothing: system jobs are ignored", nil
			}
			snapshot.Rows = append(snapshot.Rows, row)
		}
	}
	return snapshot
}

// AddressesInUse maps the addresses of allocations that have not ended to their IDs.
func (m *Machine) AddressesInUse() map[string]string {
	holders := map[string]string{}
	for _, t := range m.sorted {
		if t.listed && t.overAt == 0 {
			for _, address := range t.Addresses {
				holders[address] = t.ID
			}
		}
	}
	return holders
}

func (m *Machine) doubted(t *tracked) bool {
	return slices.ContainsFunc(m.sources, func(s Source) bool {
		f := t.findings[s.Name]
		return f != nil && f.doubt != "" && !s.Advisory && m.concerns(s, t)
	})
}

func (m *Machine) until(at Instant) *float64 {
	if at == Never {
		return nil
	}
	seconds := max(0, at.Sub(m.now)).Round(time.Millisecond).Seconds()
	return &seconds
}

func (m *Machine) row(t *tracked) Row {
	row := Row{
		Ref: t.Ref(), Type: t.Type, Stage: t.stage(), Status: t.Status,
		Confirmations: make(map[Confirmation]Answer, len(confirmations)),
		WaitsFor:      m.waitsFor(t), Disagreement: m.difference(t),
	}
	for i, confirmation := range confirmations {
		row.Confirmations[confirmation] = cmp.Or(t.answers[i], Unknown)
	}
	row.Stopping = t.listed && (t.Marked || t.unwantedAt != 0) && (*t.answer(Stopped) == Left || t.awaitsRunner())
	switch {
	case t.overAt != 0, t.stays != "":
	case t.unwantedAt != 0:
		row.TimeLeft = m.until(t.unwantedAt.Add(t.stopTime()))
	case m.run != nil && t.stage() == Workloads:
		row.TimeLeft = m.until(m.run.deadlineOf(t))
	}
	return row
}

func (m *Machine) waitsFor(t *tracked) string {
	var whats []string
	for _, item := range m.outstandingOf(t) {
		if item.State == Unknown && item.Source != "nomad" {
			item.What = item.Source + " is unknown: " + item.What
		}
		whats = append(whats, item.What)
	}
	return strings.Join(whats, "; ")
}

func (m *Machine) hiddenReason() string {
	return "the servers' list does not show it, and " + cmp.Or(m.gap, "the token is not known to have read-job in every namespace")
}

func (m *Machine) whyNotOver(t *tracked) string {
	switch word := m.runnerWord(t); {
	case m.listRead.gotAt == 0:
		return "it was last known as " + cmp.Or(string(t.Status), "present")
	case t.stays != "":
		return staysPrefix + t.stays
	case t.hidden():
		return m.hiddenReason()
	case m.overdue(t):
		return "its stop is overdue"
	case word != nil && word.doubt != "":
		return "it is not known whether its client can still start a task: " + word.doubt
	case t.listed && !t.wanted() && !m.mainTasksLive(t) && t.anyTask(TaskRunning):
		return "a poststop task is running"
	case word != nil:
		return word.describe()
	case t.closed():
		return "its client has yet to say whether it can still start a task"
	case !t.wanted():
		return "its tasks are stopping"
	case t.Marked:
		return "it is marked for migration, and the scheduler has yet to stop it"
	case !m.node.Draining && (m.run == nil || m.run.contact() != underWay || m.run.calledOff()):
		return "it is " + string(t.Status) + ", and no drain is under way"
	case t.stage() == Plugins:
		return "a CSI plugin stops once every claim is released"
	case t.stage() == SystemJobs && t.Serves != 0:
		return "it answers for a witness, so it stops last"
	case t.stage() == SystemJobs:
		return "a system job stops after the workloads and lower priorities"
	case t.batch():
		return "a batch job may finish until the deadline"
	}
	if m.run != nil && m.run.groups[t.groupKey()] != nil && m.run.groups[t.groupKey()].reason != "" {
		return m.run.groups[t.groupKey()].reason
	}
	return "it waits for its turn under the job's migrate pacing"
}
