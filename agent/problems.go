package agent

import (
	"maps"
	"slices"
	"sync"

	"github.com/drainhold/drainhold/internal/text"
)

// part names a piece of the agent's own set-up that can be at fault.
type part string

const (
	configProblem  part = "config"
	journalProblem part = "journal"
	lockProblem    part = "lock"
	nomadProblem   part = "nomad"
	socketProblem  part = "socket"
	slotProblem    part = "slot"
	cloudProblem   part = "cloud"
	metricsProblem part = "metrics"
	stepsProblem   part = "steps"
	httpProblem    part = "http"
)

// problems holds the current fault of each part.
type problems struct {
	mu     sync.Mutex
	faults map[part]error
}

// set records a fault, or with nil its end, and reports whether that is news.
func (p *problems) set(name part, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.faults[name]
	if err == nil {
		delete(p.faults, name)
		return old != nil
	}
	if p.faults == nil {
		p.faults = map[part]error{}
	}
	p.faults[name] = err
	return old == nil || old.Error() != err.Error()
}

func (p *problems) get(name part) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.faults[name]
}

func (p *problems) byName() map[string]error {
	p.mu.Lock()
	defer p.mu.Unlock()
	faults := map[string]error{}
	for name, err := range p.faults {
		faults[string(name)] = err
	}
	return faults
}

func (p *problems) list() []string {
	faults, texts := p.byName(), []string{}
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		texts = append(texts, faults[name].Error())
	}
	return texts
}

// complain records a fault, and logs it if it is news.
func (a *Agent) complain(name part, err error) {
	if a.ctx.Err() == nil && a.problems.set(name, err) && err != nil {
		a.log.Warn(text.Clean(err.Error()))
	}
}
