package agent

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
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

const hostKey = journal.Host

var errNoLink = errors.New("the local Nomad client has not answered yet")

// link is the identified Nomad client, with all that depends on it.
type link struct {
	wiring.Link
	setup *wiring.Setup
	host  allocwatch.Host
	// dockerSeen is set if Docker has been in use since boot.
	dockerSeen atomic.Bool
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
	host, err := s.Nomad.Identify(identifyCtx)
	if err != nil {
		a.nomadFailed(err)
		if errors.Is(err, allocwatch.ErrWrongAgent) {
			a.post(a.detach)
		}
		return nil, err
	}
	var l *link
	err = a.call(ctx, func() {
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

func (a *Agent) nomadFailed(err error) {
	if a.ctx.Err() == nil && a.problems.set(nomadProblem, err) {
		a.log.Warn(text.Clean(err.Error()))
	}
}

func (a *Agent) attach(s *wiring.Setup, host allocwatch.Host) *link {
	a.detach()
	l := &link{setup: s, host: host, witnesses: map[string]witness.Witness{}, stopWatching: func() {}}
	l.ctx, l.cancel = context.WithCancel(a.ctx)
	seenIn, _ := dockerKey.Get(a.journal)
	l.dockerSeen.Store(seenIn == bootclock.BootID())
	l.Link = s.Link(host, wiring.InUse{Docker: l.dockerSeen.Load, Consul: func() bool { return l.Node.Facts().Consul }})
	var sources []drain.Source
	for _, w := range l.Witnesses {
		source := w.Source()
		l.witnesses[source.Name], sources = w, append(sources, source)
	}
	a.link.Store(l)
	a.machine.Configure(a.settings(), sources)
	a.machine.Refresh(bootclock.Now())
	if kept, _ := hostKey.Get(a.journal); kept != host {
		a.journal.Write(hostKey.Set(host))
	}
	a.log.Debug("found the local Nomad client", "node", host.NodeID, "version", text.Clean(host.Version))
	a.watch(l)
	return l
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
		l.Node.Follow(ctx, bootclock.Now, func(view drain.View, err error) {
			if err != nil {
				a.nomadFailed(err)
				a.post(func() { a.machine.ObserveFailure(err) })
				// Only the local agent's absence is mended by finding it again.
				if errors.Is(err, allocwatch.ErrNoAgent) || errors.Is(err, allocwatch.ErrNoNode) {
					a.requestRelink()
				}
				return
			}
			a.post(func() {
				if ctx.Err() == nil {
					a.problems.set(nomadProblem, nil)
					a.machine.Observe(bootclock.Now(), view)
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
	retry := firstIdentifyRetry
	for {
		_, err := a.connect(a.ctx)
		if err != nil {
			// A refusal costs the servers a request each time.
			longest := lastIdentifyRetry
			if _, running := a.cachedDrain(); errors.Is(err, drain.ErrRefused) && !running {
				longest *= 4
			}
			if a.sleep(a.ctx, retry/2+rand.N(retry/2)) != nil {
				return
			}
			retry = min(2*retry, longest)
			continue
		}
		retry = firstIdentifyRetry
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
