package life_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/life"
)

// record is what the servers have of one node. It follows Nomad's state store:
// a drain's record is replaced only by the start of another, and eligibility
// leaves no trace but an event.
type record struct {
	node   drain.Node
	allocs []drain.Alloc
	// forceAt is the open drain's deadline, if it has one.
	forceAt time.Duration
	// pinned keeps the service from moving until then.
	pinned bool
	// forgetful is set while the scheduler takes the stopped system allocation for a placement.
	forgetful bool
	// noSystemJob has it never placed, and dropsDrains loses every drain request.
	noSystemJob, dropsDrains bool
	// cramped is set while the service fits on no other node.
	cramped bool
}

func (h *host) view() drain.View {
	node := h.node
	if node.Index = h.index; node.Eligible || node.Toggles > 0 {
		node.Message = ""
	}
	node.Terms.Left = h.forceAt - h.now
	allocs := slices.Clone(h.allocs)
	for i := range allocs {
		allocs[i].Tasks = slices.Clone(allocs[i].Tasks)
	}
	return drain.View{Node: &node, List: &drain.List{Allocs: allocs, Index: h.index, Whole: true}}
}

// changed runs the drainer and the scheduler, and wakes the node's blocking queries.
func (h *host) changed() {
	h.index++
	h.after(h.within(time.Second), h.schedule)
	h.watch()
}

func (h *host) startDrain(order drain.Order) {
	n := &h.node
	if order.Fence {
		_ = h.setEligible(false)
		state, _ := h.currentDrain()
		h.tookTurn = h.tookTurn || (state.ID == h.turnID && h.hasSlot())
		return
	}
	if !n.Draining {
		n.Mark, n.Message, n.Toggles, n.DrainStarted = "", "", 0, h.wall().Unix()
	}
	if order.Mark != "" || order.Message != "" {
		n.Mark, n.Message = order.Mark, order.Message
	}
	n.Draining, n.Eligible, n.Cancelled, n.Terms = true, false, false, drain.Terms{Deadline: order.Deadline, IgnoreSystem: order.IgnoreSystem}
	if h.forceAt = 0; order.Deadline != 0 {
		h.forceAt = h.now + max(order.Deadline, 1)
		h.after(max(order.Deadline, 1), h.schedule)
	}
	h.tookTurn = h.tookTurn || (order.Mark != "" && order.Mark == h.turnID)
	h.changed()
}

func (h *host) endDrain(eligible bool) {
	h.node.Cancelled, h.node.Draining = h.node.Cancelled || h.node.Draining, false
	if eligible {
		h.node.Eligible, h.tookTurn, h.admittedAt = true, false, h.now
	}
	h.changed()
}

func (h *host) setEligible(eligible bool) error {
	if h.node.Draining && eligible {
		return errors.New("can not set node's scheduling eligibility to eligible while it is draining")
	} else if h.node.Eligible != eligible {
		h.node.Eligible, h.node.Toggles, h.tookTurn = eligible, h.node.Toggles+1, h.tookTurn && !eligible
		if eligible {
			h.admittedAt = h.now
		}
		h.node.ToggledAt = append(slices.Clone(h.node.ToggledAt), h.index+1)
		h.changed()
	}
	return nil
}

func (h *host) wanted(kind drain.JobType) int {
	return slices.IndexFunc(h.allocs, func(a drain.Alloc) bool { return a.Type == kind && !a.Unwanted })
}

func (h *host) schedule() {
	n := &h.node
	if n.Draining && (!h.pinned || (h.forceAt != 0 && h.now >= h.forceAt)) {
		h.stop(h.wanted(drain.Service))
		if !n.Terms.IgnoreSystem {
			h.stop(h.wanted(drain.System))
		}
		n.Draining = false
		h.changed()
	}
	for _, kind := range []drain.JobType{drain.Service, drain.System} {
		if n.Eligible && n.Ready && h.wanted(kind) < 0 && (kind != drain.System || (!h.forgetful && !h.noSystemJob)) {
			h.placed++
			h.allocs = append(h.allocs, drain.Alloc{
				ID: fmt.Sprintf("%s-%d", kind, h.placed), Namespace: "default", Job: string(kind), Group: "g", Type: kind, Status: drain.Running,
				Index: h.index, MaxParallel: 1, Tasks: []drain.Task{{Name: "t", State: drain.TaskRunning, KillTimeout: 2 * time.Second}},
			})
			h.changed()
		}
	}
}

func (h *host) stop(i int) {
	if i < 0 {
		return
	}
	if a := &h.allocs[i]; a.Unwanted {
		h.forgetful = h.forgetful && a.Type != drain.System
	} else {
		a.Unwanted, h.forgetful = true, h.forgetful || (a.Type == drain.System && h.chance(0.3))
		id := a.ID
		h.after(h.within(2*time.Second), func() { h.end(id) })
	}
	h.changed()
}

func (h *host) find(id string) int {
	return slices.IndexFunc(h.allocs, func(a drain.Alloc) bool { return a.ID == id })
}

func (h *host) end(id string) {
	if i := h.find(id); i >= 0 {
		a := &h.allocs[i]
		a.Tasks[0].Killed = a.Tasks[0].Killed || (h.stubborn && !a.Status.Final())
		a.Unwanted, a.Status, a.Tasks[0].State, a.Index = true, drain.Complete, drain.TaskDead, h.index+1
		h.changed()
	}
}

type variable struct {
	items map[string]string
	index uint64
}

// variables are the fleet's Nomad Variables, by path.
type variables map[string]variable

func (v variables) Read(_ context.Context, path string, _ uint64, _ time.Duration) (map[string]string, uint64, error) {
	return maps.Clone(v[path].items), v[path].index, nil
}

func (v variables) Swap(_ context.Context, path string, index uint64, items map[string]string) (bool, error) {
	if index != v[path].index {
		return false, nil
	}
	v[path] = variable{items, index + 1}
	return true, nil
}

func (h *host) hasSlot() bool { return h.holds("default") }

func (h *host) holds(group string) bool {
	return h.slots[fleet.Prefix+group].items["node_"+h.node.ID] != ""
}

func (h *host) currentDrain() (drain.State, bool) {
	if h.agent == nil {
		return drain.State{}, false
	}
	return h.agent.Rules().Current()
}

// quorums is what a host that is one of three servers sees of the others.
func (h *host) quorums() []life.Quorum {
	if !h.servers {
		return nil
	}
	q := life.Quorum{System: "Nomad", Voters: len(h.hosts)}
	for _, other := range h.hosts {
		if other != h && other.on {
			q.OthersUp++
		} else if other != h {
			q.Down = append(q.Down, other.node.ID)
		}
	}
	return []life.Quorum{q}
}
