package doctor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drainhold/drainhold/internal/api"
)

const (
	// hookSlack is how long a hook may outlast the shutdown's timeout.
	hookSlack = 15 * time.Second
	// firstExtension is how long a hook may take to begin extending its stop timeout.
	firstExtension = 20 * time.Second
)

// ownTerms finds the drop-ins that keep a hook from running to its end.
func (e *examination) ownTerms() {
	for _, c := range []struct {
		unit, hook string
		severity   api.Severity
	}{{HoldUnit, "stop", api.Critical}, {SweepUnit, "sweep", api.Warning}} {
		terms := e.InForce.Terms[c.unit]
		limited := terms.StopTimeout > 0 && terms.StopTimeout < e.Settings.Timeout+hookSlack
		switch {
		case !terms.Loaded:
		case !slices.Contains(terms.Hooks, c.hook):
			e.find(api.UnitAltered, c.severity, c.unit+" does not run `drainhold hook "+c.hook+"`", e.set(c.unit, "Service", "ExecStop", "/usr/bin/drainhold hook "+c.hook))
		case !e.System.Units[c.unit].StopsAtShutdown:
			e.find(api.UnitAltered, c.severity, "a shutdown does not stop "+c.unit+", so its hook does not run", e.set(c.unit, "Unit", "Conflicts", "shutdown.target"))
		case len(terms.StopsWith) > 0:
			file := firstOf(terms.Files, "PartOf", "BindsTo", "Requisite", "Requires")
			e.find(api.UnitAltered, api.Warning, c.unit+" stops for good when "+some(terms.StopsWith)+" does",
				"keep only After= for that unit in "+etcFile(c.unit, file)+thenReload)
		case limited && terms.NotifyAccess != "exec" && terms.NotifyAccess != "all":
			e.find(api.TimeLimitShort, e.unlessLocked(c.severity), "systemd kills the hook of "+c.unit+" after "+brief(terms.StopTimeout)+", because it may not ask for more time",
				e.set(c.unit, "Service", "NotifyAccess", "exec"))
		case limited && terms.StopTimeout < firstExtension:
			e.find(api.TimeLimitShort, e.unlessLocked(c.severity), "systemd may kill the hook of "+c.unit+" after "+brief(terms.StopTimeout)+", before it has asked for more time",
				e.set(c.unit, "Service", "TimeoutStopSec", "60"))
		}
	}
}

func firstOf(files map[string]string, settings ...string) string {
	for _, name := range settings {
		if file := files[name]; file != "" {
			return file
		}
	}
	return ""
}

// jobLimits finds the limits that no hook can extend. A job's clock also runs while it waits for the hold.
func (e *examination) jobLimits() {
	need := e.Settings.Timeout + hookSlack
	for _, unit := range slices.Sorted(maps.Keys(e.InForce.Terms)) {
		terms, hooked := e.InForce.Terms[unit], unit == HoldUnit || unit == SweepUnit
		name, limit := "JobTimeoutSec", terms.JobTimeout
		if hooked && terms.RunningTimeout > 0 && (limit == 0 || terms.RunningTimeout < limit) {
			name, limit = "JobRunningTimeoutSec", terms.RunningTimeout
		}
		outcome := "gives up on stopping " + unit + " in order"
		if terms.JobAction != "" && terms.JobAction != "none" {
			outcome = "ends the wait for " + unit + " with " + terms.JobAction
		} else if !hooked && unit != e.System.nomadUnit(e.Settings.NomadUnit) {
			continue
		}
		if limit > 0 && limit < need {
			e.find(api.TimeLimitShort, e.unlessLocked(api.Critical), fmt.Sprintf("after %s systemd %s, and a shutdown may need %s", brief(limit), outcome, brief(need)), e.set(unit, "Unit", name, "30min"))
		}
	}
}
