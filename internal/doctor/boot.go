package doctor

import (
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/api"
)

func (e *examination) cycle() {
	c := e.InForce.Cycle
	if c == nil {
		return
	}
	severity := api.Warning
	if slices.ContainsFunc(e.System.services(e.Settings.NomadUnit), func(unit string) bool { return slices.Contains(c.Units, unit) }) {
		severity = api.Critical
	}
	cure := "put DefaultDependencies=no under [Unit] in " + etcFile(c.Units[0], "") + thenReload
	if c.File != "" {
		cure = remove(c.Line, c.Unit, c.File)
	}
	e.find(api.OrderingCycle, severity, "these units are ordered in a cycle, so at a boot or a shutdown systemd skips one of them: "+
		strings.Join(c.Units, " before ")+" before "+c.Units[0], cure)
}

// nextBoot finds what unitStates cannot see in a unit's own state.
func (e *examination) nextBoot() {
	s := e.System
	type need struct{ unit, so string }
	needs := []need{
		{s.nomadUnit(e.Settings.NomadUnit), "the node does not return"},
		{s.Docker, "the node's return waits for it"},
		{AgentUnit, "the node does not return"},
		{HoldUnit, "a shutdown that bypasses the delay lock is not held"},
		{armUnit, "the sweep does not run, and the hold waits for Docker and Consul to start"},
		{BootUnit, "a sweep that was cut off is not finished"},
	}
	for _, unit := range s.Podman {
		needs = append(needs, need{unit, "the node's return waits for it"})
	}
	for _, c := range needs {
		terms, known := e.InForce.Terms[c.unit]
		// The hold pulls the arm unit in, and unitStates reports on our disabled units.
		told := (c.unit == armUnit && terms.Loaded && !e.InForce.Terms[HoldUnit].AtBoot) || (slices.Contains(OwnUnits(), c.unit) && s.Units[c.unit].FileState == "disabled")
		absent := !terms.Loaded && ((c.unit == AgentUnit && !e.Service) || (c.unit == s.nomadUnit(e.Settings.NomadUnit) && s.Nomad == ""))
		if !known || terms.AtBoot || told || absent {
			continue
		}
		cure := "run `systemctl enable " + c.unit + "`, which links it under /etc/systemd/system, and check that `systemctl get-default` leads to it"
		switch c.unit {
		case armUnit:
			cure = dropIns([]string{orderStep("Wants", armUnit, HoldUnit)})
		case "podman.service":
			cure = "run `systemctl enable podman.socket`, which links it under /etc/systemd/system"
		}
		if !terms.Loaded {
			cure = "install it, or run `systemctl unmask " + c.unit + "`, which removes /etc/systemd/system/" + c.unit
		}
		e.find(api.UnitDisabled, api.Warning, c.unit+" will not start at the next boot, so "+c.so, cure)
	}

	if dir := e.InForce.VolatileDir; dir != "" {
		e.find(api.JournalVolatile, api.Warning, "the journal's directory, "+dir+", is in memory, so after a boot the node does not return",
			"mount a disk there in /etc/fstab, or set DRAINHOLD_STATE_DIR in "+e.InForce.Environment.File)
	}

	stale := slices.DeleteFunc(s.services(e.Settings.NomadUnit), func(unit string) bool { return !e.InForce.Terms[unit].Stale })
	if len(stale) > 0 {
		e.find(api.UnitsChanged, api.Info, "systemd has not read the changed files of "+some(stale)+", so the next boot may differ from what was checked",
			"run `systemctl daemon-reload`, and then `drainhold doctor`")
	}
}
