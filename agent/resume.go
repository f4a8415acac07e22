package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
)

var errShuttingDown = errors.New("the host is shutting down, so its drain cannot be ended; the node returns to service after boot")

// Resume implements control.Agent.
func (a *Agent) Resume(ctx context.Context, request control.ResumeRequest) (drain.Event, error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return drain.Event{}, err
	}
	if a.shuttingDown() {
		return drain.Event{}, errShuttingDown
	}
	l, _, err := a.reach(ctx)
	if err != nil {
		return drain.Event{}, err
	}
	meta := maps.Clone(request.Meta)
	if request.Message != "" {
		meta = map[string]string{"message": request.Message}
		maps.Copy(meta, request.Meta)
	}

	ctx, cancel := context.WithTimeout(ctx, 2*reachTimeout)
	defer cancel()
	events := make([]drain.Event, 1)
	err = a.changeNode(ctx, func() error {
		node, err := a.endNomadDrain(ctx, l, !request.KeepIneligible, meta)
		if err != nil {
			return err
		}
		callErr := a.call(ctx, func() {
			// A shutdown that began meanwhile drains the node again.
			if a.shuttingDown() {
				err = fmt.Errorf("%w: %w", control.ErrUnconfirmed, errShuttingDown)
				return
			}
			a.abandon(drain.OutcomeCancelled, "it was ended with drainhold resume")
			change := journal.Change{Events: events, Notes: []journal.Note{returnKey.Delete()}}
			if node.Eligible {
				events[0] = notice(inServiceCode, fmt.Sprintf("node %s is eligible and not draining", node.Name))
				change.Notes = append(change.Notes, inServiceKey.Set(true))
			} else {
				events[0] = notice("drain_ended", fmt.Sprintf("node %s is not draining, and stays ineligible", node.Name))
			}
			a.commit(change)
			a.machine.Refresh(bootclock.Now())
		})
		return cmp.Or(callErr, err)
	})
	if err == nil {
		a.releaseAfterResume()
	}
	return events[0], err
}

// endNomadDrain ends Nomad's drain, and returns the node as read back.
func (a *Agent) endNomadDrain(ctx context.Context, l *link, eligible bool, meta map[string]string) (drain.Node, error) {
	for sent := false; ; sent = true {
		if a.shuttingDown() && sent {
			return drain.Node{}, fmt.Errorf("%w: %w", control.ErrUnconfirmed, errShuttingDown)
		} else if a.shuttingDown() {
			return drain.Node{}, errShuttingDown
		}
		err := l.Node.EndDrain(ctx, eligible, meta)
		if final(err) && !sent {
			return drain.Node{}, err
		}
		// The change may have been made even if its answer was lost.
		node, readErr := l.Node.ReadNode(ctx)
		if readErr == nil && !node.Draining && (node.Eligible || !eligible) {
			return node, nil
		}
		if a.sleep(ctx, reachRetry) != nil {
			return node, fmt.Errorf("%w: %w", control.ErrUnconfirmed, cmp.Or(err, readErr, errors.New("the node is being drained again")))
		}
	}
}
