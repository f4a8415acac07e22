package agent

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/systemd"
)

// tidyFor is how long after boot the leftovers of an unclean stop are cleared.
const tidyFor = 2 * time.Minute

// bootKey is the last boot in which the service ran.
const bootKey journal.Key[string] = "boot"

// startService does what only the long-lived agent does. The loop is not running yet.
func (a *Agent) startService() {
	a.takeUp()
	if last, _ := bootKey.Get(a.journal); last != bootclock.BootID() {
		change := journal.Change{Notes: []journal.Note{bootKey.Set(bootclock.BootID())}}
		if last != "" {
			change.Events = a.reviewShutdown(last)
			a.tasks.Go(a.tidy)
		}
		a.commit(change)
	}
	a.keepLinked.Do(func() { a.tasks.Go(a.stayLinked) })
	a.tasks.Go(a.returnAfterBoot)
	a.tasks.Go(a.keepSlot)
	a.startMonitoring()
	a.watchingShutdown.Do(func() { a.tasks.Go(a.watchShutdowns) })
	a.tasks.Go(func() {
		systemd.HoldShutdowns(a.ctx, systemd.Holder{
			Shutdown:  a.holdUntilDrained,
			Cancelled: a.cancelShutdown,
			Locked: func(err error) {
				a.vitals.locked.Store(err == nil)
				if a.ctx.Err() == nil && a.problems.set(lockProblem, err) && err != nil {
					a.log.Warn("no delay lock is held", "reason", text.Clean(err.Error()))
				}
			},
		})
	})
}

// reviewShutdown reports how the boot before this one ended, unless that was well.
func (a *Agent) reviewShutdown(lastBoot string) []drain.Event {
	if _, nomadRan := hostKey.Get(a.journal); !nomadRan {
		return nil
	}
	note, _ := shutdownKey.Get(a.journal)
	switch {
	case note.Boot != lastBoot:
		return []drain.Event{warning("shutdown_not_held",
			"the last shutdown was not held: the power was cut, the host crashed, or the shutdown was forced")}
	case a.record != nil && a.record.State.ID == note.DrainID && a.record.State.Verdict != nil && !a.record.State.Verdict.Clear:
		return []drain.Event{warning("shutdown_not_clear", "the node was not clear at the last shutdown: "+a.record.State.Verdict.Reason)}
	}
	return nil
}

// tidy clears what ended allocations left behind, once the servers say which those are.
func (a *Agent) tidy() {
	if a.await(a.ctx, func() bool { return a.cached.Load().status.Node != nil }) == nil {
		a.post(func() { a.machine.Tidy(bootclock.Now(), tidyFor) })
	}
}

// holdUntilDrained runs under the delay lock.
func (a *Agent) holdUntilDrained(ctx context.Context) {
	ticket, err := a.Drain(ctx, control.DrainRequest{Terms: drain.Request{Shutdown: true}})
	if err == nil && ticket.DrainID != "" {
		_ = a.await(ctx, func() bool {
			state, running := a.machine.Current()
			return !running || state.ID != ticket.DrainID
		})
	}
}
