package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
)

const (
	// acceptWait is how long a refusal is waited for before the timeline starts.
	acceptWait       = 2 * time.Second
	detachAcceptWait = 30 * time.Second
)

var errNoDrain = errors.New("no drain is under way on this node; start one with `drainhold drain`")

// Drain implements control.Agent.
func (a *Agent) Drain(ctx context.Context, request control.DrainRequest) (control.Ticket, error) {
	return a.drainAs(ctx, newDrainID(), request)
}

func newDrainID() string { return strings.ToLower(rand.Text()[:12]) }

// drainAs gives the drain an ID, unless it joins one.
func (a *Agent) drainAs(ctx context.Context, id string, request control.DrainRequest) (control.Ticket, error) {
	asked := bootclock.Now()
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return control.Ticket{}, err
	}
	switch {
	case request.Rejoin != "":
		return a.rejoin(ctx, request.Rejoin)
	case request.Terms.Shutdown:
		return a.drainForShutdown(ctx)
	}
	terms := request.Terms
	terms.WaitReplacements = terms.WaitReplacements || a.config().Drain.WaitReplacements

	var ticket control.Ticket
	err := a.call(ctx, func() {
		if _, running := a.machine.Current(); running {
			ticket = a.begin(bootclock.Now(), id, terms)
		}
	})
	if err != nil || ticket.DrainID != "" {
		return ticket, err
	}
	if request.ReadOnly {
		return ticket, errors.New("drainhold is running no drain that could be followed; to watch someone else's, run it with sudo")
	}
	node, err := a.preflight(ctx, terms)
	if err != nil {
		return ticket, err
	}
	if callErr := a.call(ctx, func() { ticket, err = a.beginOn(node, asked, id, terms) }); callErr != nil || err != nil {
		return ticket, errors.Join(callErr, err)
	}
	return ticket, a.awaitAcceptance(ctx, ticket.DrainID, request.Detach)
}

// beginOn carries an interrupted drain on if it still stands, and else starts a new one.
func (a *Agent) beginOn(node drain.Node, asked drain.Instant, id string, terms drain.Request) (control.Ticket, error) {
	if a.unfinished() && a.record.State.Begun && !node.Draining && (node.Eligible || (node.Cancelled && !a.record.State.Closing)) {
		a.closeRecord(drain.OutcomeCancelled, "someone ended the drain while drainhold was not running")
	}
	a.takeUp()
	if _, running := a.machine.Current(); running {
		a.write(notice("carried_on", "carrying on with the drain that was interrupted"))
		asked = bootclock.Now()
	} else if terms.Monitor && !node.Draining && (node.Eligible || node.Cancelled || node.DrainStarted == 0) {
		// A drain that Nomad calls complete may still have work stopping, so the rules judge that one.
		return control.Ticket{}, errNoDrain
	}
	return a.begin(asked, id, terms), nil
}

// begin starts or joins a drain, and has it in the journal when it returns.
func (a *Agent) begin(now drain.Instant, id string, terms drain.Request) control.Ticket {
	if _, running := a.machine.Current(); !running {
		a.startDrainContext()
		if pending, ok := returnKey.Get(a.journal); ok && (terms.Shutdown || terms.ResumeAfterBoot) {
			terms.Follows = pending.DrainID
		}
	}
	a.machine.Begin(now, id, terms)
	a.step()
	return ticketFor(*a.record)
}

func (a *Agent) startDrainContext() {
	a.endDrain()
	a.drainCtx, a.endDrain = context.WithCancel(a.ctx)
	a.keepLinked.Do(func() { a.tasks.Go(a.stayLinked) })
}

func ticketFor(record journal.Record) control.Ticket {
	return control.Ticket{DrainID: record.State.ID, After: record.First - 1}
}

// unfinished reports whether the journal has an open drain that is not running.
func (a *Agent) unfinished() bool {
	_, running := a.machine.Current()
	return !running && a.record != nil && a.record.State.Verdict == nil
}

// takeUp goes on with the journal's open drain on its own clock, or closes it
// if that clock has run out or belongs to another boot.
func (a *Agent) takeUp() {
	switch {
	case !a.unfinished():
	case a.record.Boot != bootclock.BootID():
		a.closeRecord(drain.OutcomeInterrupted, "the host went down before the drain had ended")
	case a.record.State.EndsAt <= bootclock.Now():
		a.closeRecord(drain.OutcomeInterrupted, "its time ran out while drainhold was not running")
	default:
		a.startDrainContext()
		a.machine.Restore(bootclock.Now(), a.record.State, a.journal.EventsOf(*a.record))
	}
}

// restoreTerms tells the rules on which terms the node was last drained, if it has not returned since.
func (a *Agent) restoreTerms() {
	if _, returned := inServiceKey.Get(a.journal); !returned && a.record.State.Verdict != nil {
		a.machine.Restore(bootclock.Now(), a.record.State, a.journal.EventsOf(*a.record))
	}
}

// closeRecord gives a verdict to a drain that is not running.
func (a *Agent) closeRecord(outcome drain.Outcome, reason string) {
	past := a.journal.EventsOf(*a.record)
	last := drain.Unfinished(a.record.State.ID, past, outcome, reason)
	a.record.State.Verdict, a.record.EndedAt = last.Verdict, a.record.StartedAt
	if len(past) > 0 {
		a.record.EndedAt = past[len(past)-1].Time
	}
	a.commit(journal.Change{Drains: []journal.Record{*a.record}, Events: []drain.Event{last}})
	a.restoreTerms()
}

// abandon ends the open drain, running or not, without calling the node clear.
func (a *Agent) abandon(outcome drain.Outcome, reason string) {
	if a.unfinished() {
		a.closeRecord(outcome, reason)
	}
	a.machine.Abandon(bootclock.Now(), outcome, reason)
	a.step()
}

func (a *Agent) rejoin(ctx context.Context, id string) (control.Ticket, error) {
	err := a.call(ctx, func() {
		if a.record != nil && a.record.State.ID == id {
			a.takeUp()
		}
	})
	drains := a.journal.Drains()
	i := slices.IndexFunc(drains, func(r journal.Record) bool { return r.State.ID == id })
	if err != nil || i < 0 {
		return control.Ticket{}, errors.Join(err, fmt.Errorf("the journal in %s does not hold drain %s", a.paths.StateDir, id))
	}
	return ticketFor(drains[i]), nil
}

// awaitAcceptance turns a drain that Nomad refused outright into an error.
func (a *Agent) awaitAcceptance(ctx context.Context, id string, detach bool) error {
	wait := acceptWait
	if detach {
		wait = detachAcceptWait
	}
	waitCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	refusal := make(chan error, 1)
	err := a.await(waitCtx, func() bool {
		state := a.record.State
		if state.ID == id && state.Verdict != nil && state.Verdict.Outcome == drain.OutcomeRefused {
			refusal <- errors.New(state.Verdict.Reason)
		} else if detach && state.ID == id && state.Verdict != nil && !state.Begun {
			refusal <- control.ErrUnconfirmed
		}
		return state.ID != id || state.Begun || state.Verdict != nil
	})
	select {
	case err := <-refusal:
		return err
	default:
	}
	if err != nil && detach {
		return control.ErrUnconfirmed
	}
	return nil
}
