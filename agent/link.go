package agent

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/wiring"
	"github.com/drainhold/drainhold/witness"
)

const (
	identifyTimeout = 10 * time.Second
	// identifyEvery notices a client whose settings changed without an error in between.
	identifyEvery      = 5 * time.Minute
	firstIdentifyRetry = 250 * time.Millisecond
	lastIdentifyRetry  = 5 * time.Second
)

// dockerKey is the last boot in which Nomad's Docker was seen. Its containers can
// outlive both the daemon and Nomad's knowledge of it, but not the boot.
const dockerKey journal.Key[string] = "docker"

var errNoLink = errors.New("the local Nomad client has not answered yet")

// link is the identified Nomad client, with all that depends on it.
type link struct {
	wiring.Link
	setup *setup
	host  port.Host
	// saved is set once the journal has the host.
	saved bool
	// dockerSeen is set if Docker has been in use since boot.
	dockerSeen atomic.Bool
	podmanSeen atomic.Bool
	witnesses  map[string]witness.Witness
	// ctx ends when the link is replaced, and stopWatching ends its blocking queries.
	ctx          context.Context
	cancel       context.CancelFunc
	stopWatching context.CancelFunc
}

// connect identifies the local client now, and returns the link to it.
func (a *Agent) connect(ctx context.Context) (*link, error) {
	s := a.setup.Load()
	identifyCtx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	host, err := s.Identify(identifyCtx)
	a.orderUnits(s)
	if err != nil {
		a.complain(nomadProblem, err)
		if errors.Is(err, port.ErrWrongAgent) {
			a.post(a.detach)
		}
		return nil, err
	}
	var l *link
	err = a.change(ctx, func() {
		if l = a.link.Load(); s == a.setup.Load() && (l == nil || l.host != host || l.setup != s) {
			l = a.attach(s, host)
		} else if l != nil && a.problems.get(nomadProblem) != nil {
			// The client is back; its watchers need not sit out their back-off.
			a.watch(l)
		}
	})
	if err == nil && l == nil {
		err = errNoLink
	}
	return l, err
}

func (a *Agent) attach(s *setup, host port.Host) *link {
	a.detach()
	l := &link{setup: s, host: host, witnesses: map[string]witness.Witness{}, stopWatching: func() {}}
	l.ctx, l.cancel = context.WithCancel(a.ctx)
	seenIn, _ := dockerKey.Get(a.journal)
	l.dockerSeen.Store(seenIn == a.clock.Boot())
	l.Link = s.Link(host, wiring.InUse{Docker: l.dockerSeen.Load, Podman: l.usesPodman, Consul: func() bool { return a.consulSeen.Load() || l.Node.Facts().Consul }})
	podmanSeenIn, _ := podmanKey.Get(a.journal)
	a.notePodman(l, podmanSeenIn)
	for _, w := range l.Witnesses {
		l.witnesses[w.Source().Name] = w
	}
	a.link.Store(l)
	a.introduce(l)
	a.log.Debug("found the local Nomad client", "node", host.NodeID, "version", text.Clean(host.Version))
	a.watch(l)
	return l
}

// introduce tells the rules of a link.
func (a *Agent) introduce(l *link) {
	var sources []drain.Source
	for _, w := range l.Witnesses {
		sources = append(sources, w.Source())
	}
	a.life.Attach(l.host.NodeID, a.settings(l.host), sources)
}

// noteSystemsInUse runs in the loop.
func (a *Agent) noteSystemsInUse() {
	l := a.link.Load()
	if l == nil {
		return
	}
	a.notePodman(l, "")
	facts := l.Node.Facts()
	if facts.Consul {
		a.consulSeen.Store(true)
	}
	// A client that started while the daemon was dead has not detected it.
	if !l.dockerSeen.Load() && (slices.Contains(facts.Detected, "docker") || (slices.Contains(facts.Loaded, "docker") && l.DockerSocket)) {
		l.dockerSeen.Store(true)
		a.journal.Write(dockerKey.Set(a.clock.Boot()))
	}
}

// detach leaves the rules their witnesses, which then read as unknown.
func (a *Agent) detach() {
	if old := a.link.Swap(nil); old != nil {
		old.cancel()
	}
}

func (a *Agent) watch(l *link) {
	l.stopWatching()
	ctx, cancel := context.WithCancel(l.ctx)
	l.stopWatching = cancel
	a.tasks.Go(func() {
		l.Node.Follow(ctx, a.clock.Now, func(view drain.View, err error) {
			if err != nil {
				a.complain(nomadProblem, err)
				a.post(func() { a.life.ObserveFailure(err) })
				// Only the local agent's absence is mended by finding it again.
				if errors.Is(err, port.ErrNoAgent) || errors.Is(err, port.ErrNoNode) {
					a.requestRelink()
				}
				return
			}
			a.post(func() {
				switch {
				case ctx.Err() != nil:
				case view.Stirred:
					// It shows nothing of the servers' health.
					a.life.Rules().Observe(a.clock.Now(), view)
				default:
					a.problems.set(nomadProblem, nil)
					a.life.Observe(view, l.Node.Facts().Drivers)
				}
			})
		})
	})
}

func (a *Agent) requestRelink() {
	select {
	case a.relink <- struct{}{}:
	default:
	}
}

// stayLinked finds the local client, and finds it again whenever it has been away.
func (a *Agent) stayLinked() {
	retry := backoff.ExponentialBackOff{InitialInterval: firstIdentifyRetry * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	for {
		if _, err := a.connect(a.ctx); err != nil {
			// A refusal costs the servers a request each time.
			if retry.MaxInterval = lastIdentifyRetry * 3 / 4; errors.Is(err, drain.ErrRefused) && a.cached.Load().status.Drain == nil {
				retry.MaxInterval *= 4
			}
			if a.sleep(a.ctx, retry.NextBackOff()) != nil {
				return
			}
			continue
		}
		retry.Reset()
		if a.sleep(a.ctx, time.Second) != nil {
			return
		}
		select {
		case <-a.relink:
		case <-time.After(identifyEvery):
		case <-a.ctx.Done():
			return
		}
	}
}

// linked returns the link, or else why there is none.
func (a *Agent) linked() (*link, error) {
	if l := a.link.Load(); l != nil {
		return l, nil
	}
	if err := a.problems.get(nomadProblem); err != nil {
		return nil, err
	}
	return nil, errNoLink
}

// awaitNode waits for the link, since what an earlier process left is due before there is one.
func (a *Agent) awaitNode(ctx context.Context) (port.Node, port.Host, error) {
	_ = a.await(ctx, func() bool { _, err := a.linked(); return !errors.Is(err, errNoLink) })
	l, err := a.linked()
	if err != nil {
		return nil, port.Host{}, err
	}
	return l.Node, l.host, nil
}

// nomadIsGone reports whether an error means that waiting for Nomad is useless:
// nothing listens, and systemd is not starting it.
func (a *Agent) nomadIsGone(ctx context.Context, err error) bool {
	if !errors.Is(err, port.ErrNoAgent) {
		return false
	}
	unit, err := a.systemd.Inspect(ctx, a.setup.Load().Settings().NomadUnit)
	return err != nil || unit.Gone()
}
