package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/systemd"
)

// rebootDrainTimeout bounds the drain of a reboot that names no times.
const rebootDrainTimeout = time.Hour

// checkReboot finds what would keep a reboot from ending well, before it waits for a slot.
func (a *Agent) checkReboot(ctx context.Context) error {
	if a.role != Service {
		return errors.New("reboot needs the running agent, which returns the node to service afterwards; run `systemctl start drainhold`")
	}
	if stopping, err := systemd.Stopping(ctx); err != nil {
		return fmt.Errorf("%w; reboot works only on a host that systemd runs", err)
	} else if stopping || a.shuttingDown() {
		return errors.New("the host is already shutting down")
	}
	if err := a.problems.get(configProblem); err != nil {
		return fmt.Errorf("%w; mend it first, since the window or the limit may be other than meant", err)
	}
	return a.checkInService(ctx)
}

var errWindowClosed = errors.New("the maintenance window has closed")

func (a *Agent) windowOpens() (at time.Time, closed bool) {
	now := time.Now()
	at = a.config().Fleet.Window.Opens(now)
	return at, at.After(now)
}

// awaitWindow looks at the settings again and again, since a reload may move the window.
func (a *Agent) awaitWindow(ctx context.Context, mayWait bool) error {
	for told := ""; ; {
		opens, closed := a.windowOpens()
		reason := "it is outside the maintenance window, which opens " + opens.Format("Mon 2006-01-02 15:04 MST")
		switch {
		case !closed:
			return nil
		case !mayWait:
			return control.GaveUp(reason)
		case reason != told:
			told = reason
			a.emit(notice("slot_wait", "waiting: "+reason))
		}
		if a.sleep(ctx, time.Second) != nil {
			return control.GaveUp("the wait for the maintenance window was interrupted")
		}
	}
}

// checkInService refuses a node that drainhold could not put back, because it
// would keep its slot for good.
func (a *Agent) checkInService(ctx context.Context) error {
	_, node, err := a.reach(ctx)
	if _, running := a.cachedDrain(); err == nil && (running || node.Draining || !node.Eligible) {
		return errors.New("the node is out of service, so it would not return and free its slot; run `drainhold resume` first, or reboot it with systemctl")
	}
	return err
}

// drainAndReboot runs with the slot held. Each error leaves the host up.
func (a *Agent) drainAndReboot(ctx context.Context, terms drain.Request) (control.Ticket, error) {
	terms.WaitReplacements, terms.ResumeAfterBoot, terms.IgnoreSystem = true, true, false
	// A reboot can wait for another day, so it forces nothing unless told to.
	if terms.Deadline == 0 && !terms.Force {
		terms.NoDeadline = true
		if terms.Timeout == 0 {
			terms.Timeout = rebootDrainTimeout
		}
	}
	if err := a.checkInService(ctx); err != nil {
		return control.Ticket{}, control.GaveUp(err.Error())
	}
	note, _ := slotKey.Get(a.journal)
	note.SystemJobs = runningSystemJobs(a.cached.Load().status.Rows)
	// The drain's mark in the journal tells it from any later one that an operator starts.
	note.DrainID = newDrainID()
	a.journal.Write(slotKey.Set(note))
	ticket, err := a.drainAs(ctx, note.DrainID, control.DrainRequest{Terms: terms})
	if err != nil {
		return ticket, control.GaveUp(err.Error())
	} else if ticket.DrainID != note.DrainID {
		return ticket, control.GaveUp("someone else began to drain the node")
	}

	ended := make(chan drain.State, 1)
	if err := a.await(ctx, func() bool {
		state := a.record.State
		if state.ID == ticket.DrainID && state.Verdict == nil {
			return false
		}
		ended <- state
		return true
	}); err != nil {
		return ticket, control.GaveUp("the command was interrupted")
	}
	if err := a.mayReboot(ctx, note, <-ended); err != nil {
		return ticket, control.GaveUp(err.Error())
	}

	note.RebootAt = bootclock.Now()
	if err := a.call(ctx, func() {
		a.commit(journal.Change{Notes: []journal.Note{slotKey.Set(note)}, Events: []drain.Event{notice("reboot", "the node is clear and its replacements are healthy; rebooting")}})
	}); err != nil {
		return ticket, control.GaveUp("the command was interrupted")
	}
	if err := systemd.Reboot(a.ctx); err != nil && !a.hostGoingDown() {
		note.RebootAt = 0
		a.journal.Write(slotKey.Set(note))
		return ticket, control.GaveUp(err.Error())
	}
	return ticket, nil
}

// mayReboot is the last look before the host goes down.
func (a *Agent) mayReboot(ctx context.Context, note slotNote, state drain.State) error {
	switch {
	case a.hostGoingDown():
		return errors.New("the host is shutting down for another reason")
	case state.ID != note.DrainID || state.Verdict == nil:
		return errors.New("another drain has followed this one")
	case !state.Verdict.Clear:
		return errors.New("the node is not clear: " + state.Verdict.Reason)
	case !state.Returns():
		return errors.New("someone else has taken the drain over")
	case a.journal.Trouble() != nil:
		return fmt.Errorf("%w; the node would not return after the reboot", a.journal.Trouble())
	}
	l, node, err := a.reach(ctx)
	if err != nil {
		return err
	} else if node.Eligible {
		return errors.New("someone made the node eligible again")
	}
	store, err := l.Node.Variables(note.Namespace)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	group, err := fleet.Read(ctx, store, note.Group)
	if err == nil && !group.Has(note.NodeID) {
		return errors.New("someone released this node's fleet slot")
	}
	return err
}

// hostGoingDown also sees a shutdown that has not reached the agent yet.
func (a *Agent) hostGoingDown() bool {
	if a.shuttingDown() {
		return true
	}
	stopping, _ := systemd.Stopping(a.ctx)
	preparing, _ := systemd.Preparing(a.ctx)
	return stopping || preparing
}
