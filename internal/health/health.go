// Package health answers the four health checks from an agent's cached state.
package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

// How old each kind of state may be.
const (
	// The loop steps at least every 5 s.
	loopLimit = 15 * time.Second
	// Blocking queries return at least every 50 s.
	serversLimit = time.Minute
	// The findings are renewed every 10 s, unless a probe is slow.
	findingsLimit = 90 * time.Second
)

// Result is the answer to a check.
type Result = api.CheckResult

// State is what an agent knows without asking anyone. An instant is zero if
// that has never happened.
type State struct {
	Now drain.Instant
	// Stepped is when the loop cached the snapshot and its freshness.
	Stepped   drain.Instant
	Snapshot  drain.Snapshot
	Freshness drain.Freshness
	// NomadErr is why Nomad cannot be asked.
	NomadErr error
	// Changed is when drainhold's last request to change the node ended. It is
	// drain.Never during one.
	Changed drain.Instant

	// Examined is when the doctor's facts were last renewed.
	Examined drain.Instant
	Report   api.DoctorReport
	// Allocs were on the node then.
	Allocs []drain.Alloc
	Locked bool
}

// Check answers one of the checks, and reports false for any other name.
func (s State) Check(name string) (Result, bool) {
	judge, known := map[string]func() (api.Level, string){"live": s.live, "ready": s.ready, "armed": s.armed, "drained": s.drained}[name]
	if !known {
		return Result{}, false
	}
	level, message := s.live()
	if level == api.CheckPassing {
		level, message = judge()
	}
	return Result{Check: name, Level: level, Message: message}, true
}

// stale says why a moment is too long ago, if it is.
func (s State) stale(at drain.Instant, limit time.Duration, never, late string) string {
	if age := s.Now.Sub(at); at != 0 && age > limit {
		return late + " for " + age.Round(time.Second).String()
	} else if at == 0 {
		return never
	}
	return ""
}

func (s State) live() (api.Level, string) {
	if why := s.stale(s.Stepped, loopLimit, "the agent is starting", "the agent's loop has not run"); why != "" {
		return api.CheckCritical, why
	}
	return api.CheckPassing, "the agent's loop runs"
}

// serverTrouble says why the servers' view cannot be trusted, if it cannot.
func (s State) serverTrouble() string {
	switch {
	case s.NomadErr != nil:
		return s.NomadErr.Error()
	case s.Snapshot.Node == nil:
		return "Nomad's servers have not answered yet"
	}
	return s.stale(s.Freshness.Heard, serversLimit, "Nomad's servers have not answered yet", "Nomad's servers have not answered")
}

func (s State) ready() (api.Level, string) {
	node := s.Snapshot.Node
	switch trouble := s.serverTrouble(); {
	case s.Snapshot.Drain != nil:
		return api.CheckCritical, "the node is draining"
	case trouble != "":
		return api.CheckCritical, trouble
	case node.Draining:
		return api.CheckCritical, "the node is draining"
	case !node.Eligible:
		return api.CheckCritical, "the node is ineligible for new work"
	case !node.Ready:
		return api.CheckCritical, "Nomad's servers do not see the node as ready"
	}
	for _, driver := range node.UnhealthyDrivers {
		// Nomad detects its other drivers also on hosts that cannot run them.
		if driver == "docker" || driver == "podman" || slices.ContainsFunc(s.Allocs, func(a drain.Alloc) bool { return a.UsesDriver(driver) }) {
			return api.CheckWarning, "the node is in service, but its " + driver + " driver is unhealthy"
		}
	}
	return api.CheckPassing, "the node is in service"
}

func (s State) armed() (api.Level, string) {
	if why := s.stale(s.Examined, findingsLimit, "the host has not been examined yet", "the host has not been examined"); why != "" {
		return api.CheckCritical, why
	}
	findings := slices.DeleteFunc(slices.Clone(s.Report.Findings), func(f api.Finding) bool { return !f.Disarms() })
	switch trouble := s.serverTrouble(); {
	case len(findings) > 0 && findings[0].Severity == api.Critical:
		return api.CheckCritical, describe(findings)
	case trouble != "":
		return api.CheckCritical, trouble
	case len(findings) > 0:
		return api.CheckWarning, describe(findings)
	}
	return api.CheckPassing, "the next shutdown will be held and drained"
}

func describe(findings []api.Finding) string {
	return fmt.Sprintf("%s: %s%s; run `drainhold doctor`", findings[0].Code, findings[0].Message, more(len(findings)-1))
}

func more(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" (and %d more)", n)
}

// Outstanding is the rules' list of what keeps the node from being clear. The
// snapshot is a cached one, so they judge its age again.
func (s State) Outstanding() []drain.Outstanding {
	if len(s.Snapshot.Outstanding) > 0 {
		return s.Snapshot.Outstanding
	}
	freshness := s.Freshness
	freshness.OutOfService = max(freshness.OutOfService, s.Changed)
	return freshness.Doubts(s.Now)
}

// drained never warns: people power a host off on its word.
func (s State) drained() (api.Level, string) {
	switch left, trouble := s.Outstanding(), s.serverTrouble(); {
	case s.Snapshot.Drain != nil:
		return api.CheckCritical, "a drain is under way"
	case trouble != "":
		return api.CheckCritical, trouble
	case len(left) > 0:
		what := left[0].What
		if left[0].State == drain.Unknown {
			what = left[0].Source + " is unknown: " + what
		}
		if left[0].Alloc != nil {
			what = left[0].Alloc.String() + ": " + what
		}
		return api.CheckCritical, what + more(len(left)-1)
	case slices.ContainsFunc(s.Snapshot.Rows, func(row drain.Row) bool { return row.Ignored }):
		return api.CheckPassing, "the node is clear, system jobs ignored"
	}
	return api.CheckPassing, "the node is clear"
}
