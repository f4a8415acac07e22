package podman

import (
	"fmt"
	"slices"
)

// RootEndpoint is the driver's default where Nomad runs as root.
const RootEndpoint = "unix:///run/podman/podman.sock"

// DefaultEndpoints gives the default socket of the driver that root now runs, or Nomad's user.
// That user is asked for only if a driver does not run as root.
func DefaultEndpoints(nomadUser func() uint64) (endpoints []string) {
	for _, p := range named("nomad-driver-podman") {
		if status, err := p.NewStatus(); err == nil && status.UIDs[0] == 0 {
			endpoints = append(endpoints, RootEndpoint)
		} else if err == nil && status.UIDs[0] == nomadUser() {
			endpoints = append(endpoints, fmt.Sprintf("unix:///run/user/%d/podman/podman.sock", status.UIDs[0]))
		}
	}
	slices.Sort(endpoints)
	return slices.Compact(endpoints)
}
