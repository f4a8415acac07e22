package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/report"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
)

const (
	// cacheEvery spaces the snapshots of a drain, whose steps come in bursts.
	cacheEvery = 250 * time.Millisecond
	// refreshWait is how long a status waits for fresh answers.
	refreshWait = 3 * time.Second
)

// cachedState is the loop's latest word, for readers that must not wait for it.
type cachedState struct {
	at         drain.Instant
	status     control.Status
	phase      life.Phase
	returnWait string
	// turnWait is what keeps a turn from going on, or its slot from being given back.
	turnWait string
	// lastEnded is the newest drain that has a verdict.
	lastEnded *api.PastDrain
	freshness drain.Freshness
}

func (a *Agent) refreshCache(changed bool) {
	now, old := a.clock.Now(), a.cached.Load()
	if due := old.at.Add(cacheEvery); a.drainID != "" && !changed && now < due {
		a.wake = min(a.wake, due)
		return
	}
	_, slotErr := a.life.Slot()
	if slotErr != nil {
		slotErr = api.Within("the fleet slot has yet to be given back", slotErr)
	}
	a.problems.set(slotProblem, slotErr)
	next := &cachedState{at: now, status: a.describe(), phase: a.life.Phase(), returnWait: a.life.ReturnWait(), freshness: a.life.Rules().Freshness()}
	next.turnWait = cmp.Or(a.life.StepWait(), a.life.GateNews(), a.life.SlotKept())
	if next.lastEnded = next.status.LastDrain; next.lastEnded != nil && next.lastEnded.Verdict == nil {
		next.lastEnded = old.lastEnded
	}
	if a.cached.Store(next); a.role == Service && next.status.Summary != old.status.Summary {
		a.systemd.Status(text.Clean(next.status.Summary))
	}
	if next.returnWait != "" && next.returnWait != old.returnWait {
		a.log.Info("the node's return to service waits for " + text.Clean(next.returnWait))
	}
}

func (a *Agent) describe() control.Status {
	status := control.Status{
		Version: a.version, Agent: a.role == Service,
		Problems: a.problems.list(), Snapshot: a.life.Rules().Snapshot(a.clock.Now()), Notices: a.describeNotices(),
	}
	if status.Node != nil {
		*status.Node = a.life.Told(*status.Node)
	}
	if story := a.life.Story(); story != nil {
		status.LastDrain = report.Summary(*story)
	}
	if note, _ := a.life.Slot(); note.Held() {
		status.Fleet = &control.Turn{Group: note.Group, Held: true, Since: note.HeldSince, Waited: note.HeldSince.Sub(note.WaitingSince).Seconds()}
	} else if note.Exists() {
		status.Fleet = &control.Turn{Group: note.Group, Since: note.WaitingSince, Waited: time.Since(note.WaitingSince).Seconds()}
	}
	status.Summary = a.summarise(status) + a.describeReboot()
	for _, n := range a.life.Notices() {
		if n.Stage != life.Passed {
			status.Summary += "; " + n.String() + " stands"
		}
	}
	return status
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
	nomadErr, returnWait := a.problems.get(nomadProblem), a.life.ReturnWait()
	switch {
	case status.Drain != nil:
		return fmt.Sprintf("draining (%s), %d allocation(s) left%s", status.Drain.Stage, left, waitingFor)
	case nomadErr != nil:
		return "waiting for Nomad: " + nomadErr.Error()
	case status.Node == nil:
		return "waiting for Nomad"
	case returnWait != "":
		return "returning to service; waiting for " + returnWait
	case a.life.Interrupted():
		return fmt.Sprintf("a drain was interrupted with %d allocation(s) left; `drainhold drain` carries it on", left)
	case status.Node.Draining:
		return fmt.Sprintf("Nomad is draining the node, with %d allocation(s) left; `drainhold drain` confirms it", left)
	case status.Node.Eligible && status.Fleet != nil && !status.Fleet.Held:
		return fmt.Sprintf("in service with %d allocation(s); %s", left, cmp.Or(a.life.GateWait(), "waiting for a fleet slot"))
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
	if a.cached.Load().status.Drain != nil {
		return nil
	}
	if a.role != Service {
		if _, _, err := a.reach(ctx); err != nil {
			return err
		}
	}
	waitCtx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	a.post(func() { a.life.Rules().Refresh(a.clock.Now()) })
	_ = a.await(waitCtx, func() bool { return a.life.Rules().Settled() })
	return ctx.Err()
}
