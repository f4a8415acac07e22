// Package remote serves the fleet commands through any Nomad address, with the
// caller's own token. It needs no agent, no journal and no node.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/wiring"
)

const (
	identifyTimeout = 5 * time.Second
	callTimeout     = 30 * time.Second

	// LongestMessage is a pause's, in bytes.
	LongestMessage = fleet.LongestMessage
)

// Filter picks nodes.
type Filter = fleet.Filter

// Fleet is one region's nodes, slots and pauses.
type Fleet struct {
	// OnNode is set if the address is that of this host's client.
	OnNode bool
	// Close drops the connections.
	Close func()

	store     port.Fleet
	namespace string
	// group and limit are this node's.
	group string
	limit int
}

// Open finds out whether the address is this host's client's. Any other will do as well.
func Open(ctx context.Context, c config.Config) (*Fleet, error) {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	nomad := wiring.Nomad(c, func() port.Host { return port.Host{} })
	host, err := nomad.Identify(ctx)
	f := &Fleet{OnNode: err == nil, namespace: c.Fleet.Namespace}
	if f.OnNode {
		f.group, f.limit = cmp.Or(c.Fleet.Group, host.Pool, "default"), c.Fleet.MaxConcurrent
	} else if errors.Is(err, port.ErrNoAgent) {
		return nil, api.ProblemOf(err).WithCure("set NOMAD_ADDR or -address to any Nomad server or client")
	} else if !errors.Is(err, drain.ErrRefused) {
		// A refusal may have come from a client that was found elsewhere than at the usual address.
		nomad.Close()
		c.Nomad.AddressUnset, host = false, port.Host{}
		nomad = wiring.Nomad(c, nil)
	}
	f.Close = nomad.Close
	f.store, err = nomad.On(host).Variables(c.Fleet.Namespace)
	return f, err
}

// Status returns the slots and the pauses.
func (f *Fleet) Status(ctx context.Context) (api.FleetSlots, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	roll, err := fleet.Status(ctx, f.store, f.group)
	roll.Group, roll.MaxConcurrent = f.group, f.limit
	return roll, err
}

// Release frees a node's slots, and says so.
func (f *Fleet) Release(ctx context.Context, node string) (string, error) {
	roll, err := f.Status(ctx)
	if err != nil {
		return "", err
	}
	slots, err := fleet.Find(roll.Slots, node)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	text, err := fleet.ReleaseAll(ctx, f.store, slots)
	return text, unconfirmed(err)
}

// Paused is the outcome of a pause.
type Paused struct {
	api.Pause
	// UnderWay are the turns that had begun, and go on.
	UnderWay []api.Slot
	// Unused is set if no node has ever taken a slot in what was paused, so the group's name or the namespace may be wrong.
	Unused    bool
	Namespace string
}

// Pause stops the roll of a group, or of [api.WholeFleet].
func (f *Fleet) Pause(ctx context.Context, pause api.Pause) (done Paused, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	before, err := fleet.Groups(ctx, f.store, pause.Group)
	if err != nil {
		return done, err
	}
	if done.Pause, err = fleet.Pause(ctx, f.store, pause); err != nil {
		return done, unconfirmed(err)
	}
	whole := pause.Group == api.WholeFleet
	done.Namespace = f.namespace
	done.Unused = !slices.ContainsFunc(before, func(g fleet.Group) bool { return g.Name() != api.WholeFleet && (whole || g.Name() == pause.Group) })
	// Only a read after the pause shows every turn that it does not stop.
	after, err := fleet.Groups(ctx, f.store, "")
	if err != nil {
		after = before
	}
	for _, group := range after {
		for _, slot := range group.Slots {
			if (whole || slot.Group == pause.Group) && !slices.ContainsFunc(done.UnderWay, func(s api.Slot) bool { return s.NodeID == slot.NodeID }) {
				done.UnderWay = append(done.UnderWay, slot)
			}
		}
	}
	return done, nil
}

// Continue lifts the pauses of one group, or with "" all of them. It also returns those that stand.
func (f *Fleet) Continue(ctx context.Context, name string) (lifted, standing []api.Pause, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	groups, err := fleet.Groups(ctx, f.store, name)
	if err != nil {
		return nil, nil, err
	}
	for _, group := range groups {
		if name != "" && group.Name() != name {
			standing = append(standing, group.Pauses()...)
		} else if err := group.Continue(ctx, f.store); err != nil {
			return lifted, standing, unconfirmed(err)
		} else {
			lifted = append(lifted, group.Pauses()...)
		}
	}
	return lifted, standing, nil
}

// Board returns the nodes' view, not yet read.
func (f *Fleet) Board(filter Filter) *fleet.Board {
	return &fleet.Board{Store: f.store, Filter: filter}
}

// unconfirmed marks the error of a write that may have landed.
func unconfirmed(err error) error {
	if err == nil || errors.Is(err, drain.ErrRefused) || errors.Is(err, port.ErrNoAgent) || errors.Is(err, port.ErrSetup) {
		return err
	}
	return fmt.Errorf("%w: %w", control.ErrUnconfirmed, err)
}
