package health

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

const now = drain.Instant(time.Hour)

func ago(seconds int) drain.Instant { return now.Add(-time.Duration(seconds) * time.Second) }

// clearNode has evidence that is as old as it gets on a healthy host.
func clearNode() State {
	return State{
		Now: now, Stepped: ago(6), Examined: ago(30), Changed: ago(200), Snapshot: drain.Snapshot{Node: &drain.Node{Ready: true}},
		Freshness: drain.Freshness{Heard: ago(50), Read: ago(95), Looked: ago(35), OutOfService: ago(200)},
	}
}

func inService(s *State) {
	s.Snapshot.Node.Eligible, s.Snapshot.Outstanding = true, []drain.Outstanding{{What: "the node is eligible"}}
}

func finding(code api.Code, severity api.Severity) func(*State) {
	return func(s *State) { s.Report = api.NewDoctorReport(api.Finding{Code: code, Severity: severity}) }
}

func TestEachCheckJudgesItsOwnQuestion(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*State)
		// want has the exit codes of live, ready, armed and drained.
		want [4]int
	}{
		"clear":                 {func(*State) {}, [4]int{0, 2, 0, 0}},
		"in service":            {inService, [4]int{0, 0, 0, 2}},
		"a driver is unhealthy": {func(s *State) { inService(s); s.Snapshot.Node.UnhealthyDrivers = []string{"docker"} }, [4]int{0, 1, 0, 2}},
		"an unused one is":      {func(s *State) { inService(s); s.Snapshot.Node.UnhealthyDrivers = []string{"exec"} }, [4]int{0, 0, 0, 2}},
		"a used one is": {func(s *State) {
			inService(s)
			s.Snapshot.Node.UnhealthyDrivers, s.Allocs = []string{"exec"}, []drain.Alloc{{Tasks: []drain.Task{{Driver: "exec"}}}}
		}, [4]int{0, 1, 0, 2}},
		"the node is down":       {func(s *State) { inService(s); s.Snapshot.Node.Ready = false }, [4]int{0, 2, 0, 2}},
		"a drain has just begun": {func(s *State) { inService(s); s.Snapshot.Drain = &drain.Progress{} }, [4]int{0, 2, 0, 2}},
		"before the verdict":     {func(s *State) { s.Snapshot.Drain = &drain.Progress{} }, [4]int{0, 2, 0, 2}},
		"just started":           {func(s *State) { *s = State{Now: now} }, [4]int{2, 2, 2, 2}},
		"the loop hangs":         {func(s *State) { s.Stepped = ago(16) }, [4]int{2, 2, 2, 2}},
		"no answer yet":          {func(s *State) { s.Snapshot.Node = nil }, [4]int{0, 2, 2, 2}},
		"Nomad fails":            {func(s *State) { s.NomadErr = errors.New("refused") }, [4]int{0, 2, 2, 2}},
		"the servers hang":       {func(s *State) { s.Freshness.Heard = ago(61) }, [4]int{0, 2, 2, 2}},
		"they hang in service":   {func(s *State) { inService(s); s.Freshness.Heard = ago(61) }, [4]int{0, 2, 2, 2}},
		"a witness is unasked":   {func(s *State) { s.Freshness.Looked = 0 }, [4]int{0, 2, 0, 2}},
		"a witness hangs":        {func(s *State) { s.Freshness.Looked = ago(46) }, [4]int{0, 2, 0, 2}},
		"during a resume":        {func(s *State) { s.Changed = drain.Never }, [4]int{0, 2, 0, 2}},
		"just after a resume":    {func(s *State) { s.Changed = ago(1) }, [4]int{0, 2, 0, 2}},
		"just made ineligible":   {func(s *State) { s.Freshness.OutOfService = ago(1) }, [4]int{0, 2, 0, 2}},
		"the findings are old":   {func(s *State) { s.Examined = ago(91) }, [4]int{0, 2, 2, 0}},
		"a critical finding":     {finding(api.UnitInactive, api.Critical), [4]int{0, 2, 2, 0}},
		"a warning":              {finding(api.LockNotHeld, api.Warning), [4]int{0, 2, 1, 0}},
		"a note":                 {finding(api.CapabilityOptional, api.Info), [4]int{0, 2, 0, 0}},
		"a webhook fails":        {finding(api.WebhookFailing, api.Warning), [4]int{0, 2, 0, 0}},
	} {
		state := clearNode()
		c.change(&state)
		for i, check := range api.CheckNames() {
			if result, _ := state.Check(check); result.Level.ExitCode() != c.want[i] {
				t.Errorf("%s: %s, want exit code %d", name, result, c.want[i])
			}
		}
	}
}

func TestAResultIsOneShortLineOfText(t *testing.T) {
	state := clearNode()
	state.Snapshot.Outstanding = []drain.Outstanding{{Alloc: &drain.Ref{Job: "a\n\x1b[2J"}, What: strings.Repeat("é", 9000)}}
	result, _ := state.Check("drained")
	if line := result.String(); strings.ContainsAny(line, "\n\x1b") || len(line) > 2000 || !strings.HasPrefix(line, `drained critical: a\n\x1b[2J`) {
		t.Errorf("the line is %q", line)
	}
}
