package drain

import (
	"slices"
	"time"
)

// Harm is a cost of the drain. A node can be clear in spite of it.
type Harm struct {
	Code    string `json:"code"`
	Alloc   Ref    `json:"alloc"`
	Message string `json:"message"`
}

// reasonWait is how long a verdict waits to learn why a replacement is missing.
const reasonWait = time.Second

func (r *run) harm(t *tracked, code, text string) {
	r.once(Event{Kind: KindHarm, Code: code, Alloc: t.ref(), Message: text})
}

func (r *run) findHarms(t *tracked) {
	if t.Status == Lost {
		r.harm(t, codeLost, "the servers marked it lost")
	}
	if r.said[topic{kind: KindNotice, code: codeEndedEarlier, alloc: t.ID}] {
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
	if t.batch() && t.Unwanted && t.cutShort() {
		text := "the batch job was cut short, and Nomad has not placed it again"
		if t.Next != "" {
			text = "the batch job was cut short, and runs again as " + ShortID(t.Next)
		}
		r.harm(t, codeBatchCutShort, text)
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
	if !t.awaitsReplacement() || r.said[topic{kind: KindHarm, code: codeNoReplacement, alloc: t.ID}] {
		return
	}
	g, key := r.group(t.groupKey()), t.groupKey().inquiry()
	late := r.dueOrWake(t.unwantedAt.Add(reasonWait))
	// The blocked evaluation with the reason is written just after the plan.
	if answered := g.askedAt >= t.unwantedAt; !late && (!answered || (g.Blocked == "" && !g.Stopped)) {
		if r.readyOrWake(key, slowestLocalPoll) {
			r.issue(key, Action{Alloc: t.Alloc})
		}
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
