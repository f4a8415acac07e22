package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/port"
)

// podmanKey is the last boot in which Nomad's Podman was seen. Nomad calls a
// Podman whose service is dead undetected, though its containers run on.
const podmanKey journal.Key[string] = "podman"

// podmanProbe leaves the service time to start.
const podmanProbe = 5 * time.Second

// usesPodman reports whether Nomad has used Podman since boot.
func (l *link) usesPodman() bool {
	facts := l.Node.Facts()
	return l.podmanSeen.Load() || slices.Contains(facts.Detected, port.PodmanDriver) ||
		(slices.Contains(facts.Loaded, port.PodmanDriver) && l.Podman.HasSocket)
}

// notePodman runs in the loop. From the first sight of Podman on it keeps the
// service running, which nothing could start once the host is stopping.
func (a *Agent) notePodman(l *link, seenIn string) {
	if l.podmanSeen.Load() || (seenIn != a.clock.Boot() && !l.usesPodman()) {
		return
	}
	l.podmanSeen.Store(true)
	if seenIn != a.clock.Boot() {
		a.journal.Write(podmanKey.Set(a.clock.Boot()))
	}
	a.tasks.Go(func() { l.Podman.KeepAwake(l.ctx) })
}

// awaitPodman is a check before the return, if Podman was among the healthy drivers.
func (l *link) awaitPodman(ctx context.Context, drivers []string) error {
	if !slices.Contains(drivers, port.PodmanDriver) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, podmanProbe)
	defer cancel()
	if _, err := l.Podman.Containers(ctx, nil); err != nil {
		return fmt.Errorf("Podman (%w)", err) //nolint:staticcheck // A name.
	}
	return nil
}
