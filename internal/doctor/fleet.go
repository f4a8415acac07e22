package doctor

import (
	"cmp"
	"fmt"

	"github.com/drainhold/drainhold/internal/api"
)

// roll names what keeps the fleet's reboots from going on.
func (e *examination) roll() {
	told := map[string]bool{}
	for _, slot := range e.Roll.Slots {
		// A server holds two slots, and one release frees both.
		if slot.Gone() && !told[slot.NodeID] {
			told[slot.NodeID] = true
			e.fail(api.SlotOfGoneNode, api.Warning, slot.Trouble(), "")
		}
	}
	for _, pause := range e.Roll.Pauses {
		if pause.Group == api.WholeFleet || pause.Group == e.fleetGroup() {
			e.find(api.RollPaused, api.Info, pause.String(), "run `drainhold fleet continue` once the cause is mended")
		}
	}
}

func (e *examination) fleetGroup() string {
	return cmp.Or(e.Settings.FleetGroup, e.Host.Pool, "default")
}

// fleetExtras are the paths that a policy written for an earlier release may lack.
func (e *examination) fleetExtras() {
	grants, namespace := e.Token.Grants, e.Settings.FleetNamespace
	if grants == nil || !e.Host.AtLeast(1, 4) {
		return
	}
	add := func(loss, prefix, capabilities string) {
		e.find(api.CapabilityOptional, api.Info, fmt.Sprintf("the token may not read and write the variables under %s in namespace %q, so %s", prefix, namespace, loss),
			fmt.Sprintf(`none is needed; if wanted, add path "%s*" { capabilities = [%s] } to the variables block of that namespace; %s`, prefix, capabilities, seePolicy))
	}
	if !grants.AllowsVariable(namespace, api.NodesPrefix+e.Host.NodeID) {
		add("`drainhold fleet nodes` has no news of this node", api.NodesPrefix, `"read", "write", "list", "destroy"`)
	}
	if grants.AllowsVariable(namespace, api.FleetPrefix+e.fleetGroup()) && !grants.AllowsVariable(namespace, api.FleetPrefix+api.WholeFleet) {
		add("this node may heed only a `drainhold fleet pause` with -group", api.FleetPrefix, `"read", "write", "list"`)
	}
}
