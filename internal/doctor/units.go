package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

// drainhold's units.
const (
	AgentUnit = "drainhold.service"
	HoldUnit  = "drainhold-hold.service"
	SweepUnit = "drainhold-sweep.service"
	BootUnit  = "drainhold-boot.service"
)

// OwnUnits lists them.
func OwnUnits() []string { return []string{AgentUnit, HoldUnit, SweepUnit, BootUnit} }

func (e *examination) units() {
	unheld := e.unlessLocked(api.Critical)
	s := e.System
	switch tooOld := port.CheckSystemd(e.InForce.Version); {
	case tooOld != nil:
		e.fail(api.SystemdTooOld, api.Critical, tooOld, "")
		return
	case s.Err != nil:
		e.find(api.SystemdUnreachable, unheld, "drainhold's units cannot be checked: "+s.Err.Error(),
			"run drainhold on a host with systemd; without it, run `drainhold drain` before each shutdown")
		return
	case !s.Units[HoldUnit].Loaded:
		e.find(api.UnitsMissing, unheld, HoldUnit+" is not installed or is masked, so a shutdown that bypasses the delay lock is not held",
			"install drainhold's package, or run `systemctl unmask "+HoldUnit+"`, which removes /etc/systemd/system/"+HoldUnit)
	default:
		e.unitStates()
		e.order()
		e.inForce()
	}
	e.lock()
	e.slices()
}

// locked reports whether the delay lock can hold a whole drain.
func (e *examination) locked() bool {
	return e.Service && e.LockErr == nil && e.System.DelayCap >= e.Settings.Timeout
}

// unlessLocked ranks a fault that the delay lock alone makes up for in an ordinary shutdown.
func (e *examination) unlessLocked(severity api.Severity) api.Severity {
	if e.locked() {
		return api.Warning
	}
	return severity
}

func (e *examination) unitStates() {
	units := e.System.Units
	if !e.Service {
		e.find(api.AgentNotRunning, api.Critical, "the agent is not running, so no delay lock is held and the node does not return to service after boot",
			"run `systemctl enable --now "+AgentUnit+"`; if it fails, "+seeLog)
	}
	switch hold, sweep := units[HoldUnit], units[SweepUnit]; {
	case hold.State != "active":
		e.find(api.UnitInactive, api.Critical, HoldUnit+" is "+hold.State+", so a shutdown that bypasses or outlasts the delay lock is not held",
			"run `systemctl enable --now "+HoldUnit+"`")
	// systemd does not start a unit into a cycle.
	case sweep.State != "active" && (e.InForce.Cycle == nil || !slices.Contains(e.InForce.Cycle.Units, SweepUnit)):
		e.find(api.UnitInactive, api.Warning, SweepUnit+" is "+sweep.State+", so nothing stops the tasks in order if Nomad's servers cannot be reached",
			"run `systemctl start "+armUnit+"`; if the sweep is masked, remove /etc/systemd/system/"+SweepUnit+" first")
	}

	var disabled []string
	for _, name := range []string{AgentUnit, HoldUnit, BootUnit} {
		// The cure of one that is not running enables it too.
		running := name == BootUnit || (name == AgentUnit && e.Service) || (name == HoldUnit && units[name].State == "active")
		if running && units[name].FileState == "disabled" {
			disabled = append(disabled, name)
		}
	}
	if len(disabled) > 0 {
		e.find(api.UnitDisabled, api.Warning, strings.Join(disabled, " and ")+" will not start at the next boot", "run `systemctl enable "+strings.Join(disabled, " ")+"`")
	}
}

func (e *examination) order() {
	s := e.System
	switch named := s.Units[e.Settings.NomadUnit].Name; {
	case s.Nomad == "" && e.Host != nil && e.NomadErr == nil && s.Units[e.Settings.NomadUnit].State != "active":
		e.find(api.NomadNotAService, api.Warning, "Nomad's client answers, but "+e.Settings.NomadUnit+" is not running, so a shutdown may stop Nomad before the drain has ended",
			"run Nomad as a systemd service, and name that in nomad.unit, in /etc/drainhold/drainhold.hcl")
	case s.Nomad == "":
	case !systemService(s.Nomad):
		e.find(api.NomadNotAService, api.Warning, "Nomad's client runs in "+s.Nomad+" and not as a service, so a shutdown may stop it before the drain has ended",
			"run Nomad as a systemd service")
	case s.Nomad != named:
		cure := fmt.Sprintf("set nomad { unit = %q }", s.Nomad)
		if steps := e.misordered(s.Nomad, true); len(steps) > 0 {
			cure += ", and " + dropIns(steps)
		}
		e.find(api.NomadUnitDiffers, api.Critical, "Nomad's client runs in "+s.Nomad+", but drainhold takes it to be "+e.Settings.NomadUnit, cure)
	default:
		e.orderAgainst(s.Nomad, api.Critical, true)
		e.bootOrder()
	}
	if s.Wrapper != "" && systemService(s.Nomad) {
		e.find(api.NomadNotAService, api.Warning, s.Nomad+" runs Nomad under "+s.Wrapper+", so its stop may leave Nomad running, and the sweep then does nothing",
			"have the wrapper start Nomad with `exec`, or set ExecStart= to Nomad itself in "+etcFile(s.Nomad, ""))
	}
	if strings.HasSuffix(s.Docker, ".scope") {
		e.find(api.UnitOrder, api.Warning, "Docker runs in "+s.Docker+" and not as a service, so a shutdown may stop it during the drain or the sweep",
			"run it as a service, from /etc/systemd/system/docker.service if it has no unit")
	}
	e.orderAgainst(s.Containerd, api.Critical, false)
	e.orderAgainst(s.Docker, api.Critical, false)
	e.orderAgainst(s.Consul, api.Warning, false)
}

func (e *examination) orderAgainst(unit string, severity api.Severity, isNomad bool) {
	if !strings.HasSuffix(unit, ".service") {
		return
	}
	if steps := e.misordered(unit, isNomad); len(steps) > 0 {
		e.find(api.UnitOrder, severity, "drainhold's units are not ordered against "+unit+", so a shutdown may stop it during the drain or the sweep", dropIns(steps))
	}
}

// bootOrder leaves it to misordered's cure, if there is one, to name the line.
func (e *examination) bootOrder() {
	s := e.System
	if boot := s.Units[BootUnit]; boot.Loaded && !slices.Contains(boot.Before, s.Nomad) && len(e.misordered(s.Nomad, true)) == 0 {
		e.find(api.UnitOrder, api.Warning, s.Nomad+" does not wait for "+BootUnit+", so work that an interrupted sweep had stopped may count as done",
			dropIns([]string{orderStep("Before", s.Nomad, BootUnit)}))
	}
}

// misordered lists the lines that drainhold's units lack. Each must name the
// other directly, because order does not pass through an inactive unit.
func (e *examination) misordered(unit string, isNomad bool) (steps []string) {
	for _, name := range []string{AgentUnit, HoldUnit, SweepUnit} {
		own := e.System.Units[name]
		relation, neighbours := "After", own.After
		if isNomad && name == SweepUnit {
			relation, neighbours = "Before", own.Before
		}
		// The agent would only start later for it: the hold keeps those units running.
		if own.Loaded && !slices.Contains(neighbours, unit) && (isNomad || name != AgentUnit) {
			steps = append(steps, orderStep(relation, unit, name))
		}
	}
	if boot := e.System.Units[BootUnit]; isNomad && len(steps) > 0 && boot.Loaded && !slices.Contains(boot.Before, unit) {
		steps = append(steps, orderStep("Before", unit, BootUnit))
	}
	return steps
}

func orderStep(relation, other, own string) string {
	return relation + "=" + other + " to " + own + ", in " + etcFile(own, "")
}

func dropIns(steps []string) string {
	return "add under [Unit]: " + strings.Join(steps, "; ") + thenReload
}

func (e *examination) lock() {
	timeout, limit := e.Settings.Timeout, e.System.DelayCap
	switch {
	case e.Service && e.LockErr != nil:
		e.find(api.LockNotHeld, api.Warning, "no delay lock is held, so the drain would begin only once other services are stopping: "+e.LockErr.Error(),
			"check that dbus.service and systemd-logind.service run; the agent takes the lock by itself")
	case limit > 0 && limit < timeout:
		e.find(api.DelayCapShort, api.Warning, fmt.Sprintf("logind ends the delay lock after %s, and the drain may need %s; the rest of it would run while other services are stopping", brief(limit), brief(timeout)),
			fmt.Sprintf("set InhibitDelayMaxSec=%.0f or more under [Login] in %s, then run `systemctl kill -s HUP systemd-logind`", timeout.Seconds(), e.InForce.DelayFile))
	}
}

func (e *examination) slices() {
	severity := e.unlessLocked(api.Critical)
	for _, name := range e.System.Slices {
		if e.System.Units[name].StopsAtShutdown {
			e.find(api.SliceStopsEarly, severity, "Docker puts containers in "+name+", which systemd stops, with all of them, as soon as a shutdown is past the delay lock",
				"put DefaultDependencies=no, and no Conflicts=shutdown.target, under [Unit] in /etc/systemd/system/"+name+".d/drainhold.conf, then run `systemctl daemon-reload`")
		}
	}
}
