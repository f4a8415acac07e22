package drain

import (
	"cmp"
	"slices"
	"time"
)

// Harm is a cost of the drain. A node can be clear in spite of it.
type Harm struct {
	Code    string `json:"code"`
	Alloc   Ref    `json:"alloc"`
	Message string `json:"message"`
}

const (
	// reasonWait is how long the scheduler gets to record why a replacement is missing,
	// and slowReasonWait how long a slow server gets to say so.
	reasonWait     = time.Second
	slowReasonWait = 4 * time.Second
)

func (r *run) harm(t *tracked, code, text string) {
	r.once(Event{Kind: KindHarm, Code: code, Alloc: t.ref(), Message: text})
}

func (s *story) harmed(t *tracked, code string) bool {
	return s.said[topic{kind: KindHarm, code: code, alloc: t.ID}]
}

func (s *story) placedLater(t *tracked) bool {
	return s.said[topic{kind: KindNotice, code: codePlacedLater, alloc: t.ID}]
}

const (
	cutShortAnd    = "the batch job was cut short, and "
	notPlacedAgain = cutShortAnd + "Nomad has not placed it again"
	runsAgainAs    = "runs again as "
)

func (r *run) findHarms(t *tracked) {
	if t.Status == Lost {
		r.harm(t, codeLost, "the servers marked it lost")
	}
	if r.noticed(t, codeEndedEarlier) {
		return
	}
	r.findMissingReplacement(t)
	if *t.answer(Stopped) != Gone {
		return
	}
	for _, task := range t.Tasks {
		if task.Killed {
			r.once(Event{Kind: KindHarm, Code: codeKilled, Alloc: t.ref(), Source: task.Name,
				Message: "task " + task.Name + " was killed: it did not exit within its kill_timeout of " + brief(task.KillTimeout)})
		}
	}
	switch {
	case !t.batch() || !t.Unwanted:
	case t.cutShort() || (t.Marked && t.Unstarted):
		text := notPlacedAgain
		if t.Next != "" {
			text = cutShortAnd + runsAgainAs + ShortID(t.Next)
		}
		r.harm(t, codeBatchCutShort, text)
	case t.Marked && t.Next != "" && t.Status != Failed:
		r.harm(t, codeBatchRerun, "its work was done, but it was stopped before its last task had ended, and "+runsAgainAs+ShortID(t.Next))
	}
}

// outdatable returns the allocations whose harm is that nothing has taken their place.
func (r *run) outdatable() (allocs []*tracked) {
	for _, harm := range r.harms {
		if t := r.allocs[harm.Alloc.ID]; t != nil && t.Type != Sysbatch && (harm.Code == codeNoReplacement || harm.Message == notPlacedAgain) {
			allocs = append(allocs, t)
		}
	}
	return allocs
}

// reviewHarms keeps them true: the scheduler may place a replacement later, with no link to it.
func (r *run) reviewHarms() {
	for _, t := range r.outdatable() {
		g := r.group(t.groupKey())
		pause := min(max(g.askedAt.Sub(t.unwantedAt)/10, stallAfter/2), slowestInquiry)
		if g.askedAt < r.confirmedAt {
			pause = 0
		}
		whole := t.Type == Service && g.askedAt > t.unwantedAt && g.Pacing != nil &&
			g.countOf(func(m Member) bool { return m.Live && !m.Canary }) >= g.Pacing.Count
		switch next := cmp.Or(t.Next, g.member(t.ID).Successor); {
		case next != "":
			r.emit(Event{Kind: KindNotice, Code: codePlacedLater, Alloc: t.ref(), Message: runsAgainAs + ShortID(next)})
			r.wakeAt(r.now + 1)
		case whole:
			r.emit(Event{Kind: KindNotice, Code: codePlacedLater, Alloc: t.ref(), Message: "its group has all its instances again"})
			r.wakeAt(r.now + 1)
		default:
			r.inquire(t, pause)
		}
	}
}

// amendHarms takes note that an allocation has been replaced after all.
func (s *story) amendHarms(id, how string) {
	// A verdict may share the old list.
	s.harms = slices.DeleteFunc(slices.Clone(s.harms), func(h Harm) bool { return h.Alloc.ID == id && h.Code == codeNoReplacement })
	for i, harm := range s.harms {
		if harm.Alloc.ID == id && harm.Message == notPlacedAgain {
			s.harms[i].Message = cutShortAnd + how
		}
	}
}

// harmsPending reports whether the verdict waits a moment for an answer about a harm.
func (r *run) harmsPending() bool {
	return slices.ContainsFunc(r.sorted, func(t *tracked) bool {
		return r.involved[t.ID] && t.awaitsReplacement() && !r.group(t.groupKey()).Stopped &&
			!r.harmed(t, codeNoReplacement) && !r.noticed(t, codeEndedEarlier) && r.awaitsReason(t)
	}) || slices.ContainsFunc(r.outdatable(), func(t *tracked) bool {
		return r.group(t.groupKey()).askedAt < r.confirmedAt && r.hasTimeUntil(r.confirmedAt.Add(reasonWait))
	})
}

// hasTimeUntil keeps the wording of a harm from running a clear node out of time.
func (r *run) hasTimeUntil(at Instant) bool {
	return !r.dueOrWake(min(at, r.EndsAt.Add(-reasonWait)))
}

// awaitsReason reports whether Nomad may yet say why a replacement is missing.
func (r *run) awaitsReason(t *tracked) bool {
	recordedAt := t.unwantedAt.Add(reasonWait)
	if c := r.calls[t.groupKey().inquiry()]; c != nil && c.failures > 0 {
		return r.hasTimeUntil(recordedAt)
	}
	return r.group(t.groupKey()).askedAt < recordedAt && r.hasTimeUntil(t.unwantedAt.Add(slowReasonWait))
}

// watchOutages notices Nomad's drainer stopping a whole service because it has counted a canary.
func (r *run) watchOutages(allocs []*tracked) {
	for _, stopping := range groupsOf(allocs, func(t *tracked) bool { return t.listed && t.Type == Service && t.Marked && !t.Canary && t.overAt == 0 }) {
		if g := r.group(stopping[0].groupKey()); len(stopping) > stopping[0].MaxParallel && r.now < r.deadlineOf(stopping[0]) && g.outrunAt == 0 {
			g.outrunAt = r.now
		}
	}
	for _, group := range groupsOf(allocs, func(t *tracked) bool { return t.Type == Service && r.involved[t.ID] }) {
		switch g := r.group(group[0].groupKey()); {
		case g.outrunAt == 0:
		case g.askedAt < g.outrunAt:
			r.inquire(group[0], 0)
		case g.canaries() > 0 && g.countOf(func(m Member) bool { return m.serves() && m.Healthy }) == 0:
			r.harm(group[0], codeOutage, "Nomad's drainer counted a canary as an instance in service and stopped all the others, so the service was down")
		}
	}
}

// cutShort reports whether a stop ended the allocation's work. A leader that
// ends by itself has its other tasks signalled, which is no harm.
func (a Alloc) cutShort() bool {
	return slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Signalled && a.doesWork(t) })
}

// findMissingReplacement relies on Nomad placing a replacement in the same plan
// as the stop, if it can place one at all.
func (r *run) findMissingReplacement(t *tracked) {
	if !t.awaitsReplacement() || r.harmed(t, codeNoReplacement) {
		return
	}
	g := r.group(t.groupKey())
	// The blocked evaluation with the reason is written just after the plan.
	if answered := g.askedAt >= t.unwantedAt; (!answered || (g.Blocked == "" && !g.Stopped)) && r.awaitsReason(t) {
		r.inquire(t, slowestLocalPoll)
		return
	}
	if g.Stopped {
		return
	}
	text := "it was stopped with no replacement placed"
	if g.Blocked != "" {
		text += ": " + g.Blocked
	}
	r.harm(t, codeNoReplacement, text)
}

func (t *tracked) awaitsReplacement() bool {
	return t.listed && t.Type == Service && t.Unwanted && t.Marked && t.Next == ""
}

// watchRerun notices the servers reviving a batch allocation that had finished.
func (r *run) watchRerun(t *tracked) {
	switch {
	case !t.batch() || !t.listed:
	case !r.finished[t.ID]:
		if t.Status == Complete && t.Next == "" && !t.cutShort() {
			r.finished[t.ID] = true
		}
	case !t.Status.Final() || t.Next != "":
		r.harm(t, codeBatchRerun, "it had finished, but the servers are running it again")
	}
}
