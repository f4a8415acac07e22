package drain_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const previewAt = drain.Instant(time.Hour)

func previewAllocs(job string, kind drain.JobType, here int, edit func(*drain.Alloc)) (allocs []drain.Alloc) {
	for i := range here {
		alloc := drain.Alloc{
			ID: fmt.Sprint(job, i), Job: job, Group: "g", Type: kind, Status: drain.Running, Index: 1,
			Count: 10, MaxParallel: 1, MinHealthy: 10 * time.Second,
			Tasks: []drain.Task{{State: drain.TaskRunning, ShutdownDelay: 2 * time.Second, KillTimeout: 8 * time.Second}},
		}
		if edit != nil {
			edit(&alloc)
		}
		allocs = append(allocs, alloc)
	}
	return allocs
}

func machineWith(node drain.Node, allocs []drain.Alloc) *drain.Machine {
	m := drain.New(previewAt, drain.Settings{}, nil, nil)
	node.Index = 1
	m.Observe(previewAt, drain.View{AskedAt: previewAt, Node: &node, List: &drain.List{Index: 1, Allocs: allocs}})
	m.Step(previewAt)
	return m
}

func TestPreviewTimes(t *testing.T) {
	m := machineWith(drain.Node{Eligible: true}, slices.Concat(previewAllocs("web", drain.Service, 3, nil), previewAllocs("logs", drain.System, 1, nil)))
	for _, c := range []struct {
		request drain.Request
		want    string
	}{
		// Three rounds, a delay, and the system job. At worst: the deadline, two stops and the margins.
		{drain.Request{}, "deadline 3600, timeout 3660, expected 34, worst 3630"},
		{drain.Request{Deadline: 5 * time.Second}, "deadline 5, timeout 65, expected 10, worst 35"},
		{drain.Request{Timeout: 100 * time.Second}, "deadline 70, timeout 100, expected 34, worst 100"},
		{drain.Request{Force: true}, "deadline 0, timeout 60, expected 5, worst 30"},
		{drain.Request{Force: true, IgnoreSystem: true}, "deadline 0, timeout 48, expected 2.5, worst 18"},
		{drain.Request{NoDeadline: true}, "deadline none, timeout none, expected 34, worst none"},
	} {
		p, err := m.Preview(previewAt, c.request, drain.Circumstances{})
		show := func(seconds *float64) string {
			if seconds == nil {
				return "none"
			}
			return fmt.Sprint(*seconds)
		}
		if got := fmt.Sprintf("deadline %s, timeout %s, expected %v, worst %s", show(p.Deadline), show(p.Timeout), p.Expected, show(p.Worst)); got != c.want || err != nil {
			t.Errorf("%+v: got %s (%v), want %s", c.request, got, err, c.want)
		}
	}
}

func TestPreviewWarnings(t *testing.T) {
	plugin := func(a *drain.Alloc) { a.Plugin, a.Count = true, 1 }
	claimant := previewAllocs("db", drain.Service, 1, func(a *drain.Alloc) { a.Volumes = []string{"data"} })
	for name, c := range map[string]struct {
		allocs  []drain.Alloc
		request drain.Request
		facts   drain.Circumstances
		want    []string
	}{
		"a service with instances elsewhere": {allocs: previewAllocs("web", drain.Service, 2, nil)},
		"a service that has ended": {allocs: previewAllocs("web", drain.Service, 1, func(a *drain.Alloc) {
			a.Count, a.Status, a.Tasks = 1, drain.Complete, nil
		})},
		"one instance":                  {allocs: previewAllocs("web", drain.Service, 1, func(a *drain.Alloc) { a.Count = 1 }), want: []string{"single_instance"}},
		"all instances":                 {allocs: previewAllocs("web", drain.Service, 10, nil), want: []string{"all_instances"}},
		"slow pacing":                   {allocs: previewAllocs("web", drain.Service, 4, nil), request: drain.Request{Deadline: 30 * time.Second}, want: []string{"pacing"}},
		"wide pacing":                   {allocs: previewAllocs("web", drain.Service, 4, func(a *drain.Alloc) { a.MaxParallel = 2 }), request: drain.Request{Deadline: 30 * time.Second}},
		"a tight budget":                {allocs: claimant, request: drain.Request{Timeout: 5 * time.Second}, want: []string{"budget", "delay_cut"}},
		"old Nomad's batch":             {allocs: previewAllocs("sum", drain.Batch, 1, nil), want: []string{"batch_cut_short"}},
		"new Nomad's batch":             {allocs: previewAllocs("sum", drain.Batch, 1, nil), facts: drain.Circumstances{ForcedBatchIsLost: true}, want: []string{"batch_lost"}},
		"sysbatch":                      {allocs: previewAllocs("sum", drain.Sysbatch, 1, nil), want: []string{"batch_lost"}},
		"a service plugin with a claim": {allocs: append(previewAllocs("csi", drain.Service, 1, plugin), claimant...), want: []string{"plugin_strands_claim"}},
		"a service plugin with none":    {allocs: previewAllocs("csi", drain.Service, 1, plugin)},
		"a system plugin":               {allocs: append(previewAllocs("csi", drain.System, 1, plugin), claimant...)},
	} {
		p, err := machineWith(drain.Node{Eligible: true}, c.allocs).Preview(previewAt, c.request, c.facts)
		var got []string
		for _, warning := range p.Warnings {
			got = append(got, warning.Code)
		}
		if !slices.Equal(got, c.want) || err != nil || p.Fits == slices.Contains(got, "budget") {
			t.Errorf("%s: got %q (fits: %v, %v), want %q", name, got, p.Fits, err, c.want)
		}
	}
}

func TestPreviewGivesEachGroupItsOwnTimes(t *testing.T) {
	stops := func(delay, kill time.Duration) func(*drain.Alloc) {
		return func(a *drain.Alloc) { a.Tasks[0].ShutdownDelay, a.Tasks[0].KillTimeout = delay, kill }
	}
	m := machineWith(drain.Node{Eligible: true}, slices.Concat(
		previewAllocs("db", drain.Service, 2, stops(0, 30*second)),
		previewAllocs("proxy", drain.Service, 1, stops(time.Minute, 5*second)),
		previewAllocs("web", drain.Service, 3, stops(0, 5*second))))
	p, err := m.Preview(previewAt, drain.Request{Timeout: 30 * second}, drain.Circumstances{})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, a := range p.Stages[0].Allocs {
		got = append(got, fmt.Sprintf("%s at %v, by %v, delay %v", a.ID, *a.Turn, *a.LatestStart, a.Delay))
	}
	want := []string{
		"db0 at 0, by 0, delay 0", "db1 at 0, by 0, delay 0", "proxy0 at 0, by 0, delay 21",
		"web0 at 1, by 17, delay 0", "web1 at 13, by 17, delay 0", "web2 at 17, by 17, delay 0",
	}
	if !slices.Equal(got, want) || *p.Deadline != 17 || p.Fits {
		t.Errorf("got %q, deadline %v, fits %t; want %q", got, *p.Deadline, p.Fits, want)
	}
}

func TestPreviewLeavesARunningDrainAlone(t *testing.T) {
	m := machineWith(drain.Node{Eligible: true}, previewAllocs("web", drain.Service, 2, nil))
	m.Begin(previewAt, "first", drain.Request{Deadline: time.Minute})
	m.Step(previewAt)
	before, _ := m.Current()

	later := previewAt.Add(10 * time.Millisecond)
	same, _ := m.Preview(later, drain.Request{}, drain.Circumstances{})
	forced, _ := m.Preview(later, drain.Request{Force: true}, drain.Circumstances{})
	if *same.Deadline != 59.99 || *forced.Deadline != 0 || same.Warnings[0].Code != "joined" {
		t.Errorf("want the running drain's terms unless new ones are given, got %+v and %+v", same, forced)
	}
	work := m.Step(later)
	if after, _ := m.Current(); !reflect.DeepEqual(before, after) || len(work.Events) > 0 {
		t.Errorf("the drain went from %+v to %+v, with %+v", before, after, work.Events)
	}
}

func TestPreviewNeedsAnAnswerFromNomad(t *testing.T) {
	if p, err := drain.New(previewAt, drain.Settings{}, nil, nil).Preview(previewAt, drain.Request{}, drain.Circumstances{}); err == nil {
		t.Errorf("got %+v from no view at all", p)
	}
}
