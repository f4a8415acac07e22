package wiring

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/podman"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/witness"
)

// withPodmanDefault notes the driver's default socket where that is a user's.
// It depends on who runs the driver, which the sweep can no longer see.
func withPodmanDefault(host port.Host, err error) (port.Host, error) {
	if err == nil && host.PodmanEndpoints == "" {
		if found := strings.Join(podman.DefaultEndpoints(sync.OnceValue(func() uint64 { return userOf(host) })), "\n"); found != podman.RootEndpoint {
			host.PodmanEndpoints = found
		}
	}
	return host, err
}

// userOf goes by who owns the client's records. Failing that, it is the caller.
func userOf(host port.Host) uint64 {
	path := filepath.Join(host.StateDir, "state.db")
	if info, err := bounded.Get(path, lookWait, func() (fs.FileInfo, error) { return os.Stat(path) }); err == nil {
		return uint64(info.Sys().(*syscall.Stat_t).Uid)
	}
	return uint64(os.Geteuid())
}

func podmanEndpoints(host port.Host) []string {
	if host.PodmanEndpoints == "" {
		return []string{podman.RootEndpoint}
	}
	return strings.Split(host.PodmanEndpoints, "\n")
}

func newPodman(host port.Host, inUse func() bool) *podman.Podman {
	return podman.New(podman.Config{Endpoints: podmanEndpoints(host), AllocDir: host.AllocDir, KeepExited: host.PodmanKeepsContainers, InUse: inUse})
}

// Podman is the runtime of a host's Podman tasks.
type Podman struct {
	*podman.Podman
	Endpoints []string
	// HasSocket is set if any of them exists.
	HasSocket bool
}

func linkPodman(host port.Host, inUse func() bool) Podman {
	p := Podman{Podman: newPodman(host, inUse), Endpoints: podmanEndpoints(host)}
	p.HasSocket = slices.ContainsFunc(p.Endpoints, func(endpoint string) bool { return socketOf(endpoint) != "" })
	return p
}

// witness gives way to a plugin called "podman". No plugin's name has a slash.
func (p Podman) witness(plugins []config.Plugin) witness.Witness {
	name := port.PodmanDriver
	if slices.ContainsFunc(plugins, func(plugin config.Plugin) bool { return plugin.Name == name }) {
		name += "/driver"
	}
	return renamed{p.Podman, name, basisOf(p.Endpoints...)}
}
