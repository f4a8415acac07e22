package agent

import (
	"context"
	"errors"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/systemd"
)

const (
	// clearLasts is how long a shutdown's "clear" is trusted without a new drain.
	clearLasts = 90 * time.Second
	// calledOffAfter is how long the host must show no sign of a shutdown before
	// one whose cancellation was not heard counts as cancelled.
	calledOffAfter = 15 * time.Second
	firstLook      = 2 * time.Second
)

func (a *Agent) shuttingDown() bool {
	_, under := clockAt(a.paths).read(a.journal)
	return under
}

// drainForShutdown starts the shutdown's drain, or joins it. It never fails for
// Nomad's sake: the drain itself waits for Nomad, and gives up in time.
func (a *Agent) drainForShutdown(ctx context.Context) (ticket control.Ticket, err error) {
	asked := bootclock.Now()
	if _, nomadRan := hostKey.Get(a.journal); !nomadRan {
		lookCtx, cancel := context.WithTimeout(ctx, firstLook)
		defer cancel()
		if _, err := a.connect(lookCtx); errors.Is(err, allocwatch.ErrWrongAgent) || a.nomadIsGone(ctx, err) {
			a.log.Info("no Nomad client has been seen on this host, so there is nothing to hold for")
			return ticket, nil
		}
	}
	err = a.call(ctx, func() { ticket = a.beginShutdown(asked) })
	return ticket, err
}

func (a *Agent) beginShutdown(asked drain.Instant) control.Ticket {
	a.takeUp()
	a.watchingShutdown.Do(func() { a.tasks.Go(a.watchShutdowns) })
	defer a.shutdownBegan.fire()
	now, c := bootclock.Now(), a.config()
	note, under := clockAt(a.paths).read(a.journal)
	if !under {
		note = newShutdownNote(asked, c)
		a.journal.Write(clockAt(a.paths).set(note))
	}
	if err := a.problems.get(configProblem); err != nil && note.DrainID == "" {
		defer a.write(warning("config", err.Error()))
	}
	if a.record != nil && a.record.State.ID == note.DrainID && a.stillStands(note) {
		return ticketFor(*a.record)
	}
	return a.begin(now, newDrainID(), drain.Request{
		Shutdown: true, Timeout: max(note.EndsAt.Sub(now), leastTime),
		WaitReplacements: c.Drain.WaitReplacements, Message: "drainhold: the host is shutting down",
	})
}

// stillStands reports whether the shutdown's drain can answer for a second caller.
func (a *Agent) stillStands(note shutdownNote) bool {
	verdict, node := a.record.State.Verdict, a.cached.Load().status.Node
	if verdict == nil || !verdict.Clear {
		return verdict == nil || verdict.Outcome != drain.OutcomeCancelled
	}
	return bootclock.Now() < note.HeldUntil.Add(clearLasts) && (node == nil || !node.Eligible)
}

func (a *Agent) shutdownNotes(state drain.State) []journal.Note {
	note, under := clockAt(a.paths).read(a.journal)
	if !under || !state.Request.Shutdown {
		return nil
	}
	note.DrainID, note.HeldUntil = state.ID, 0
	if state.Verdict != nil {
		note.HeldUntil = bootclock.Now()
	}
	return []journal.Note{clockAt(a.paths).set(note)}
}

// nomadIsGone reports whether an error means that waiting for Nomad is useless:
// nothing listens, and systemd is not starting it.
func (a *Agent) nomadIsGone(ctx context.Context, err error) bool {
	if !errors.Is(err, allocwatch.ErrNoAgent) {
		return false
	}
	unit, err := systemd.Inspect(ctx, a.config().Nomad.Unit)
	return err != nil || unit.Gone()
}

func (a *Agent) watchShutdowns() {
	for {
		began := a.shutdownBegan.next()
		a.watchShutdown()
		select {
		case <-began:
		case <-a.ctx.Done():
			return
		}
	}
}

// watchShutdown ends the hold early if Nomad's agent is gone, and notices a
// shutdown that was called off while nobody was listening.
func (a *Agent) watchShutdown() {
	lastSign := bootclock.Now()
	for a.sleep(a.ctx, 250*time.Millisecond) == nil && a.shuttingDown() {
		if _, running := a.cachedDrain(); running && a.nomadIsGone(a.ctx, a.problems.get(nomadProblem)) {
			a.post(func() {
				a.abandon(drain.OutcomeUnreachable, "Nomad's agent is not running; the rest is left to the sweep")
			})
		}
		if a.role != Service || bootclock.Now().Sub(lastSign) < calledOffAfter/3 {
			continue
		}
		stopping, err := systemd.Stopping(a.ctx)
		if preparing, _ := systemd.Preparing(a.ctx); stopping || preparing || err != nil {
			lastSign = bootclock.Now()
		} else if bootclock.Now().Sub(lastSign) > calledOffAfter {
			a.cancelShutdown()
		}
	}
}

// cancelShutdown undoes what the shutdown's drain did.
func (a *Agent) cancelShutdown() {
	// logind also calls its shutdown off when another has overtaken it.
	if stopping, _ := systemd.Stopping(a.ctx); stopping {
		return
	}
	a.post(func() {
		if !a.shuttingDown() {
			return
		}
		bootclock.BootGoesOn()
		a.machine.CallOffShutdown(bootclock.Now())
		a.step()
		a.commit(journal.Change{Notes: []journal.Note{clockAt(a.paths).stop()}, Events: []drain.Event{notice("shutdown_cancelled", "the shutdown was called off")}})
		if pending, ok := returnKey.Get(a.journal); ok && pending.Shutdown {
			a.returnNow(pending)
		}
	})
}
