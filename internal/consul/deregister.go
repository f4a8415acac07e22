package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/witness"
)

const (
	// stallLimit ends a deregistration in which the agent has answered nothing for
	// that long. While its servers hang, rather than refuse, it answers no list.
	stallLimit = 3 * time.Second
	// deregisterRounds is for requests that Consul drops while others use up its connections.
	deregisterRounds = 3
)

var errStalled = fmt.Errorf("no answer for %s", stallLimit)

// Deregister removes the services of the allocations that it covers, and of
// strangers, from the local agent, which tells the catalog when it can. It
// removes all that it sees, and only then fails if the token may not have seen
// everything. It gives its failures by allocation ID.
func (w *Witness) Deregister(ctx context.Context, allocs []witness.Alloc) map[string]error {
	allocs = slices.DeleteFunc(slices.Clone(allocs), func(a witness.Alloc) bool { return !a.Stranger() && !w.covers(a) })
	if len(allocs) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
	defer stall.Stop()
	d := deregistration{link: w.link, where: w.scopeOf(allocs, false), ours: map[string]bool{}, failures: map[key]error{}, progress: func() { stall.Reset(stallLimit) }}
	for _, alloc := range allocs {
		d.ours[alloc.ID] = true
	}

	left, err := d.run(ctx)
	failures := map[string]error{}
	for _, r := range left {
		problem := d.failures[r.key]
		if problem == nil {
			problem = errors.New(r.leftover().What)
		}
		failures[r.allocID] = errors.Join(failures[r.allocID], problem)
	}
	for _, alloc := range allocs {
		if name := w.unwitnessed(alloc); err != nil {
			failures[alloc.ID] = err
		} else if name != "" {
			failures[alloc.ID] = fmt.Errorf("the address of the Consul cluster %q is not known", name)
		}
	}
	return failures
}

// deregistration reads the agent once for all allocations: each list has every service.
type deregistration struct {
	link     *link
	where    scope
	ours     map[string]bool
	progress func()

	mu       sync.Mutex
	failures map[key]error
}

// run returns what is still registered.
func (d *deregistration) run(ctx context.Context) (left []*registration, err error) {
	for range deregisterRounds {
		d.remove(ctx, d.visible(ctx))
		var view agentView
		view, err = d.link.readWholeAgent(ctx, d.where)
		if left = d.among(view.found); err != nil {
			left = nil
		}
		if ctx.Err() != nil || (err == nil && len(left) == 0) || errors.Is(err, errRefused) {
			break
		}
	}
	return left, err
}

// visible leaves its failures to show in the read that follows the removals.
func (d *deregistration) visible(ctx context.Context) []*registration {
	namespaces := []string{""}
	if len(d.where.named) > 0 || d.where.everywhere {
		agent, _ := d.link.readSelf(ctx)
		namespaces, _ = d.link.namespaces(ctx, agent, d.where)
	}
	found := registrations{}
	for _, namespace := range namespaces {
		if _, err := d.link.readAgent(ctx, namespace, found); err == nil {
			d.progress()
		}
	}
	return d.among(found)
}

func (d *deregistration) among(found registrations) []*registration {
	return slices.DeleteFunc(found.sorted(), func(r *registration) bool { return !d.ours[r.allocID] })
}

// remove sends many at once, since without servers each answer is slow.
func (d *deregistration) remove(ctx context.Context, all []*registration) {
	var removals errgroup.Group
	removals.SetLimit(mostConnections)
	for _, r := range all {
		removals.Go(func() error {
			err := d.link.removeFromAgent(ctx, r)
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.failures[r.key] = err; err == nil {
				d.progress()
			}
			return nil
		})
	}
	_ = removals.Wait()
}
