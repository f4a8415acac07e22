package surge

import (
	"fmt"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// doubtFor is how long a request to raise the count may yet arrive.
	doubtFor = 2 * time.Minute
	// eventWait is how long after a version Nomad may write the scaling event that explains it.
	eventWait = 3 * time.Second
	// blockedFor is how long an extra instance may wait for room.
	blockedFor = 5 * time.Second
	// patience is how long the count stays up for a replacement that does not get healthy.
	patience = 15 * time.Minute
	// restWait is how long a job is watched, in case it is rolled back to the raised count.
	restWait = time.Hour
	// mostTries bounds the surges of a group in one drain, and the undoing of rollbacks in one surge.
	mostTries = 3

	codeSurgeUndone    = "surge_undone"
	codeSurgeOvertaken = "surge_overtaken"
	codeSurgeStuck     = "surge_stuck"
)

// course is what a watch remembers of one intent.
type course struct {
	// raised is set if Nomad has accepted the raise, and refused if it has refused the only one that was sent.
	raised, refused bool
	raises, lowers  int
	// mute is set while this node may not put the count back, so that another takes over.
	mute bool
	// settled is set while the count is its owner's.
	settled                      bool
	blockedAt, shortAt, unsafeAt drain.Instant
}

// decide makes at most one write, on a reading that has just come.
func (w *watch) decide() {
	in := w.Intent
	mine := in.exists() && in.Node == w.in.Node
	if !mine {
		w.settleAllBut("")
	} else {
		w.settleAllBut(in.Group)
	}
	switch {
	case !in.exists():
		w.begin()
	case !mine:
		w.leaveToOther()
	case !in.Raised && w.Job.Created == in.Created && (w.raised || w.Job.inherits(in.Version+1, in)):
		in.Raised = true
		w.swap(in)
	case in.Undoing:
		w.undo()
	default:
		w.hold()
	}
	if mine && !w.busy && !w.mute && w.has(beatEvery, w.intentAt) {
		in.Beat++
		w.swap(in)
	}
}

func (w *watch) swap(next Intent) { w.issue(Action{Verb: Swap, Old: w.Intent, New: next}) }

func (w *watch) mayBegin() bool { return !w.Intent.exists() && len(w.waiting()) > 0 }

func (w *watch) begin() {
	if len(w.waiting()) > 0 && !w.checked {
		w.readAt = w.in.Now
		return
	}
	for _, group := range w.waiting() {
		obstacle := w.Job.Obstacle(group, Intent{})
		if w.tries[w.ref(group)] >= mostTries {
			obstacle = "someone keeps changing the job"
		}
		if obstacle != "" {
			w.fail(group, obstacle)
			continue
		}
		if w.Job.deploysOurScaling() {
			return
		}
		w.swap(Intent{
			ID: fmt.Sprintf("%s-%d-%d", w.in.Drain, w.Job.Index, w.in.Now), Node: w.in.Node, Namespace: w.job.Namespace, Job: w.job.Job, Group: group,
			From: w.Job.Groups[group].Count, Created: w.Job.Created, Index: w.Job.Index, Version: w.Job.current().Number,
		})
		return
	}
	w.readAt = drain.Never
}

func (w *watch) abandoned() bool {
	return w.Intent.exists() && w.Intent.Node != w.in.Node && (w.NodeDown || w.has(lease, w.intentAt))
}

// leaveToOther waits for another node's surge, and takes over its undo once that node has gone.
func (w *watch) leaveToOther() {
	in := w.Intent
	switch {
	case w.Job.current().Mark == in.lowerMark() && w.Job.current().RevertedTo == nil && w.Job.doneWith(in):
		// Its node has done its part, and may be rebooting.
		w.swap(Intent{})
	case w.abandoned() && !w.checked:
		w.readAt = w.in.Now
	case w.abandoned() && w.Job.Refusal == "":
		in.Node, in.Undoing = w.in.Node, true
		w.swap(in)
	case w.checked && w.Job.Refusal != "":
		w.obstruct(w.Job.Refusal)
		w.readAt = drain.Never
	case len(w.waiting()) == 0:
		w.readAt = drain.Never
	}
}

// hold raises the count, and keeps it up for as long as the drain needs that.
func (w *watch) hold() {
	in, job, need := w.Intent, w.Job, w.needs[w.Intent.Group]
	untouched := job.Index == in.Index
	switch {
	case need != drain.SurgeStart && need != drain.SurgeKeep:
	case untouched && need == drain.SurgeStart && w.surges[in.groupRef()].Obstacle == "":
		w.raises++
		w.scale(in.From+1, in.raiseMark(), "drainhold starts a replacement before it drains node "+drain.ShortID(in.Node))
		return
	case untouched:
	case job.carries(in) && !job.gone():
		w.judge()
		return
	case w.unexplained():
		return
	case job.current().RevertedTo != nil:
		w.fail(in.Group, "the extra instance did not get healthy, and Nomad rolled the job back")
	default:
		w.tries[in.groupRef()]++
	}
	w.tell(in.Group, func(s *drain.Surge) { s.Ready = false })
	in.Undoing = true
	w.swap(in)
}

// unexplained reports whether a scaling event may yet show that the count is still the surge's.
func (w *watch) unexplained() bool {
	return w.Job.Groups[w.Intent.Group].Count == w.Intent.From+1 && !w.has(eventWait, w.jobAt)
}

// judge says whether the extra instance is healthy.
func (w *watch) judge() {
	in, g := w.Intent, w.Job.Groups[w.Intent.Group]
	here := g.count(func(i Instance) bool { return i.Node == w.in.Node })
	elsewhere := g.count(func(i Instance) bool { return i.Node != w.in.Node && i.serves() })
	switch {
	case w.needs[in.Group] != drain.SurgeStart:
	case w.Job.atRest() && w.Job.Deployment != Failed && elsewhere > max(in.From-here, 0):
		w.tell(in.Group, func(s *drain.Surge) { s.Ready = s.Obstacle == "" })
	case w.Job.Deployment == Failed || g.count(func(i Instance) bool { return i.Unhealthy }) > 0:
		w.fail(in.Group, "the extra instance, or another of the job, did not get healthy")
	case w.lasts(blockedFor, &w.blockedAt, g.Blocked != ""):
		w.fail(in.Group, "no other node can take it: "+g.Blocked)
	}
}

// undo puts the count back if it is still the surge's, and removes the intent once it cannot become so again.
func (w *watch) undo() {
	in, job := w.Intent, w.Job
	g := job.Groups[in.Group]
	w.settled = false
	switch {
	case job.Created != in.Created:
		w.swap(Intent{})
	case job.Index == in.Index:
		if w.settled = w.refused; w.refused || w.has(doubtFor, max(w.jobAt, w.needsAt)) {
			w.swap(Intent{})
		}
	case !job.carries(in) && w.unexplained():
	case !job.carries(in) || w.lowers >= mostTries:
		if w.settled = true; job.doneWith(in) || w.lowers >= mostTries || w.has(restWait, w.jobAt) {
			w.close()
		}
	case job.Deployment == Active:
	case !job.gone() && len(g.Instances) <= in.From && g.Blocked == "" && !w.lasts(blockedFor, &w.shortAt, true):
		// A placement may be on its way, after which a healthy instance would be the one to go.
	case job.gone() || g.canSpareOne(in.From) || w.lasts(patience, &w.unsafeAt, true):
		w.scale(in.From, in.lowerMark(), "drainhold puts the count back")
	}
	w.tell(in.Group, func(s *drain.Surge) { s.Settled = w.settled })
}

// close says so if the count is left at the surge's, and nothing shows that someone wants that.
func (w *watch) close() {
	in := w.Intent
	if !w.refused && w.Job.Groups[in.Group].Count == in.From+1 && (w.Job.current().Scaled != in.Group || w.Job.carries(in)) {
		w.say(drain.Event{Kind: drain.KindWarning, Code: codeSurgeOvertaken}, fmt.Sprintf(
			"the job was changed during the surge, so its count is left at %d; if it should be %d, run %s", in.From+1, in.From, w.cure()))
	}
	w.swap(Intent{})
}

func (w *watch) cure() string {
	in := w.Intent
	return fmt.Sprintf("`nomad job scale -namespace %s %s %s %d`", in.Namespace, quoted(in.Job), quoted(in.Group), in.From)
}

// quoted makes a name safe to paste into a shell.
func quoted(name string) string { return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'" }

func (w *watch) scale(count int, mark, message string) {
	w.issue(Action{Verb: Scale, Scaling: Scaling{Group: w.Intent.Group, Count: count, Index: w.Job.Index, Mark: mark, Message: message}})
}

func (w *watch) takeScaling(result Result) {
	in := w.Intent
	raise := result.Action.Scaling.Mark == in.raiseMark()
	switch {
	case result.Done && raise:
		w.raised, w.readAt = true, w.in.Now
	case result.Done:
		w.lowers, w.mute, w.readAt = w.lowers+1, false, w.in.Now
		w.say(drain.Event{Kind: drain.KindNotice, Code: codeSurgeUndone}, fmt.Sprintf("its count is back at %d", in.From))
	case result.Refused && raise:
		w.refused = w.raises == 1
		w.fail(in.Group, result.Err.Error())
	case result.Refused && !w.mute:
		w.mute = true
		w.say(drain.Event{Kind: drain.KindWarning, Code: codeSurgeStuck}, fmt.Sprintf(
			"its count cannot be put back from this node (%v); another node's agent will try, or run %s", result.Err, w.cure()))
	}
}

func (w *watch) say(event drain.Event, text string) {
	name := w.Intent.Job + "." + w.Intent.Group
	if w.Intent.Namespace != "default" {
		name = w.Intent.Namespace + "/" + name
	}
	event.Message = name + ": " + text
	w.work.Events = append(w.work.Events, event)
}
