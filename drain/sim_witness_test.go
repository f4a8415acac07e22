package drain_test

import (
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/wiring"
)

// This file models what each witness can see.

// setup has one plugin, of which only the description is used.
var setup = sync.OnceValue(func() *wiring.Setup {
	s := wiring.Start(config.Config{Plugins: []config.Plugin{{Name: "balancer"}}}, nil, hclog.NewNullLogger())
	s.Close()
	return s
})

// sources are the real witnesses' own descriptions.
func (w *world) sources() []drain.Source {
	inUse := wiring.InUse{Docker: func() bool { return w.dockerInUse }, Podman: func() bool { return false }, Consul: func() bool { return true }}
	var sources []drain.Source
	for _, witness := range setup().Link(allocwatch.Host{}, inUse).Witnesses {
		source := witness.Source()
		source.Advisory = source.Name == "balancer" && w.advisory
		if source.ServedBy != nil {
			source.ServedBy = func(a drain.Alloc) bool { return w.find(a.ID).job.serves == source.Name && !w.untraceable }
		}
		if w.tamperSource != nil {
			w.tamperSource(&source)
		}
		sources = append(sources, source)
	}
	return sources
}

// asksNomad holds the witnesses that are as slow or as silent as Nomad's API.
var asksNomad = []string{"nomad", "registry", "csi", "disk", "replacements"}

func (w *world) witness(source string, query drain.Query) drain.Findings {
	findings := drain.Findings{Doubts: map[string]string{}, Losses: map[string]string{}}
	asked := make(map[string]bool, len(query.Allocs))
	for _, a := range query.Allocs {
		asked[a.ID] = true
	}
	if source == "directories" && w.diskFull {
		findings.Hazard = "the client's disk is too full"
	}
	for _, a := range w.allocs {
		id := a.record.ID
		if source == "directories" && a.dir {
			findings.Present = append(findings.Present, id)
		}
		switch {
		case asked[id] && w.down[source] == doubting:
			findings.Doubts[id] = "the answer was filtered"
		case asked[id] && slices.Contains(asksNomad, source) && w.chance(w.throttled):
			findings.Doubts[id] = "Nomad answered 429"
		case asked[id]:
			w.testify(source, a, &findings)
		case query.Census:
			w.search(source, a, &findings)
		}
	}
	return findings
}

// search is a census. Claims and other namespaces' registrations escape it.
func (w *world) search(source string, a *alloc, findings *drain.Findings) {
	for _, t := range a.traces {
		switch {
		case t.source != source, source == "registry" && a.record.Namespace == w.hidden:
		case source != "csi":
			findings.Leftovers = append(findings.Leftovers, t.Leftover)
		case !t.Clearable && (a.finished() || a.collected):
			t.AllocID = ""
			findings.Leftovers = append(findings.Leftovers, t.Leftover)
		}
	}
}

func (w *world) testify(source string, a *alloc, findings *drain.Findings) {
	id := a.record.ID
	add := func(leftover drain.Leftover) {
		leftover.AllocID = id
		findings.Leftovers = append(findings.Leftovers, leftover)
	}
	if source == "disk" && !a.dir {
		findings.Losses[id] = "its disk was deleted"
		return
	}
	for _, t := range a.traces {
		if t.source == source {
			add(t.Leftover)
		}
	}
	if source == "replacements" && a.awaitsReplacement() {
		add(drain.Leftover{ID: id, Blocks: drain.Released, What: "its replacement is not yet healthy"})
	}
	for _, task := range a.tasks {
		if source == "nomad" && a.runner && task.State != drain.TaskDead {
			add(drain.Leftover{ID: task.Name, Task: task.Name, Blocks: drain.Stopped, What: "its client has yet to finish task " + task.Name})
		}
	}
}

func (a *alloc) awaitsReplacement() bool {
	if a.job.missed && a.job.noRoom && a.record.Next == "" {
		return true
	}
	return slices.ContainsFunc(a.job.elsewhere, func(m *drain.Member) bool { return m.ID == a.record.Next && !m.Healthy && !m.Unhealthy })
}
