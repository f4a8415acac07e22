package drain_test

import (
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

func TestPreviewHasTheGroupsOfAJobSurgeInTurn(t *testing.T) {
	group := func(name string) []drain.Alloc {
		return previewAllocs("shop", drain.Service, 1, func(a *drain.Alloc) { a.ID, a.Group, a.Count, a.Surge = name, name, 1, true })
	}
	node, allocs := drain.Node{Eligible: true, Index: 1}, slices.Concat(group("api"), group("web"))
	m := machineWith(node, allocs)
	m.Foresee(previewAt)
	m.Observe(previewAt, drain.View{AskedAt: previewAt, Node: &node, List: &drain.List{Index: 1, Allocs: allocs}})
	for _, action := range m.Step(previewAt).Actions {
		if action.Verb == drain.Foresee {
			m.Finish(previewAt, drain.Result{Action: action, Group: drain.Group{Service: true, Surge: drain.Surge{MinHealthy: 10 * time.Second}}})
		}
	}
	for deadline, want := range map[time.Duration][]string{30 * time.Second: {"web"}, 2 * time.Minute: nil} {
		preview, err := m.Preview(previewAt, drain.Request{Deadline: deadline}, drain.Circumstances{})
		var skipped []string
		for _, w := range preview.Warnings {
			if w.Code == "surge_skipped" {
				skipped = append(skipped, w.Alloc.Group)
			}
		}
		if err != nil || !slices.Equal(skipped, want) {
			t.Errorf("with a deadline of %s, %v do without a surge (%v), want %v", deadline, skipped, err, want)
		}
	}
}

func TestAFenceFromBeforeASlowListStaysOursThroughASurge(t *testing.T) {
	w := newWorld()
	w.settings.KeepUnmovable = true
	j := newJob("web", drain.Service)
	j.spec.Surge = true
	w.submit(j, 1, 0)
	w.startAgent()
	w.run(time.Minute, nil)
	w.listTakes = 3 * second
	w.drainToVerdict(drain.Request{Reboot: true, ResumeAfterBoot: true, NoDeadline: true, Timeout: time.Minute})
	if !w.state.Sparing || !w.state.Returns() {
		t.Errorf("want a fence from which the node returns, got %+v", w.state)
	}
}
