package doctor

import (
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

// rivals finds what else drains the node, stops its tasks or returns it.
func (e *examination) rivals() {
	for _, r := range e.InForce.Rivals {
		who, cure := r.Setting+" of "+r.Unit, "remove that command from "+r.File
		if !strings.HasPrefix(r.File, "/etc/") {
			cure = "take it back with an empty " + r.Setting + "= under [Service] in " + etcFile(r.Unit, "")
		}
		if cure += thenReload; r.Script != "" {
			who += ", in " + r.Script + ","
		}
		switch {
		case r.Deed == port.Drains:
			e.find(api.OtherDrain, api.Critical, who+" drains the node or makes it ineligible; drainhold takes that for an operator's doing, and does not return the node", cure)
		case r.Deed == port.Returns:
			e.find(api.OtherReturn, api.Warning, who+" makes the node eligible at boot, before drainhold's checks and even if an operator has drained it", cure)
		case !slices.Contains(e.System.Units[SweepUnit].After, r.Unit):
			e.find(api.OtherStop, api.Warning, who+" stops tasks during a shutdown, without their own order and times", cure)
		}
	}
	unit := e.System.nomadUnit(e.Settings.NomadUnit)
	if mode := e.InForce.Terms[unit].KillMode; mode == "control-group" || mode == "mixed" {
		e.find(api.OtherStop, api.Warning, unit+" has KillMode="+mode+", so its stop kills the executors and their tasks before the sweep can stop them in order",
			e.set(unit, "Service", "KillMode", "process"))
	}
}
