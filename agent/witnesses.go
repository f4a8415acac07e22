package agent

import (
	"slices"

	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
)

func (l *link) usesDocker() bool { return slices.Contains(l.Node.Facts().Drivers, "docker") }

// dockerKey is the last boot in which Nomad's Docker was seen. Its containers can
// outlive both the daemon and Nomad's knowledge of it, but not the boot.
const dockerKey journal.Key[string] = "docker"

// noteDocker runs in the loop.
func (a *Agent) noteDocker() {
	l := a.link.Load()
	if l == nil || l.dockerSeen.Load() {
		return
	}
	// A client that started while the daemon was dead has not detected it.
	facts := l.Node.Facts()
	if slices.Contains(facts.Detected, "docker") || (slices.Contains(facts.Loaded, "docker") && l.DockerSocket) {
		l.dockerSeen.Store(true)
		a.journal.Write(dockerKey.Set(bootclock.BootID()))
	}
}
