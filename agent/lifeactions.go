package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/probe"
)

// launchForLife runs an action of the node's life off the loop, and brings its result back.
func (a *Agent) launchForLife(action life.Action) {
	l, linkErr := a.linked()
	changed := a.distrustNode(action.ChangesNode())
	a.tasks.Go(func() {
		result := a.performForLife(l, linkErr, action)
		result.Action, result.Final = action, final(result.Err) || errors.Is(result.Err, port.ErrUnsupported)
		changed()
		a.post(func() { a.life.Finish(result) })
	})
}

func (a *Agent) performForLife(l *link, linkErr error, action life.Action) (result life.Result) {
	defer catch(&result.Err)
	ctx := a.ctx
	if action.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, action.Timeout)
		defer cancel()
	}
	if result, ok := a.performStep(ctx, action); ok {
		return result
	}
	if l == nil && !slices.Contains([]life.Verb{life.AskHost, life.AskBlockers, life.FindNomad, life.Reboot, life.HoldCloud, life.ReleaseCloud}, action.Verb) {
		return life.Result{Err: linkErr}
	}
	job := drain.Alloc{ID: action.Job.ID, Namespace: action.Job.Namespace, Job: action.Job.Job, Group: action.Job.Group}
	switch action.Verb { //nolint:exhaustive // performStep has the rest.
	case life.AskHost:
		result.GoingDown, result.Err = a.hostGoingDown(ctx)
	case life.AskBlockers:
		var blockers []string
		blockers, result.Err = a.systemd.Blockers(ctx)
		result.Holders = strings.Join(blockers, ", ")
	case life.FindNomad:
		result.NomadGone = a.nomadIsGone(ctx, a.problems.get(nomadProblem))
	case life.Reboot:
		if result.Err = a.systemd.Reboot(ctx); result.Err != nil {
			result.GoingDown, _ = a.hostGoingDown(a.ctx)
		}
	case life.HoldCloud, life.ReleaseCloud:
		result.Err = a.tellCloud(ctx, action)
	case life.RunChecks:
		result.Err = a.runChecks(ctx, l, action.Drivers)
	case life.ReadNode:
		result.Node, result.Err = l.Node.ReadNode(ctx)
	case life.EndDrain:
		result.Err = l.Node.EndDrain(ctx, action.Eligible, action.Meta)
	case life.AmendDrain:
		result.Err = l.Node.StartDrain(ctx, action.Order)
	case life.MakeEligible:
		result.Err = l.Node.MakeEligible(ctx)
	case life.MakeIneligible:
		result.Err = l.Node.MakeIneligible(ctx)
	case life.Inquire:
		result.Group, result.Err = l.Node.Inquire(ctx, job)
	case life.Replace:
		// The packaged policy may stop an allocation, but not evaluate a job.
		if job.ID == "" || l.Node.Stop(ctx, job) != nil {
			result.Err = l.Node.Evaluate(ctx, action.Job)
		}
	case life.ReadQuorums:
		var servers []port.Servers
		servers, result.Err = l.Servers(ctx)
		result.Quorums = fleet.Quorums(ctx, servers)
	case life.ReadSlots, life.TakeSlot, life.AwaitSlots, life.FreeSlot, life.PauseRoll:
		var store port.Fleet
		if store, result.Err = l.Slots(action.Slot.Namespace); result.Err == nil {
			result = fleet.Perform(ctx, store, action, a.config().Fleet.MaxConcurrent)
		}
	}
	return result
}

// hostGoingDown fails only if systemd itself does not say. A host need not run logind.
func (a *Agent) hostGoingDown(ctx context.Context) (bool, error) {
	if preparing, _ := a.systemd.Preparing(ctx); preparing {
		return true, nil
	}
	return a.systemd.Stopping(ctx)
}

// runChecks' error completes "waiting for".
func (a *Agent) runChecks(ctx context.Context, l *link, drivers []string) error {
	// The servers may still hold the fingerprint from before the boot.
	if slices.Contains(drivers, "docker") {
		ctx, cancel := context.WithTimeout(ctx, doctor.DockerProbe)
		defer cancel()
		if _, err := l.Docker.Containers(ctx, nil); err != nil {
			return fmt.Errorf("Docker (%w)", err) //nolint:staticcheck // A name.
		}
	}
	if err := l.awaitPodman(ctx, drivers); err != nil {
		return err
	}
	for _, check := range a.config().Boot.Checks {
		if err := probe.Check(check).Run(ctx); err != nil {
			return fmt.Errorf("check %q to pass (%w)", check.Name, err)
		}
	}
	return nil
}
