package life

import (
	"cmp"
	"errors"
	"slices"

	"github.com/drainhold/drainhold/drain"
)

// Obstacle is a gate at which a reboot would wait, or be refused.
type Obstacle struct {
	Gate    string
	Refuses bool
	Message string
}

// Rehearsal is a look at a reboot's gates, which changes nothing. It is complete when its errand is done.
type Rehearsal struct {
	Errand *Errand
	// Terms are those on which the node would be drained.
	Terms     drain.Request
	Obstacles []Obstacle
}

// wouldWait is a gate's refusal in a rehearsal, where a reboot would wait.
type wouldWait string

func (w wouldWait) Error() string { return string(w) }

// RehearseReboot asks each gate once, and goes on past those that refuse.
func (m *Machine) RehearseReboot(request Turn) *Rehearsal {
	t := &turn{Machine: m, Turn: request, e: &Errand{ask: request.Ask}}
	t.e.ask.Terms = m.rebootTerms(request.Terms)
	r := &Rehearsal{Terms: t.e.ask.Terms}
	look := func(name string, gates ...gate) (looks []gate) {
		for _, g := range gates {
			looks = append(looks, func() (bool, error) {
				open, err := g()
				if err != nil {
					_, waits := errors.AsType[wouldWait](err)
					r.Obstacles = append(r.Obstacles, Obstacle{Gate: name, Refuses: !waits, Message: err.Error()})
				}
				return open || err != nil, nil
			})
		}
		return looks
	}
	r.Errand = m.start(t.e, slices.Concat(
		look("host", t.lookAtTurns, t.hostUp), look("node", t.nodeInService), look("window", t.lookAtWindow), look("servers", t.lookAtQuorums),
		look("steps", t.stepsTrusted), look("room", t.roomGate(t.e, true)...), look("locks", t.lookAtLocks), look("slot", t.lookAtSlots))...)
	return r
}

func (t *turn) lookAtTurns() (bool, error) {
	if t.takingTurn() {
		return false, errors.New("another command on this node is already taking its turn")
	}
	return true, nil
}

func (t *turn) lookAtWindow() (bool, error) {
	waits := t.WaitWindow
	t.WaitWindow = false
	open, err := t.windowOpen()
	if err != nil && waits {
		err = wouldWait(err.Error())
	}
	return open, err
}

func (t *turn) lookAtQuorums() (bool, error) {
	result, ok, err := t.query(t.e, Action{Verb: ReadQuorums})
	err = cmp.Or(err, t.refuseLone(result.Quorums))
	for _, q := range result.Quorums {
		switch danger := q.danger(); {
		case err != nil || q.Lone() || danger == "":
		case len(q.Down) == 0 && q.Voters <= 2:
			err = errors.New(danger)
		default:
			err = wouldWait(danger)
		}
	}
	return ok, err
}

func (t *turn) lookAtLocks() (bool, error) {
	result, ok := t.ask(&t.e.asker, Action{Verb: AskBlockers})
	if result.Err != nil {
		return false, wouldWait(result.Err.Error())
	} else if result.Holders != "" {
		return false, wouldWait("a shutdown is blocked by " + result.Holders)
	}
	return ok, nil
}

func (t *turn) lookAtSlots() (bool, error) {
	note := SlotNote{Group: t.settings.Group, Namespace: t.settings.Namespace, NodeID: t.nodeID}
	slots, ok, err := t.query(t.e, Action{Verb: ReadSlots, Slot: note, HeedsPause: true})
	if ok && slots.Pause != "" {
		return false, wouldWait(slots.Pause)
	} else if ok && slots.Holders != "" {
		return false, wouldWait("slots of group " + t.settings.Group + " are held by " + slots.Holders + ", so there may be none free")
	}
	return ok, err
}
