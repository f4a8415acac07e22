package surge

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// An intent that has not changed for a lease is anyone's to undo. Each node counts on its own clock.
	beatEvery = 20 * time.Second
	lease     = 90 * time.Second
	// listEvery is how often an idle agent looks for such intents, and listRarely if it may not.
	listEvery  = 2 * time.Minute
	listRarely = time.Hour
	listRetry  = 30 * time.Second
	// A job is read less often the longer it has not changed.
	quickestPoll = 300 * time.Millisecond
	slowestPoll  = 15 * time.Second
)

// Input is what a step goes by.
type Input struct {
	Now  drain.Instant
	Node string
	// Drain is the one under way, if any, and Needs are its.
	Drain string
	Needs map[drain.Ref]drain.SurgeNeed
	// Resident is set for the service, which also finishes what others have left.
	Resident bool
}

// Work is what one step asks of the caller.
type Work struct {
	Actions []Action
	Events  []drain.Event
	// Surges answer the needs.
	Surges map[drain.Ref]drain.Surge
	Wake   drain.Instant
}

// Keeper sees one node's surges through. Its zero value is ready, since all that must last is in the intents.
type Keeper struct {
	in      Input
	work    Work
	watches map[drain.Ref]*watch
	// surges and tries are those of the drain under way, by group.
	surges map[drain.Ref]drain.Surge
	tries  map[drain.Ref]int

	listing bool
	listAt  drain.Instant
	// listed has the intents of the last list, and when each was first seen as it is.
	listed map[Intent]drain.Instant
}

// watch follows one job, with one action under way at a time.
type watch struct {
	*Keeper
	job    drain.Ref
	busy   bool
	result *Result
	readAt drain.Instant

	Reading
	// The moments since which the intent, the job and the needs have been as they are.
	intentAt, jobAt, needsAt drain.Instant
	needs                    map[string]drain.SurgeNeed
	// checked is set if the reading has a word on the rights.
	checked bool
	course
}

// Step applies the rules and returns the work that follows.
func (k *Keeper) Step(in Input) Work {
	if k.watches == nil {
		k.watches = map[drain.Ref]*watch{}
	}
	if k.surges == nil || in.Drain != k.in.Drain {
		k.surges, k.tries = map[drain.Ref]drain.Surge{}, map[drain.Ref]int{}
	}
	k.in, k.work = in, Work{Wake: drain.Never}
	needs := map[drain.Ref]map[string]drain.SurgeNeed{}
	for group, need := range in.Needs {
		job := drain.Ref{Namespace: group.Namespace, Job: group.Job}
		if needs[job] == nil {
			needs[job] = map[string]drain.SurgeNeed{}
		}
		needs[job][group.Group] = need
		k.watch(job)
	}
	for _, job := range slices.SortedFunc(maps.Keys(k.watches), byName) {
		k.watches[job].step(needs[job])
	}
	if in.Resident && !k.listing && k.dueOrWake(k.listAt) {
		k.listing, k.work.Actions = true, append(k.work.Actions, Action{Verb: List})
	}
	k.work.Surges = k.surges
	return k.work
}

func byName(a, b drain.Ref) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Job, b.Job))
}

// Unfinished reports whether this node has an intent that it can be expected to finish in a moment.
func (k *Keeper) Unfinished() bool {
	for _, w := range k.watches {
		if w.busy || w.result != nil || (w.Intent.Node == k.in.Node && !w.settled) {
			return true
		}
	}
	return false
}

// Owes reports whether a count that this node has raised may have yet to be put back.
func (k *Keeper) Owes() bool {
	for _, w := range k.watches {
		if w.Intent.Node == k.in.Node && !w.settled {
			return true
		}
	}
	return k.listing && k.listed == nil
}

// Finish takes the result of an action.
func (k *Keeper) Finish(now drain.Instant, result Result) {
	if result.Action.Verb == List {
		k.takeList(now, result)
	} else if w := k.watches[result.Action.Job]; w != nil && w.busy {
		w.busy, w.result = false, &result
	}
}

// takeList has each intent looked at that is this node's, that is new, or that has stood still.
func (k *Keeper) takeList(now drain.Instant, result Result) {
	spread := fnv.New32a()
	spread.Write([]byte(k.in.Node))
	first := k.listed == nil
	k.listing, k.listAt = false, now.Add(listEvery+time.Duration(spread.Sum32())%30_000*time.Millisecond)
	if result.Refused {
		k.listAt = now.Add(listRarely)
		return
	} else if result.Err != nil {
		k.listAt = now.Add(listRetry)
		return
	}
	listed := map[Intent]drain.Instant{}
	for _, in := range result.Intents {
		since, seen := k.listed[in]
		listed[in] = cmp.Or(since, now)
		if k.watches[in.JobRef()] == nil && (first || seen || in.Node == k.in.Node) {
			w := k.watch(in.JobRef())
			w.Intent, w.intentAt = in, listed[in]
		}
	}
	k.listed = listed
}

func (k *Keeper) watch(job drain.Ref) *watch {
	if k.watches == nil {
		k.watches = map[drain.Ref]*watch{}
	}
	if k.watches[job] == nil {
		k.watches[job] = &watch{Keeper: k, job: job}
	}
	return k.watches[job]
}

func (k *Keeper) dueOrWake(at drain.Instant) bool {
	if k.in.Now < at {
		k.work.Wake = min(k.work.Wake, at)
	}
	return k.in.Now >= at
}

func (w *watch) step(needs map[string]drain.SurgeNeed) {
	now := w.in.Now
	if !maps.Equal(needs, w.needs) {
		w.needs, w.needsAt, w.readAt = needs, now, now
	}
	if result := w.result; result != nil {
		w.result = nil
		w.readAt = now.Add(min(max(now.Sub(max(w.jobAt, w.needsAt))/10, quickestPoll), slowestPoll))
		w.take(*result)
	}
	switch {
	case w.busy:
	case w.readAt == drain.Never && len(w.needs) == 0:
		delete(w.watches, w.job)
	case w.dueOrWake(w.readAt):
		w.issue(Action{Verb: Read, CheckRights: w.mayBegin() || w.abandoned() || !w.Intent.exists() || w.jobAt == 0})
	}
}

func (w *watch) issue(action Action) {
	action.Job, w.busy = w.job, true
	w.work.Actions = append(w.work.Actions, action)
}

func (w *watch) take(result Result) {
	switch action := result.Action; {
	case action.Verb == Scale:
		w.takeScaling(result)
	case result.Refused:
		w.obstruct(result.Err.Error())
		if w.readAt = drain.Never; w.Intent.Node == w.in.Node {
			// The token may be mended.
			w.readAt = w.in.Now.Add(lease)
		} else {
			w.settleAllBut("")
		}
	case result.Err != nil:
		w.readAt = max(w.readAt, w.in.Now.Add(time.Second))
	case action.Verb == Swap:
		if result.Done {
			w.readAt = w.in.Now
		}
	default:
		w.note(result.Reading)
		w.checked = action.CheckRights
		w.decide()
	}
}

func (w *watch) note(r Reading) {
	if r.Intent.ID != w.Intent.ID {
		w.course = course{}
	}
	if r.Intent != w.Intent {
		w.intentAt = w.in.Now
	}
	if r.Job.Index != w.Job.Index || w.jobAt == 0 {
		w.jobAt = w.in.Now
	}
	w.Reading = r
}

func (w *watch) has(d time.Duration, since drain.Instant) bool { return w.in.Now.Sub(since) >= d }

// lasts reports whether a condition has held for a time, at every look.
func (w *watch) lasts(d time.Duration, since *drain.Instant, holds bool) bool {
	if !holds {
		*since = 0
		return false
	}
	*since = cmp.Or(*since, w.in.Now)
	return w.has(d, *since)
}

func (w *watch) ref(group string) drain.Ref {
	return drain.Ref{Namespace: w.job.Namespace, Job: w.job.Job, Group: group}
}

func (w *watch) tell(group string, change func(*drain.Surge)) {
	if w.needs[group] != 0 {
		surge := w.surges[w.ref(group)]
		change(&surge)
		w.surges[w.ref(group)] = surge
	}
}

// waiting returns the groups that are held back for a surge.
func (w *watch) waiting() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.needs)), func(group string) bool {
		return w.needs[group] != drain.SurgeStart || w.surges[w.ref(group)].Obstacle != ""
	})
}

func (w *watch) fail(group, obstacle string) {
	w.tell(group, func(s *drain.Surge) { s.Ready, s.Obstacle = false, cmp.Or(s.Obstacle, obstacle) })
}

func (w *watch) obstruct(obstacle string) {
	for _, group := range w.waiting() {
		w.fail(group, obstacle)
	}
}

// settleAllBut says of the other groups that this node has not raised their counts.
func (w *watch) settleAllBut(raised string) {
	for group := range w.needs {
		w.tell(group, func(s *drain.Surge) {
			s.Settled, s.Ready = group != raised, s.Ready && group == raised
		})
	}
}
