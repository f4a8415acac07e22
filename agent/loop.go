package agent

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	// longestSleep keeps the cached state young enough to show that the loop runs.
	longestSleep = 5 * time.Second
	// After a panic the rules start again from the journal. A drain that has seen
	// mostPanics is ended, so that a shutdown goes on to the sweep.
	panicPause = time.Second
	mostPanics = 3
)

var errPanic = errors.New("internal error, please report it")

// loopState is touched only by the loop.
type loopState struct {
	// life is nil at the start and after a panic, and saved is what the journal has of it.
	life  *life.Machine
	saved life.Memory
	// lifeCtx ends with that machine, and its errands with it.
	lifeCtx context.Context
	endLife context.CancelFunc
	// drainCtx ends with the drain under way, and its requests with it.
	drainID  string
	drainCtx context.Context
	endDrain context.CancelFunc
	panics   int
	wake     drain.Instant
	waiters  []func() bool
	// diskTroubleTold is the drain, if any, whose timeline says that the disk fails.
	diskTroubleTold *string
}

func (a *Agent) loop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case do := <-a.inbox:
			a.guard(do)
			// One step serves all that has come in.
			for range len(a.inbox) {
				a.guard(<-a.inbox)
			}
		case <-timer.C:
		case <-a.ctx.Done():
			return
		}
		if a.ctx.Err() != nil {
			// What came in may be only the echo of the agent's own end, such as a command cut off.
			return
		}
		a.guard(a.step)
		timer.Reset(min(a.wake.Sub(a.clock.Now()), longestSleep))
	}
}

// guard treats a panic in the rules as a crash without the exit, which would let the host go down.
func (a *Agent) guard(do func()) {
	defer func() {
		if cause := recover(); cause != nil {
			a.log.Error("the rules have failed, and start again from the journal", "cause", cause, "stack", string(debug.Stack()))
			a.endLife()
			a.life, a.panics, a.wake = nil, a.panics+1, a.clock.Now().Add(panicPause)
			if records := a.journal.OwnDrains(); a.panics >= mostPanics && len(records) > 0 && records[len(records)-1].State.Verdict == nil {
				record := records[len(records)-1]
				last := record.Close(a.journal.EventsOf(record), drain.OutcomeInterrupted, fmt.Sprintf("%v: %v", errPanic, cause))
				a.commit(journal.Change{Drains: []journal.Record{record}, Events: []drain.Event{last}})
			}
		}
	}()
	if a.life == nil {
		a.startLife()
	}
	a.life.Advance(a.now())
	do()
}

func (a *Agent) now() life.Moment { return life.Moment{At: a.clock.Now(), Wall: time.Now().UTC()} }

func (a *Agent) startLife() {
	a.lifeCtx, a.endLife = context.WithCancel(a.ctx)
	host, _ := journal.Host.Get(a.journal)
	a.saved = a.journal.Memory()
	start := life.Start{
		Now: a.now(), Boot: a.clock.Boot(), Resident: a.role == Service, Settings: a.settings(host),
		Memory: a.saved, NodeID: host.NodeID, Records: a.journal.OwnDrains(), Allocs: a.journal.Allocs(), Last: a.journal.Last(),
	}
	if n := len(start.Records); n > 0 {
		start.Events = a.journal.EventsOf(start.Records[n-1])
	}
	if note := a.shutdownClock().Read(); note.UnderWay(start.Boot, start.Now.At) {
		start.Memory.Shutdown = note
	}
	a.life = life.New(start)
	a.life.TakeUp(a.drainID)
	if l := a.link.Load(); l != nil {
		a.introduce(l)
	}
}

func (a *Agent) shutdownClock() hold.ClockCopy { return hold.CopyBeside(a.paths.Socket) }

// step writes down what the rules decided, then shows it, and only then acts.
func (a *Agent) step() {
	a.noteSystemsInUse()
	work := a.life.Step()
	a.wake = work.Rules.Wake
	a.save(work)
	if state, _ := a.life.Rules().Current(); state.ID != a.drainID {
		a.endDrain()
		a.drainID, a.panics = state.ID, 0
		a.drainCtx, a.endDrain = context.WithCancel(a.ctx)
		a.keepLinked.Do(func() { a.tasks.Go(a.stayLinked) })
	}
	for _, action := range work.Rules.Actions {
		a.launchForDrain(action)
	}
	for _, action := range work.Actions {
		a.launchForLife(action)
	}
	for _, action := range work.Surges {
		a.launchForSurge(action)
	}
	a.reportDiskTrouble()
	a.refreshCache(len(work.Records) > 0)
	a.waiters = slices.DeleteFunc(a.waiters, func(over func() bool) bool { return over() })
}

func (a *Agent) save(work life.Work) {
	change := journal.Change{
		Events: work.Rules.Events, Drains: work.Records, Remember: work.Rules.Remember, Forget: work.Rules.Forget,
		Notes: journal.Changes(a.saved, work.Memory),
	}
	if l := a.link.Load(); l != nil && !l.saved {
		// In one transaction with what a new node ID disowns.
		l.saved = true
		if a.role != Observer {
			// Even if the journal has it: the copy does not outlast a boot.
			a.shutdownClock().WriteHost(l.host)
		}
		if kept, _ := journal.Host.Get(a.journal); kept != l.host {
			change.Notes = append(change.Notes, journal.Host.Set(l.host))
		}
	}
	if work.Disowned {
		for _, alloc := range a.journal.Allocs() {
			change.Forget = append(change.Forget, alloc.ID)
		}
	}
	switch note := work.Memory.Shutdown; note {
	case a.saved.Shutdown:
	case life.ShutdownNote{}:
		a.clock.BootGoesOn()
		a.shutdownClock().Remove()
	default:
		a.shutdownClock().Write(note)
	}
	a.saved = work.Memory
	a.commit(change)
}

func (a *Agent) commit(change journal.Change) {
	a.journal.Commit(change)
	for _, event := range change.Events {
		logEvent(a.log, event)
	}
	if len(change.Events) > 0 {
		a.wrote.fire()
	}
}

func (a *Agent) reportDiskTrouble() {
	trouble, id := a.journal.Trouble(), a.drainID
	a.life.Written(trouble)
	switch a.problems.set(journalProblem, trouble); {
	case trouble == nil:
		a.diskTroubleTold = nil
	case a.diskTroubleTold == nil || (id != "" && *a.diskTroubleTold != id):
		a.diskTroubleTold, a.wake = &id, 0
		a.life.Say(warning("journal", text.Clean(trouble.Error())+"; going on without it, so a crash or a reboot would lose what happens now"))
	}
}
