package drain_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file holds the simulator's clock, and the network between the agent and the rest.

const boot = drain.Instant(1000 * time.Second)

// outage is how a source misbehaves.
type outage int

const (
	up outage = iota
	failing
	hanging
	doubting
	refusing
)

type timer struct {
	at drain.Instant
	do func()
}

// world is one deterministic run of an agent, its host and Nomad's servers.
type world struct {
	servers
	agent
	oracle

	now    drain.Instant
	timers []timer
	// random is nil in a transcript, where everything takes its shortest time.
	random *rand.Rand
	// flaky is the chance that a call or an answer is late or lost.
	flaky float64
	// down is keyed by a witness, a verb, "nomad" or "status".
	down map[string]outage
	// slow holds how long a witness, or a verb, takes to answer.
	slow map[string]time.Duration
	// stopped holds the witnesses whose job has ended, and untraceable is set if
	// nothing shows which job that is.
	stopped     map[string]bool
	untraceable bool
	// throttled is the chance that Nomad turns one request away, and listTakes
	// is how long the list of allocations takes.
	throttled             float64
	listTakes             time.Duration
	dockerInUse, diskFull bool
	// stopCosts is how long a busy client needs to get to each stop, and busyUntil when it has got to all.
	stopCosts time.Duration
	busyUntil drain.Instant
	// skew is the error of the host's wall clock.
	skew time.Duration
	// watchedAt is when the blocking queries for the list and the node were sent.
	watchedAt  map[bool]drain.Instant
	publishing map[bool]bool
	heaviness

	// terse leaves all but an allocation's last confirmation out of the lines.
	recording, terse bool
	lines            []string
}

func newWorld() *world {
	w := &world{now: boot, down: map[string]outage{}, stopped: map[string]bool{}, watchedAt: map[bool]drain.Instant{}, publishing: map[bool]bool{}}
	w.node, w.index = drain.Node{ID: "n1", Name: "worker", Index: 100, Ready: true, Eligible: true}, 100
	w.settings = drain.Settings{ServerPatience: 30 * time.Second, RerunBatch: true}
	w.remembered = map[string]drain.Alloc{}
	w.endBlockingQueries()
	return w
}

// endBlockingQueries answers them when their wait is over, though nothing has changed.
func (w *world) endBlockingQueries() {
	w.after(45*time.Second, func() {
		w.publish(true)
		if !w.heavy || w.listedFor != w.machine {
			w.publish(false)
		} else if w.node.Eligible {
			w.publishFromAFollower()
		}
		w.endBlockingQueries()
	})
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	// The next timer is the last, and equal times keep their order.
	i := sort.Search(len(w.timers), func(i int) bool { return w.timers[i].at <= at })
	w.timers = slices.Insert(w.timers, i, timer{at, do})
}

// run goes on for a time, or until done.
func (w *world) run(d time.Duration, done func() bool) {
	end := w.now.Add(d)
	for w.broken == "" && (done == nil || !done()) {
		next := timer{at: drain.Never}
		if len(w.timers) > 0 {
			next = w.timers[len(w.timers)-1]
		}
		wakes := w.machine != nil && w.wake < next.at
		if wakes {
			next = timer{w.wake, w.step}
		}
		if next.at > end {
			w.now = max(w.now, end)
			return
		}
		if !wakes {
			w.timers = w.timers[:len(w.timers)-1]
		}
		// No two moments of a real clock are the same.
		w.now = max(w.now+1, next.at)
		next.do()
		if w.node.Eligible {
			w.eligibleAt = w.now
		}
		w.watchTruth()
	}
}

func (w *world) between(least, most time.Duration) time.Duration {
	if w.random == nil {
		return least
	}
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

func (w *world) chance(p float64) bool { return w.random != nil && p > 0 && w.random.Float64() < p }

func (w *world) latency() time.Duration {
	if w.chance(w.flaky) {
		return w.between(100*time.Millisecond, 7*time.Second)
	}
	return w.between(time.Millisecond, 10*time.Millisecond)
}

func (w *world) logf(format string, args ...any) {
	if w.recording {
		w.lines = append(w.lines, fmt.Sprintf("%7.2f  ", w.now.Sub(boot).Seconds())+fmt.Sprintf(format, args...))
	}
}

// publish answers the blocking query for the node or for the list.
func (w *world) publish(node bool) {
	if w.machine == nil || w.publishing[node] {
		return
	}
	if !node && w.heavy && w.listedFor == w.machine {
		w.stir()
		return
	}
	w.publishing[node] = true
	w.after(time.Millisecond, func() {
		w.publishing[node] = false
		view, machine := drain.View{AskedAt: w.watchedAt[node]}, w.machine
		if node {
			view.Node, view.Quiet = w.readNode(), w.heavy
		} else {
			view.List = w.readList(false)
		}
		if w.down["nomad"] != up || w.chance(w.flaky) {
			return
		}
		w.after(w.latency()+w.slowness(view), func() {
			if machine != nil && w.machine == machine {
				if w.watchedAt[node] = w.now; !node {
					w.listedFor = machine
				}
				view.Heavy = w.heavy && w.listedFor == machine
				machine.Observe(w.now, view)
				w.step()
			}
		})
	})
}

func (w *world) slowness(view drain.View) time.Duration {
	if view.List == nil {
		return 0
	}
	return w.listTakes
}

var errReset = errors.New("connection reset")

// call carries an action out. Its effect comes within its timeout or never, and
// its result may be an error even so, or late, or missing.
func (w *world) call(action drain.Action) {
	machine := w.machine
	if action.Wait > 0 && w.find(action.Alloc.ID).record.Index <= action.Alloc.Index && !w.find(action.Alloc.ID).collected && w.now < action.At.Add(action.Wait) {
		w.after(100*time.Millisecond, func() {
			if w.machine == machine {
				w.call(action)
			}
		})
		return
	}
	w.after(min(w.latency(), action.Timeout), func() {
		state := max(w.down[string(action.Verb)], w.down[action.Source])
		if action.Source == "" || slices.Contains(asksNomad, action.Source) {
			state = max(state, w.down["nomad"])
		}
		result := drain.Result{Action: action}
		switch {
		case state == hanging || w.chance(w.flaky/4):
			return
		case state == refusing:
			result.Err = fmt.Errorf("%w: the token may not %s", drain.ErrRefused, action.Verb)
		case state == failing || w.stopped[action.Source] || w.chance(w.flaky/2) || (action.Source == "" && w.chance(w.throttled)):
			result.Err = errReset
		case action.Verb == drain.Read && w.chance(w.flaky/2):
			result.View = drain.View{AskedAt: action.At, List: &drain.List{}}
		default:
			w.apply(&result)
			if w.chance(w.flaky / 2) {
				result = drain.Result{Action: action, Err: errReset}
			}
		}
		w.after(w.latency()+w.slowness(result.View)+w.searchTime(action)+w.slow[cmp.Or(action.Source, string(action.Verb))], func() {
			if w.machine == machine {
				w.finish(result)
			}
		})
	})
}

func (w *world) find(id string) *alloc {
	n, err := strconv.Atoi(strings.TrimPrefix(id, "a"))
	if err != nil || n < 1 || n > len(w.allocs) {
		return nil
	}
	return w.allocs[n-1]
}

func (w *world) apply(result *drain.Result) {
	action := result.Action
	switch action.Verb {
	case drain.Read:
		result.View = drain.View{AskedAt: action.At, Node: w.readNode()}
		if action.Scope != nil {
			result.View.Part = w.readScope(*action.Scope)
		}
		if !action.NodeOnly && result.View.Part == nil {
			result.View.List = w.readList(action.Prove)
		}
	case drain.Watch:
		result.View = drain.View{AskedAt: action.At, Part: cmp.Or(w.readScope(drain.Scope{Allocs: []drain.Ref{action.Alloc.Ref()}}), &drain.Part{})}
	case drain.Ask:
		result.Findings = w.witness(action.Source, action.Query)
	case drain.Clear:
		w.clearTrace(w.find(action.Alloc.ID), action.Leftover)
	case drain.StartDrain:
		w.startDrain(action.Order, false)
		w.noteOrder()
	case drain.EndDrain:
		w.cancelDrain(false)
	case drain.Stop:
		a := w.find(action.Alloc.ID)
		w.mark(a, true, true)
		if a.skipsDelay = action.SkipDelay; a.skipsDelay {
			w.later(a, 20*time.Millisecond, func() { w.endDelay(a) })
		}
	case drain.Kill:
		a := w.find(action.Alloc.ID)
		if i := slices.IndexFunc(a.traces, func(t trace) bool { return t.Task == action.Task }); i >= 0 && a.runner {
			w.clearTrace(a, a.traces[i].Leftover)
		} else {
			result.Err = errors.New("the task is not running")
		}
	case drain.Evaluate:
		for _, a := range w.find(action.Alloc.ID).job.allocs {
			if !w.ignoresEvaluate {
				w.after(50*time.Millisecond, func() { w.schedule(a, true) })
			}
		}
	case drain.Inquire:
		result.Group = w.inquire(w.find(action.Alloc.ID).job)
	case drain.Foresee:
		result.Group = w.foresee(w.find(action.Alloc.ID).job)
	}
}
