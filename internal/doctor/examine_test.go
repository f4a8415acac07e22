package doctor

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

func healthy() Facts {
	units := map[string]port.Placement{}
	for _, name := range append(OwnUnits(), "nomad.service") {
		units[name] = port.Placement{Name: name, Loaded: true, State: "active", After: []string{"nomad.service"}, Before: []string{"nomad.service"}}
	}
	return Facts{
		Now: time.Now(), Settings: port.Settings{Timeout: 5 * time.Minute, NomadUnit: "nomad.service", NodeMeta: true},
		Faults: Faults{Service: true}, Host: &port.Host{Version: "1.11.3"},
		Token:  Token{Grants: allocwatch.Access{Unrestricted: true}},
		System: System{Units: units, Nomad: "nomad.service", DelayCap: 5 * time.Minute},
	}
}

// The lab's scenarios provoke each finding for real. These are the rankings and
// overlaps that they do not reach.
func TestOneCauseGivesOneFindingOfTheRightSeverity(t *testing.T) {
	life := func(past, left time.Duration) Life { return Life{time.Now().Add(-past), time.Now().Add(left)} }
	refused, broken := fmt.Errorf("no: %w", drain.ErrRefused), errors.New("broken")
	for name, c := range map[string]struct {
		change func(*Facts)
		want   string
	}{
		"healthy":                    {func(*Facts) {}, ""},
		"an expired token":           {func(f *Facts) { f.Token.Life, f.NomadErr = life(time.Hour, -time.Second), refused }, "critical token_expiring"},
		"a token in its last minute": {func(f *Facts) { f.Token.Life = life(time.Hour, time.Minute) }, "critical token_expiring"},
		"a fresh token in a file":    {func(f *Facts) { f.Token.Life, f.Settings.TokenInFile = life(time.Hour, time.Hour), true }, ""},
		"a token that was not renewed": {
			func(f *Facts) { f.Token.Life, f.Settings.TokenInFile = life(9*time.Hour, time.Hour), true }, "warning token_expiring",
		},
		"an expired certificate": {
			func(f *Facts) {
				f.Certificates, f.NomadErr = []Certificate{{"c", true, life(time.Hour, -time.Second)}}, broken
			}, "critical certificate_expiring",
		},
		"a revoked token": {
			func(f *Facts) {
				f.NomadErr, f.Token, f.Problems = refused, Token{Err: refused}, map[string]error{"node_meta": refused}
			}, "critical token_refused",
		},
		"a cloud that is not watched": {func(f *Facts) { f.Settings.Cloud.Found = "aws" }, "info cloud_not_watched"},
		"another cloud's provider":    {func(f *Facts) { f.Settings.Cloud = port.CloudSettings{Found: "aws", Watched: "gcp"} }, "warning cloud_not_watched"},
		"auto on no cloud":            {func(f *Facts) { f.Settings.Cloud.Provider = "auto" }, "info cloud_not_watched"},
		"no systemd, but a lock":      {func(f *Facts) { f.System.Err = broken }, "warning systemd_unreachable"},
		"no systemd and no lock":      {func(f *Facts) { f.System.Err, f.LockErr = broken, broken }, "critical systemd_unreachable"},
		"Docker that no job uses":     {func(f *Facts) { f.Witnesses.Docker = broken }, "warning docker_unreachable"},
		"Consul that no job uses":     {func(f *Facts) { f.Witnesses.Consul = broken }, "info consul_unreachable"},
		"a token that cannot clear":   {func(f *Facts) { f.Witnesses.Consul = api.Problem{Code: api.ConsulCannotClear} }, "warning consul_cannot_clear"},
		"Docker with no containers":   {func(f *Facts) { f.Witnesses.NoContainers = broken }, "critical docker_not_nomads"},
		"Nomad without metadata":      {func(f *Facts) { f.Host.Version = "1.4.14" }, "info nomad_version"},
		"a fleet slot's trouble":      {func(f *Facts) { f.Problems = map[string]error{"slot": broken} }, "warning agent_problem"},
		"an advisory plugin": {func(f *Facts) {
			f.Witnesses.Plugins = []port.PluginState{{Name: "lb", Advisory: true, Err: broken}}
		}, "warning plugin_failing"},
		"a slice and no lock": {func(f *Facts) {
			f.LockErr, f.System.Slices, f.System.Units["a.slice"] = broken, []string{"a.slice"}, port.Placement{StopsAtShutdown: true}
		}, "critical slice_stops_early, warning lock_not_held"},
	} {
		facts := healthy()
		c.change(&facts)
		var got []string
		for _, f := range Examine(facts).Findings {
			got = append(got, string(f.Severity)+" "+string(f.Code))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s gives %q, want %q", name, got, c.want)
		}
	}
}

func TestACureComesFromAProblemAndNeverFromText(t *testing.T) {
	problem := api.Problemf("it is off").WithCure("flip the switch")
	for _, c := range []struct {
		err         error
		cause, cure string
	}{
		{problem, "it is off", "flip the switch"},
		{api.Within("no light", problem), "no light: it is off", "flip the switch"},
		{fmt.Errorf("no light: %w", problem), "no light: it is off; flip the switch", seeLog},
		{errors.New("it said; run away"), "it said; run away", seeLog},
	} {
		facts := healthy()
		facts.Problems = map[string]error{"lamp": c.err}
		if f := Examine(facts).Findings[0]; f.Message != c.cause || f.Cure != c.cure {
			t.Errorf("%q gives %+v", c.err, f)
		}
	}
}

func TestASliceStopsWithThoseAboveIt(t *testing.T) {
	for parent, want := range map[string][]string{"a-b.slice": {"a-b.slice", "a.slice"}, "/docker": nil} {
		if got := containerSlices(daemon{args: []string{"dockerd", "--cgroup-parent", parent}}, nil); !slices.Equal(got, want) {
			t.Errorf("%s gives %q, want %q", parent, got, want)
		}
	}
}

func TestTheManualHasEveryCode(t *testing.T) {
	source, sourceErr := os.ReadFile("../api/doctor.go")
	manual, manualErr := os.ReadFile("../../docs/health.md")
	codes := regexp.MustCompile(`Code = "(\w+)"`).FindAllSubmatch(source, -1)
	if err := errors.Join(sourceErr, manualErr); err != nil || len(codes) == 0 {
		t.Fatalf("found %d codes: %v", len(codes), err)
	}
	for _, code := range codes {
		if !strings.Contains(string(manual), "| `"+string(code[1])+"` |") {
			t.Errorf("docs/health.md has no row for %s", code[1])
		}
	}
}
