package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	firstReturnRetry = 500 * time.Millisecond
	lastReturnRetry  = 15 * time.Second
)

// returnAfterBoot puts the node back into service whenever that is due.
func (a *Agent) returnAfterBoot() {
	for retry := firstReturnRetry; ; {
		due := a.returnDue.next()
		var again <-chan time.Time
		wait := ""
		if pending, ok := returnKey.Get(a.journal); ok && (pending.dueNow() || pending.Boot != bootclock.BootID()) {
			if err := a.tryReturn(pending); err != nil {
				wait = err.Error()
				again, retry = time.After(retry), min(retry+retry/4, lastReturnRetry)
			}
		}
		if old := a.returnWait.Load(); wait == "" {
			a.returnWait.Store(nil)
			retry = firstReturnRetry
		} else if a.returnWait.Store(&wait); old == nil || *old != wait {
			a.log.Info("the node's return to service waits for " + text.Clean(wait))
		}
		select {
		case <-again:
		case <-due:
		case <-a.ctx.Done():
			return
		}
	}
}

// tryReturn's error completes "waiting for ...".
func (a *Agent) tryReturn(pending returnNote) error {
	l, err := a.linked()
	if err != nil {
		return fmt.Errorf("Nomad (%w)", err) //nolint:staticcheck // A name.
	}
	node, done, err := a.reviewReturn(l, pending, false)
	if done || err != nil {
		return err
	}
	if !pending.dueNow() {
		if err := a.healthyEnough(l, node, pending); err != nil {
			return err
		}
	}
	// The checks took time, so whose drain it is has to be read again.
	_, _, err = a.reviewReturn(l, pending, true)
	return err
}

// reviewReturn drops a return that is no longer drainhold's to make, and ends a
// drain that is still open. With finish it also makes the node eligible.
func (a *Agent) reviewReturn(l *link, pending returnNote, finish bool) (node drain.Node, done bool, err error) {
	ctx, cancel := context.WithTimeout(a.ctx, reachTimeout)
	defer cancel()
	err = a.changeNode(ctx, func() error {
		current, ok := returnKey.Get(a.journal)
		if _, running := a.cachedDrain(); running || a.shuttingDown() || (ok && current.DrainID != pending.DrainID) {
			return errors.New("the drain under way")
		} else if done = !ok; done {
			return nil
		}
		if node, err = l.Node.ReadNode(ctx); err != nil {
			return fmt.Errorf("Nomad's servers (%w)", err) //nolint:staticcheck // A name.
		}
		if node.Eligible && node.Mark != current.DrainID && current.dueNow() && bootclock.Now() < current.DoubtUntil {
			return errors.New("a drain request that may still arrive")
		}
		done = true
		switch {
		case node.Eligible:
			return a.closeReturn(ctx, pending, notice("returned", "the node is eligible"))
		case !current.owns(node):
			return a.closeReturn(ctx, pending, notice("stays_out", "the node stays ineligible: someone else has drained it or ended its drain since"))
		case !a.config().Boot.Resume && pending.Shutdown && !pending.dueNow():
			return a.closeReturn(ctx, pending, notice("stays_out", "the node stays ineligible: boot.resume is off"))
		}
		// Its deadline must not force anything to stop while the checks are awaited.
		if node.Draining {
			current.Ended = true
			a.journal.Write(returnKey.Set(current))
			if err := l.Node.EndDrain(ctx, false, nil); err != nil {
				return fmt.Errorf("the end of the interrupted drain (%w)", err)
			}
		}
		if done = finish; !finish {
			return nil
		}
		if err := l.Node.MakeEligible(ctx); err != nil {
			return fmt.Errorf("Nomad to make the node eligible (%w)", err) //nolint:staticcheck // A name.
		}
		a.tasks.Go(func() { a.confirmSystemJobs(l, pending.SystemJobs) })
		return a.closeReturn(ctx, pending, notice("returned", "made the node eligible again"))
	})
	return node, done, err
}

func (a *Agent) closeReturn(ctx context.Context, pending returnNote, event drain.Event) error {
	return a.call(ctx, func() {
		if current, _ := returnKey.Get(a.journal); current.DrainID == pending.DrainID {
			a.commit(journal.Change{Events: []drain.Event{event}, Notes: []journal.Note{returnKey.Delete()}})
		}
	})
}
