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
	// leastTime is what a late step of a shutdown gets even if the clock has run out.
	leastTime = 3 * time.Second
	// forcedAfter is when systemd ends a shutdown by force, so an older note is stale.
	forcedAfter = time.Hour
	// calledOffAfter is how long the host must show no sign of a shutdown before
	// one whose cancellation was not heard counts as cancelled.
	calledOffAfter = 15 * time.Second
	firstLook      = 2 * time.Second
)

// shutdownNote is the one clock that the delay lock, the hold and the sweep share.
type shutdownNote struct {
	Boot    string        `json:"boot"`
	EndsAt  drain.Instant `json:"ends_at"`
	DrainID string        `json:"drain_id,omitempty"`
	// HeldUntil is when the hold, and later the sweep, last ended. What other
	// units take in between is not counted against the sweep.
	HeldUntil drain.Instant `json:"held_until,omitempty"`
}

const shutdownKey journal.Key[shutdownNote] = "shutdown"

// currentShutdown returns the note of a shutdown that is under way.
func currentShutdown(j *journal.Journal) (shutdownNote, bool) {
	note, ok := shutdownKey.Get(j)
	return note, ok && note.Boot == bootclock.BootID() && bootclock.Now() < note.EndsAt.Add(forcedAfter)
}

func (a *Agent) shuttingDown() bool {
	_, under := currentShutdown(a.journal)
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
	note, under := currentShutdown(a.journal)
	if !under {
		note = shutdownNote{Boot: bootclock.BootID(), EndsAt: asked.Add(c.Shutdown.Timeout)}
		a.journal.Write(shutdownKey.Set(note))
		if err := a.problems.get(configProblem); err != nil {
			defer a.write(warning("config", err.Error()))
		}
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
	return verdict == nil || !verdict.Clear || (bootclock.Now() < note.HeldUntil.Add(clearLasts) && (node == nil || !node.Eligible))
}

func (a *Agent) shutdownNotes(state drain.State) []journal.Note {
	note, under := currentShutdown(a.journal)
	if !under || !state.Request.Shutdown {
		return nil
	}
	note.DrainID, note.HeldUntil = state.ID, 0
	if state.Verdict != nil {
		note.HeldUntil = bootclock.Now()
	}
	return []journal.Note{shutdownKey.Set(note)}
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
		// An operator's drain that the shutdown joined is still wanted.
		if state, running := a.machine.Current(); running && state.Request.ResumeAfterBoot {
			a.abandon(drain.OutcomeCancelled, "the shutdown was called off")
		}
		change := journal.Change{Notes: []journal.Note{shutdownKey.Delete()}, Events: []drain.Event{notice("shutdown_cancelled", "the shutdown was called off")}}
		if pending, ok := returnKey.Get(a.journal); ok && pending.Shutdown && pending.Boot == bootclock.BootID() {
			pending.Now = true
			change.Notes = append(change.Notes, returnKey.Set(pending))
		}
		a.commit(change)
		a.returnDue.fire()
	})
}
