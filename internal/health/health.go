// Package health answers the four health checks from an agent's cached state.
package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/text"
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

// longestLine stays far below the 4 KB of output that Consul keeps.
const longestLine = 500

// Names lists the checks.
func Names() []string { return []string{"live", "ready", "armed", "drained"} }

// Level is a check's outcome.
type Level string

// The levels, named as in Consul.
const (
	Passing  Level = "passing"
	Warning  Level = "warning"
	Critical Level = "critical"
)

// ExitCode is 0, 1 or 2. A level that is not known counts as critical.
func (l Level) ExitCode() int {
	if i := slices.Index([]Level{Passing, Warning}, l); i >= 0 {
		return i
	}
	return 2
}

// Result is the answer to a check.
type Result struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
}

// String gives one short line that is safe to print.
func (r Result) String() string {
	line := []rune(text.Clean(fmt.Sprintf("%s %s: %s", r.Check, r.Level, r.Message)))
	if len(line) > longestLine {
		return string(line[:longestLine]) + "..."
	}
	return string(line)
}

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
	Report   doctor.Report
	// Allocs were on the node then.
	Allocs []drain.Alloc
	Locked bool
}

// Check answers one of the checks, and reports false for any other name.
func (s State) Check(name string) (Result, bool) {
	judge, known := map[string]func() (Level, string){"live": s.live, "ready": s.ready, "armed": s.armed, "drained": s.drained}[name]
	if !known {
		return Result{}, false
	}
	level, message := s.live()
	if level == Passing {
		level, message = judge()
	}
	return Result{name, level, message}, true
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

func (s State) live() (Level, string) {
	if why := s.stale(s.Stepped, loopLimit, "the agent is starting", "the agent's loop has not run"); why != "" {
		return Critical, why
	}
	return Passing, "the agent's loop runs"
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

func (s State) ready() (Level, string) {
	node := s.Snapshot.Node
	switch trouble := s.serverTrouble(); {
	case s.Snapshot.Drain != nil:
		return Critical, "the node is draining"
	case trouble != "":
		return Critical, trouble
	case node.Draining:
		return Critical, "the node is draining"
	case !node.Eligible:
		return Critical, "the node is ineligible for new work"
	case !node.Ready:
		return Critical, "Nomad's servers do not see the node as ready"
	}
	for _, driver := range node.UnhealthyDrivers {
		// Nomad detects its other drivers also on hosts that cannot run them.
		if driver == "docker" || slices.ContainsFunc(s.Allocs, func(a drain.Alloc) bool { return a.UsesDriver(driver) }) {
			return Warning, "the node is in service, but its " + driver + " driver is unhealthy"
		}
	}
	return Passing, "the node is in service"
}

func (s State) armed() (Level, string) {
	if why := s.stale(s.Examined, findingsLimit, "the host has not been examined yet", "the host has not been examined"); why != "" {
		return Critical, why
	}
	findings := slices.DeleteFunc(slices.Clone(s.Report.Findings), func(f doctor.Finding) bool { return !f.Disarms() })
	switch trouble := s.serverTrouble(); {
	case len(findings) > 0 && findings[0].Severity == doctor.Critical:
		return Critical, describe(findings)
	case trouble != "":
		return Critical, trouble
	case len(findings) > 0:
		return Warning, describe(findings)
	}
	return Passing, "the next shutdown will be held and drained"
}

func describe(findings []doctor.Finding) string {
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
func (s State) drained() (Level, string) {
	switch left, trouble := s.Outstanding(), s.serverTrouble(); {
	case s.Snapshot.Drain != nil:
		return Critical, "a drain is under way"
	case trouble != "":
		return Critical, trouble
	case len(left) > 0:
		what := left[0].What
		if left[0].State == drain.Unknown {
			what = left[0].Source + " is unknown: " + what
		}
		if left[0].Alloc != nil {
			what = left[0].Alloc.String() + ": " + what
		}
		return Critical, what + more(len(left)-1)
	case slices.ContainsFunc(s.Snapshot.Rows, func(row drain.Row) bool { return row.Ignored }):
		return Passing, "the node is clear, system jobs ignored"
	}
	return Passing, "the node is clear"
}
