package drain_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

func TestSweepKeepsTheStagesOfADrain(t *testing.T) {
	steps, shortened := drain.PlanSweep([]drain.Alloc{
		{ID: "csi", Type: drain.System, Plugin: true},
		{ID: "proxy", Type: drain.System, Priority: 90},
		{ID: "logs", Type: drain.System, Priority: 50},
		{ID: "metrics", Type: drain.System, Priority: 50},
		{ID: "web", Type: drain.Service, Priority: 99},
		{ID: "report", Type: drain.Batch, Priority: 1},
		{ID: "stranger"},
	}, time.Minute)

	var got []string
	for _, step := range steps {
		words := []string{string(step.Stage) + ":"}
		for _, alloc := range step.Allocs {
			words = append(words, alloc.ID)
		}
		got = append(got, strings.Join(words, " "))
	}
	want := []string{"workloads: report stranger web", "system: logs metrics", "system: proxy", "plugins: csi"}
	if !slices.Equal(got, want) || shortened {
		t.Errorf("got %q, shortened %t; want %q", got, shortened, want)
	}
}

func TestSweepShortensDelaysAndThenKillTimeouts(t *testing.T) {
	const s = time.Second
	// Delays take 20 s, kill timeouts 40 s, and the two steps' margins 2 s.
	allocs := []drain.Alloc{
		{ID: "web", Type: drain.Service, ShutdownDelay: 10 * s, Tasks: []drain.Task{
			{Name: "main", ShutdownDelay: 10 * s, KillTimeout: 20 * s},
			{Name: "quicker", KillTimeout: 5 * s},
			{Name: "sidecar", Sidecar: true, KillTimeout: 10 * s},
		}},
		{ID: "logs", Type: drain.System, Tasks: []drain.Task{{KillTimeout: 10 * s}}},
	}
	for _, want := range []struct {
		left, delay, kill time.Duration
		shortened         bool
	}{
		{62 * s, 10 * s, 20 * s, false},
		{52 * s, 5 * s, 20 * s, true},
		{42 * s, 0, 20 * s, true},
		{22 * s, 0, 10 * s, true},
		{-s, 0, 0, true},
	} {
		steps, shortened := drain.PlanSweep(allocs, want.left)
		web := steps[0].Allocs[0]
		round := func(d time.Duration) time.Duration { return d.Round(10 * time.Millisecond) }
		if task := web.Tasks[0]; round(web.ShutdownDelay) != want.delay || round(task.ShutdownDelay) != want.delay ||
			round(task.KillTimeout) != want.kill || shortened != want.shortened {
			t.Errorf("got %+v, shortened %t; want %+v", web, shortened, want)
		}
	}
	if kept := allocs[0].Tasks[0].KillTimeout; kept != 20*s {
		t.Errorf("the caller's kill timeout became %s", kept)
	}
}

func TestSweepShortensOnlyWhatDoesNotFit(t *testing.T) {
	steps, shortened := drain.PlanSweep([]drain.Alloc{
		{ID: "db", Type: drain.Service, Tasks: []drain.Task{{ShutdownDelay: 3 * second, KillTimeout: 30 * second}}},
		{ID: "web", Type: drain.Service, Tasks: []drain.Task{{ShutdownDelay: 3 * second, KillTimeout: 5 * second}}},
	}, 21*second)

	db, web := steps[0].Allocs[0].Tasks[0], steps[0].Allocs[1].Tasks[0]
	if db.ShutdownDelay != 0 || db.KillTimeout.Round(10*time.Millisecond) != 20*second || !shortened {
		t.Errorf("the slow one got %+v, shortened %t", db, shortened)
	}
	if web.ShutdownDelay != 3*second || web.KillTimeout != 5*second {
		t.Errorf("the quick one got %+v", web)
	}
}

func TestSweepStopsTheLeaderFirstAndSidecarsLast(t *testing.T) {
	alloc := drain.Alloc{Tasks: []drain.Task{{Name: "sidecar", Sidecar: true}, {Name: "main"}, {Name: "leader", Leader: true}}}
	var got []string
	for _, wave := range alloc.Waves() {
		got = append(got, wave[0].Name)
	}
	if want := []string{"leader", "main", "sidecar"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
