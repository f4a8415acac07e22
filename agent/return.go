package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	firstReturnRetry = 500 * time.Millisecond
	lastReturnRetry  = 15 * time.Second
	// systemJobsWait is how long system jobs get to come back.
	systemJobsWait = 2 * time.Minute
	// exitDrainSkew allows for the servers' clock when a drain's start is compared with ours.
	exitDrainSkew = time.Minute
)

// returnNote says that drainhold took the node out of service and is to put it back.
type returnNote struct {
	DrainID string `json:"drain_id"`
	// Follows is the drain before it, whose mark the node still has if this
	// one's request never arrived.
	Follows   string    `json:"follows,omitempty"`
	Boot      string    `json:"boot"`
	Shutdown  bool      `json:"shutdown,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Now is set if the shutdown was called off, so that no boot is waited for.
	Now bool `json:"now,omitempty"`
	// Ended is set if it was drainhold that cancelled Nomad's drain.
	Ended bool `json:"ended,omitempty"`
	// Drivers were healthy, and SystemJobs were running, before the drain.
	Drivers    []string    `json:"drivers,omitempty"`
	SystemJobs []drain.Ref `json:"system_jobs,omitempty"`
}

const returnKey journal.Key[returnNote] = "return"

// returnNotes keeps the note in step with a drain's state, in the same transaction.
func (a *Agent) returnNotes(record journal.Record) []journal.Note {
	state := record.State
	pending, isPending := returnKey.Get(a.journal)
	before := a.cached.Load().status
	// Nomad's drain_on_shutdown may succeed where this drain never got a plan.
	unplanned := state.Request.Shutdown && state.Request.ResumeAfterBoot && !state.Planned && !state.Sent &&
		!isPending && before.Node != nil && before.Node.Eligible
	switch {
	case !state.Returns() && !unplanned:
		if isPending && pending.DrainID == state.ID && state.Planned && (!state.Owned || !state.WasEligible) {
			return []journal.Note{returnKey.Delete()}
		}
		return nil
	case pending.DrainID != state.ID:
		pending = returnNote{
			DrainID: state.ID, Follows: state.Request.Follows, Boot: record.Boot, StartedAt: record.StartedAt,
			Shutdown: state.Request.Shutdown, Drivers: pending.Drivers, SystemJobs: pending.SystemJobs, Ended: pending.Ended && state.Request.Follows != "",
		}
	}
	pending.Ended = pending.Ended || state.Closing
	if l := a.link.Load(); l != nil && len(pending.Drivers) == 0 {
		pending.Drivers = l.node.Facts().Drivers
	}
	for _, row := range a.machine.Snapshot(bootclock.Now()).Rows {
		if job := jobOf(row); row.Type == drain.System && row.Status == drain.Running && !slices.Contains(pending.SystemJobs, job) {
			pending.SystemJobs = append(pending.SystemJobs, job)
		}
	}
	return []journal.Note{returnKey.Set(pending)}
}

func jobOf(row drain.Row) drain.Ref {
	return drain.Ref{Namespace: row.Namespace, Job: row.Job, Group: row.Group}
}

// returnAfterBoot puts the node back into service whenever that is due.
func (a *Agent) returnAfterBoot() {
	for retry := firstReturnRetry; ; {
		due := a.returnDue.next()
		var again <-chan time.Time
		wait := ""
		if pending, ok := returnKey.Get(a.journal); ok && (pending.Now || pending.Boot != bootclock.BootID()) {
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
	if !pending.Now {
		if err := a.healthyEnough(l, node, pending); err != nil {
			return err
		}
	}
	// The checks took time, so whose drain it is has to be read again.
	if _, _, err = a.reviewReturn(l, pending, true); err != nil {
		return err
	}
	return nil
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
		if node, err = l.node.ReadNode(ctx); err != nil {
			return fmt.Errorf("Nomad's servers (%w)", err) //nolint:staticcheck // A name.
		}
		done = true
		switch {
		case node.Eligible:
			return a.closeReturn(ctx, pending, notice("returned", "the node is eligible"))
		case !current.owns(node):
			return a.closeReturn(ctx, pending, notice("stays_out", "the node stays ineligible: someone else has drained it or ended its drain since"))
		case !a.config().Boot.Resume && pending.Shutdown && !pending.Now:
			return a.closeReturn(ctx, pending, notice("stays_out", "the node stays ineligible: boot.resume is off"))
		}
		// Its deadline must not force anything to stop while the checks are awaited.
		if node.Draining {
			current.Ended = true
			a.journal.Write(returnKey.Set(current))
			if err := l.node.EndDrain(ctx, false, nil); err != nil {
				return fmt.Errorf("the end of the interrupted drain (%w)", err)
			}
		}
		if done = finish; !finish {
			return nil
		}
		if err := l.node.MakeEligible(ctx); err != nil {
			return fmt.Errorf("Nomad to make the node eligible (%w)", err) //nolint:staticcheck // A name.
		}
		a.tasks.Go(func() { a.confirmSystemJobs(l, pending.SystemJobs) })
		return a.closeReturn(ctx, pending, notice("returned", "made the node eligible again"))
	})
	return node, done, err
}

// owns reports whether the node is out of service because of this drain.
func (n returnNote) owns(node drain.Node) bool {
	if node.Cancelled && !n.Ended {
		return false
	}
	if node.ExitDrain {
		started, booted := time.Unix(node.DrainStarted, 0), time.Now().Add(-time.Duration(bootclock.Now()))
		if n.Now || started.Before(n.StartedAt.Add(-exitDrainSkew)) {
			return false
		}
		// In a container the boot clock is the host's, and says nothing of this boot.
		return booted.Before(n.StartedAt) || started.Before(booted.Add(exitDrainSkew))
	}
	return node.Mark != "" && (node.Mark == n.DrainID || node.Mark == n.Follows)
}

func (a *Agent) closeReturn(ctx context.Context, pending returnNote, event drain.Event) error {
	return a.call(ctx, func() {
		if current, _ := returnKey.Get(a.journal); current.DrainID == pending.DrainID {
			a.commit(journal.Change{Events: []drain.Event{event}, Notes: []journal.Note{returnKey.Delete()}})
		}
	})
}

// healthyEnough's error completes "waiting for ...".
func (a *Agent) healthyEnough(l *link, node drain.Node, pending returnNote) error {
	if !node.Ready {
		return errors.New("the node to be ready")
	}
	for _, driver := range pending.Drivers {
		if !slices.Contains(l.node.Facts().Drivers, driver) {
			return fmt.Errorf("the %s driver to be healthy", driver)
		}
	}
	// The servers may still hold the fingerprint from before the boot.
	if slices.Contains(pending.Drivers, "docker") {
		ctx, cancel := context.WithTimeout(a.ctx, dockerProbe)
		defer cancel()
		if _, err := l.docker.Containers(ctx, nil); err != nil {
			return fmt.Errorf("Docker (%w)", err) //nolint:staticcheck // A name.
		}
	}
	status := a.cached.Load().status
	if status.Node == nil {
		return errors.New("the list of allocations")
	}
	if i := slices.IndexFunc(status.Rows, func(row drain.Row) bool { return row.Stopping }); i >= 0 {
		return fmt.Errorf("%s to stop", status.Rows[i].Ref)
	}
	for _, check := range a.config().Boot.Checks {
		if err := runCheck(a.ctx, check); err != nil {
			return fmt.Errorf("check %q to pass (%w)", check.Name, err)
		}
	}
	return nil
}

// confirmSystemJobs says whether the system jobs that the drain stopped are back.
func (a *Agent) confirmSystemJobs(l *link, jobs []drain.Ref) {
	if len(jobs) == 0 {
		return
	}
	missing := func() []drain.Ref {
		rows := a.cached.Load().status.Rows
		return slices.DeleteFunc(slices.Clone(jobs), func(job drain.Ref) bool {
			return slices.ContainsFunc(rows, func(row drain.Row) bool { return jobOf(row) == job && row.Status == drain.Running && !row.Stopping })
		})
	}
	ctx, cancel := context.WithTimeout(a.ctx, systemJobsWait)
	defer cancel()
	drainedAgain := func() bool { _, running := a.cachedDrain(); return running }
	_ = a.await(ctx, func() bool { return drainedAgain() || len(missing()) == 0 })
	if a.ctx.Err() != nil || drainedAgain() {
		return
	}
	var names []string
	for _, job := range missing() {
		askCtx, cancel := context.WithTimeout(a.ctx, reachTimeout)
		group, _ := l.node.Inquire(askCtx, drain.Alloc{Namespace: job.Namespace, Job: job.Job, Group: job.Group})
		cancel()
		if !group.Stopped {
			names = append(names, job.Namespace+"/"+job.Job+"."+job.Group)
		}
	}
	if len(names) == 0 {
		a.emit(notice("system_jobs_back", "the node's system jobs are running again"))
		return
	}
	a.emit(warning("system_jobs_missing", fmt.Sprintf("system jobs have not come back in %s: %s; see `nomad job status`", systemJobsWait, strings.Join(names, ", "))))
}
