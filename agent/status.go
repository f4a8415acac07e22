package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
	"github.com/drainhold/drainhold/systemd"
)

const (
	// cacheEvery spaces the snapshots of a drain, whose steps come in bursts.
	cacheEvery = 250 * time.Millisecond
	// refreshWait is how long a status waits for fresh answers.
	refreshWait = 3 * time.Second

	inServiceCode = "in_service"
)

// inServiceKey is set once the node's being in service has been published.
const inServiceKey journal.Key[bool] = "in_service"

// cachedState is the loop's latest word, for readers that must not wait for it.
type cachedState struct {
	at        drain.Instant
	status    control.Status
	freshness drain.Freshness
}

func (a *Agent) cachedDrain() (*drain.Progress, bool) {
	progress := a.cached.Load().status.Drain
	return progress, progress != nil
}

func (a *Agent) refreshCache(changed bool) {
	now, old := bootclock.Now(), a.cached.Load()
	_, running := a.machine.Current()
	if due := old.at.Add(cacheEvery); running && !changed && now < due {
		a.wake = min(a.wake, due)
		return
	}
	status := a.describe()
	a.cached.Store(&cachedState{at: now, status: status, freshness: a.machine.Freshness()})
	if a.role != Service {
		return
	}
	if status.Summary != old.status.Summary {
		systemd.Status(text.Clean(status.Summary))
	}
	if status.Node != nil && !running {
		a.dropOvertakenReturn(*status.Node)
	}
	if node := status.Node; !running && node != nil && node.Eligible && a.problems.get(nomadProblem) == nil {
		if told, _ := inServiceKey.Get(a.journal); !told {
			a.commit(journal.Change{
				Events: []drain.Event{notice(inServiceCode, "node "+node.Name+" is in service")}, Notes: []journal.Note{inServiceKey.Set(true)},
			})
		}
	}
}

func (a *Agent) describe() control.Status {
	status := control.Status{
		Version: a.version, Agent: a.role == Service,
		Problems: a.problems.list(), Snapshot: a.machine.Snapshot(bootclock.Now()),
	}
	if a.record != nil {
		status.LastDrain = pastDrain(*a.record)
	}
	status.Fleet = a.describeTurn()
	status.Summary = a.summarise(status)
	return status
}

func pastDrain(record journal.Record) *control.PastDrain {
	return &control.PastDrain{
		ID: record.State.ID, Shutdown: record.State.Request.Shutdown,
		StartedAt: record.StartedAt, EndedAt: record.EndedAt, Verdict: record.State.Verdict,
	}
}

func (a *Agent) summarise(status control.Status) string {
	waitingFor := ""
	if i := slices.IndexFunc(status.Outstanding, func(o drain.Outstanding) bool { return o.Alloc != nil || o.State == drain.Unknown }); i >= 0 {
		waitingFor = "; " + view.About(status.Outstanding[i].Alloc) + status.Outstanding[i].What
	}
	left := 0
	for _, row := range status.Rows {
		if row.WaitsFor != "" && !row.Ignored {
			left++
		}
	}
	nomadErr, returnWait := a.problems.get(nomadProblem), a.returnWait.Load()
	switch {
	case status.Drain != nil:
		return fmt.Sprintf("draining (%s), %d allocation(s) left%s", status.Drain.Stage, left, waitingFor)
	case nomadErr != nil:
		return "waiting for Nomad: " + nomadErr.Error()
	case status.Node == nil:
		return "waiting for Nomad"
	case returnWait != nil:
		return "returning to service; waiting for " + *returnWait
	case a.unfinished():
		return fmt.Sprintf("a drain was interrupted with %d allocation(s) left; `drainhold drain` carries it on", left)
	case status.Node.Draining:
		return fmt.Sprintf("Nomad is draining the node, with %d allocation(s) left; `drainhold drain` confirms it", left)
	case status.Node.Eligible && status.Fleet != nil && !status.Fleet.Held:
		return fmt.Sprintf("in service with %d allocation(s); waiting for a fleet slot", left)
	case status.Node.Eligible:
		return fmt.Sprintf("in service with %d allocation(s)", left)
	case status.Clear:
		return "out of service, with nothing left"
	}
	return fmt.Sprintf("out of service with %d allocation(s)%s", left, waitingFor)
}

// Status implements control.Agent. The service answers with what it has when
// Nomad is away; a command's own agent has nothing, and fails.
func (a *Agent) Status(ctx context.Context, request control.StatusRequest) (status control.Status, err error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return status, err
	}
	if request.Refresh {
		if err := a.refresh(ctx); err != nil {
			return status, err
		}
	}
	err = a.call(ctx, func() { status = a.describe() })
	return status, err
}

// refresh has the servers and the witnesses asked again, and waits a moment for them.
func (a *Agent) refresh(ctx context.Context) error {
	if _, running := a.cachedDrain(); running {
		return nil
	}
	if a.role != Service {
		if _, _, err := a.reach(ctx); err != nil {
			return err
		}
	}
	waitCtx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	a.post(func() { a.machine.Refresh(bootclock.Now()) })
	_ = a.await(waitCtx, func() bool { return a.machine.Settled() })
	return ctx.Err()
}
