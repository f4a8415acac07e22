package doctor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/internal/port"
)

// These are the rankings and cures that the guests' scenarios do not reach.
func TestWhatIsInForceIsRankedAndCuredUnderEtc(t *testing.T) {
	forced := func(f *Facts) {
		f.InForce.Terms = map[string]port.Terms{"reboot.target": {Loaded: true, JobTimeout: time.Minute, JobAction: "reboot-force"}}
	}
	for name, c := range map[string]struct {
		change     func(*Facts)
		want, cure string
	}{
		"a forced reboot and a short lock": {
			func(f *Facts) { forced(f); f.System.DelayCap = 0 }, "critical time_limit_short", "/etc/systemd/system/reboot.target.d/zz-drainhold.conf",
		},
		"a target's timeout with no action": {func(f *Facts) {
			f.InForce.Terms = map[string]port.Terms{"final.target": {Loaded: true, JobTimeout: time.Minute, JobAction: "none"}}
		}, "", ""},
		"a cycle in another package's drop-in": {func(f *Facts) {
			f.InForce.Cycle = &port.Cycle{Units: []string{"a.service", "b.service"}, Unit: "a.service", Line: "After=b.service", File: "/lib/systemd/system/a.service.d/x.conf"}
		}, "warning ordering_cycle", "to /etc/systemd/system/a.service.d/x.conf and remove After=b.service"},
		"a unit that stops containers after the sweep": {func(f *Facts) {
			f.InForce.Rivals = []port.Rival{{Deed: port.StopsTasks, Unit: "late.service"}}
			sweep := f.System.Units[SweepUnit]
			sweep.After = append(sweep.After, "late.service")
			f.System.Units[SweepUnit] = sweep
		}, "", ""},
		"files that were not read": {func(f *Facts) {
			f.InForce.Terms = map[string]port.Terms{"nomad.service": {Loaded: true, AtBoot: true, Stale: true}}
		}, "info units_changed", "daemon-reload"},
		"a reading that failed":     {func(f *Facts) { f.InForce.Err = errors.New("slow") }, "warning systemd_unreachable", "again"},
		"Nomad as a user's service": {func(f *Facts) { f.System.Nomad = "user@1000.service" }, "warning nomad_not_a_service", "service"},
		"Nomad under a script":      {func(f *Facts) { f.System.Wrapper = "run-nomad.sh" }, "warning nomad_not_a_service", "`exec`"},
		"Nomad in a unit that was not found": {func(f *Facts) {
			f.System.Nomad, f.System.Units["nomad.service"] = "", port.Placement{Name: "nomad.service"}
		}, "warning nomad_not_a_service", "nomad.unit"},
		"a Podman socket that is not enabled": {func(f *Facts) {
			f.System.Podman, f.InForce.Terms = []string{"podman.service"}, map[string]port.Terms{"podman.service": {Loaded: true}}
		}, "warning unit_disabled", "enable podman.socket"},
		"a copy of the hold that does not arm": {func(f *Facts) {
			f.InForce.Terms = map[string]port.Terms{armUnit: {Loaded: true}, HoldUnit: {Loaded: true, AtBoot: true, Hooks: []string{"stop"}, NotifyAccess: "all"}}
			hold := f.System.Units[HoldUnit]
			hold.StopsAtShutdown = true
			f.System.Units[HoldUnit] = hold
		}, "warning unit_disabled", "Wants=drainhold-arm.service"},
		"Docker started by hand": {func(f *Facts) { f.System.Docker = "session-1.scope" }, "warning unit_order", "/etc/systemd/system/docker.service"},
		"rootless Docker":        {func(f *Facts) { f.System.Docker = "user@1000.service" }, "critical unit_order", "/etc/systemd/system/drainhold-sweep.service.d/"},
	} {
		facts := healthy()
		c.change(&facts)
		var got, cures []string
		for _, f := range Examine(facts).Findings {
			got, cures = append(got, string(f.Severity)+" "+string(f.Code)), append(cures, f.Cure)
		}
		if strings.Join(got, ", ") != c.want || !strings.Contains(strings.Join(cures, ""), c.cure) {
			t.Errorf("%s gives %q with the cures %q", name, got, cures)
		}
	}
}
