package doctor

import (
	"context"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

const rebootTimer = "drainhold-reboot.timer"

// readLoneServer names a system whose only server is this host, if the timer would reboot it.
func readLoneServer(ctx context.Context, units port.Units, client *Client) string {
	if states, _ := units.States(ctx, rebootTimer); client == nil || states[rebootTimer] != "active" {
		return ""
	}
	systems, _ := client.Servers(ctx)
	for _, system := range systems {
		if len(system.Others) == 0 {
			return system.System
		}
	}
	return ""
}

func (e *examination) reboots() {
	if e.LoneServer != "" && !e.Settings.AllowDowntime {
		e.find(api.LoneServer, api.Warning, rebootTimer+" is on, but this host is the only "+e.LoneServer+" server, so `drainhold reboot` always refuses",
			"set fleet { allow_downtime = true } in /etc/drainhold/drainhold.hcl, or turn the timer off")
	}
}
