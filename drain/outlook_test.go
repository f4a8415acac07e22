package drain_test

import (
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// watchedNode is a machine with one system allocation, and a registry to take a census of.
type watchedNode struct {
	*drain.Machine
	now      drain.Instant
	node     drain.Node
	censuses int
}

func newWatchedNode() *watchedNode {
	n := &watchedNode{now: drain.Instant(time.Hour), node: drain.Node{Index: 1, Ready: true, Eligible: true}}
	n.Machine = drain.New(n.now, drain.Settings{}, []drain.Source{
		{Name: "registry", Census: true, Required: true}, {Name: "directories", Local: true, Census: true, Roll: true},
	}, nil)
	n.Observe(n.now, n.view())
	n.settle()
	return n
}

func (n *watchedNode) view() drain.View {
	node := n.node
	return drain.View{AskedAt: n.now, Node: &node, List: &drain.List{Index: 1, Whole: true, Allocs: []drain.Alloc{{
		ID: "logs", Job: "logs", Type: drain.System, Status: drain.Running,
		Tasks: []drain.Task{{State: drain.TaskRunning, KillTimeout: 30 * time.Second}},
	}}}}
}

// settle answers every question for a second.
func (n *watchedNode) settle() {
	for range 100 {
		n.now = n.now.Add(10 * time.Millisecond)
		for _, action := range n.Step(n.now).Actions {
			if action.Source == "registry" && action.Query.Census {
				n.censuses++
			} else if action.Verb == drain.StartDrain {
				n.node.Eligible, n.node.Mark, n.node.Index = false, action.Order.Mark, n.node.Index+1
			}
			n.Finish(n.now, drain.Result{Action: action, View: n.view()})
		}
	}
}

func (n *watchedNode) setEligible(eligible bool) {
	n.node.Eligible, n.node.Index = eligible, n.node.Index+1
	n.Observe(n.now, n.view())
	n.settle()
}

func TestANodeThatLeavesServiceByItselfIsReadAndCountedAgain(t *testing.T) {
	n := newWatchedNode()
	before := n.censuses
	n.setEligible(false)
	if f := n.Freshness(); n.censuses != before+1 || f.OutOfService == 0 || f.Read < f.OutOfService {
		t.Errorf("it took %d censuses, and its freshness is %+v", n.censuses-before, f)
	}
}

func TestIgnoringSystemJobsEndsWithTheNodesReturn(t *testing.T) {
	n := newWatchedNode()
	n.Begin(n.now, "d1", drain.Request{IgnoreSystem: true})
	n.settle()
	if s := n.Snapshot(n.now); s.Drain != nil || len(s.Outstanding) > 0 {
		t.Fatalf("the drain left %+v", s)
	}
	n.setEligible(true)
	n.setEligible(false)
	if left := n.Snapshot(n.now).Outstanding; len(left) != 1 {
		t.Errorf("with a system job running, %+v is outstanding", left)
	}
}

func TestAnOvertakenAnswerStillShowsThatTheServersAreThere(t *testing.T) {
	n := newWatchedNode()
	blocked := n.view()
	n.Refresh(n.now.Add(time.Millisecond))
	n.settle()
	n.now = n.now.Add(45 * time.Second)
	n.Observe(n.now, blocked)
	if heard := n.Freshness().Heard; heard != n.now {
		t.Errorf("the servers count as silent for %s", n.now.Sub(heard))
	}
}

func TestTheSuggestedTimeoutIsLongEnough(t *testing.T) {
	n := newWatchedNode()
	shortfall, short := n.ShutdownShortfall(40 * time.Second)
	if !short || shortfall.Slowest.Job != "logs" || shortfall.Need != 34*time.Second {
		t.Fatalf("the shortfall is %+v, %t", shortfall, short)
	}
	if _, short := n.ShutdownShortfall(shortfall.Enough); short {
		t.Errorf("%s is still too short", shortfall.Enough)
	}
}

func TestNoWitnessIsAskedBeforeTheNodeHasBeenRead(t *testing.T) {
	m := drain.New(1, drain.Settings{}, []drain.Source{{Name: "consul", Census: true}}, nil)
	asks := func(now drain.Instant) bool {
		return slices.ContainsFunc(m.Step(now).Actions, func(a drain.Action) bool { return a.Verb == drain.Ask })
	}
	m.Observe(2, drain.View{AskedAt: 1, List: &drain.List{Index: 1}})
	if asks(2) {
		t.Error("a witness was asked, which cannot know yet whether Nomad uses its system")
	}
	if m.Observe(3, drain.View{AskedAt: 1, Node: &drain.Node{Index: 1}}); !asks(3) {
		t.Error("no witness was asked")
	}
}
