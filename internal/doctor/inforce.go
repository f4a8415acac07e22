package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

// armUnit starts the hold and the sweep early in a boot, and is inactive afterwards.
const armUnit = "drainhold-arm.service"

const thenReload = ", then run `systemctl daemon-reload`"

// nomadUnit falls back on the settings, since a cycle may have kept Nomad from starting.
func (s System) nomadUnit(named string) string {
	if s.Nomad != "" {
		return s.Nomad
	}
	return s.Units[named].Name
}

// services are those whose starts and stops a held shutdown and a return depend on.
func (s System) services(named string) []string {
	return slices.DeleteFunc(slices.Concat([]string{s.nomadUnit(named), s.Docker, s.Containerd, s.Consul, armUnit}, s.Podman, OwnUnits()),
		func(unit string) bool { return !systemService(unit) })
}

// systemService is false for a scope, and for a user's manager with all that it runs.
func systemService(unit string) bool {
	return strings.HasSuffix(unit, ".service") && !strings.HasPrefix(unit, "user@")
}

// renewInForce costs hundreds of calls, so it does not follow every probe.
func (x *examined) renewInForce(ctx context.Context, systemd port.Units, due bool) {
	f := &x.facts
	if services := f.System.services(f.Settings.NomadUnit); due || f.InForce.Err != nil || !slices.Equal(services, x.services) {
		f.InForce, x.services, x.inForceAt = systemd.InForce(ctx, services...), services, x.probedAt
	}
}

func (e *examination) inForce() {
	if err := e.InForce.Err; err != nil {
		e.find(api.SystemdUnreachable, api.Warning, "the units' order and time limits cannot be checked: "+err.Error(), "run `drainhold doctor` again")
		return
	}
	e.cycle()
	e.nextBoot()
	e.ownTerms()
	e.jobLimits()
	e.rivals()
	e.environment()
}

// etcFile is the file under /etc in which a unit's setting can be changed. from has it now.
func etcFile(unit, from string) string {
	if strings.HasPrefix(from, "/etc/") {
		return from
	}
	return "/etc/systemd/system/" + unit + ".d/zz-drainhold.conf"
}

func (e *examination) set(unit, section, name, value string) string {
	return fmt.Sprintf("set %s=%s under [%s] in %s%s", name, value, section, etcFile(unit, e.InForce.Terms[unit].Files[name]), thenReload)
}

// remove words the cure for a line that no drop-in can take back.
func remove(what, unit, file string) string {
	if strings.HasPrefix(file, "/etc/") {
		return "remove " + what + " from " + file + thenReload
	}
	own := "/etc/systemd/system/" + unit
	if _, dropIn, found := strings.Cut(file, unit+".d/"); found {
		own += ".d/" + dropIn
	}
	return "copy " + file + " to " + own + " and remove " + what + " there" + thenReload
}
