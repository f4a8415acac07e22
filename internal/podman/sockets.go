package podman

import (
	"fmt"
	"slices"
)

// RootEndpoint is the driver's default where Nomad runs as root.
const RootEndpoint = "unix:///run/podman/podman.sock"

// DefaultEndpoints gives the default socket of each user who now runs the driver.
func DefaultEndpoints() (endpoints []string) {
	for _, p := range named("nomad-driver-podman") {
		if status, err := p.NewStatus(); err == nil && status.UIDs[0] == 0 {
			endpoints = append(endpoints, RootEndpoint)
		} else if err == nil {
			endpoints = append(endpoints, fmt.Sprintf("unix:///run/user/%d/podman/podman.sock", status.UIDs[0]))
		}
	}
	slices.Sort(endpoints)
	return slices.Compact(endpoints)
}
