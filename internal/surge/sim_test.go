package surge

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

var (
	seeds    = flag.Int("seeds", 500, "how many histories to simulate")
	onlySeed = flag.Int("seed", -1, "simulate only this one")
)

const (
	tick = 250 * time.Millisecond
	// Things go wrong for a while, and then all is left to end.
	troubleFor = 2 * time.Minute
	endWithin  = 2 * time.Hour
)

var webRef = drain.Ref{Namespace: "default", Job: "shop", Group: web}

// sim is nodes that drain, crash and die, around a job whose owner keeps changing it.
type sim struct {
	rand    *rand.Rand
	now     drain.Instant
	cluster *cluster
	nodes   []*node
	later   []timer

	autoRevert, distinctHosts bool
	// lossy and meddling are the odds, out of 100, of a fault in a call and of a change by the owner in 2.5 s.
	lossy, meddling int

	log, broken []string
	seen        map[string]int
}

type timer struct {
	at drain.Instant
	do func()
}

type node struct {
	name string
	// keeper is nil while drainhold does not run.
	keeper         *Keeper
	wake           drain.Instant
	eligible, down bool

	drain string
	need  drain.SurgeNeed
	endAt drain.Instant
}

func (s *sim) in(most time.Duration) drain.Instant {
	return s.now.Add(time.Duration(s.rand.Int64N(int64(most))))
}

func (s *sim) odds(percent int) bool { return s.rand.IntN(100) < percent }

func (s *sim) logf(format string, args ...any) {
	s.log = append(s.log, fmt.Sprintf("%7.2f ", s.now.Sub(0).Seconds())+fmt.Sprintf(format, args...))
}

func (s *sim) breaks(format string, args ...any) {
	s.broken = append(s.broken, fmt.Sprintf(format, args...))
	s.logf("BROKEN: "+format, args...)
}

func TestSimulatedSurgesEndWithTheOwnersCount(t *testing.T) {
	seen := map[string]int{}
	for seed := range max(*seeds, *onlySeed+1) {
		if *onlySeed >= 0 && seed != *onlySeed {
			continue
		}
		if s := simulate(uint64(seed), seen); len(s.broken) > 0 {
			t.Fatalf("seed %d: %s\n%s", seed, s.broken[0], strings.Join(s.log, "\n"))
		}
	}
	t.Log(seen)
	for _, what := range []string{"ready", "obstacle", "undone by another node", "undone after a rollback", codeSurgeUndone, codeSurgeOvertaken} {
		if seen[what] == 0 && *onlySeed < 0 {
			t.Errorf("no history had %q", what)
		}
	}
}

func simulate(seed uint64, seen map[string]int) *sim {
	s := &sim{rand: rand.New(rand.NewPCG(seed, 0)), now: drain.Instant(time.Second), seen: seen}
	s.autoRevert, s.distinctHosts, s.lossy, s.meddling = s.odds(50), s.odds(25), 10*s.rand.IntN(3), 3*s.rand.IntN(3)
	count := 1 + s.rand.IntN(2)
	s.cluster = &cluster{sim: s, created: 1, index: 1, deployment: Succeeded,
		specs: []spec{{counts: map[string]int{web: count}, owned: map[string]int{web: count}, Version: Version{Stable: true}}}}
	for i := range 3 + s.rand.IntN(2) {
		s.nodes = append(s.nodes, &node{name: fmt.Sprint("node", i), keeper: &Keeper{}, eligible: true})
		if i < count {
			s.cluster.allocs = append(s.cluster.allocs, simAlloc{node: s.nodes[i].name, index: i})
		}
	}
	for ; s.now.Sub(0) < endWithin && len(s.broken) == 0; s.now = s.now.Add(s.stride()) {
		if s.now.Sub(0) < troubleFor {
			s.makeTrouble()
		} else if s.lossy = 0; s.atRest() {
			break
		}
		due := s.later
		s.later = nil
		for _, t := range due {
			if t.at <= s.now {
				t.do()
			} else {
				s.later = append(s.later, t)
			}
		}
		s.cluster.schedule()
		for _, n := range s.nodes {
			s.step(n)
		}
	}
	if newest := s.cluster.newest(); newest.counts[web] != newest.owned[web] || s.cluster.intent.exists() {
		s.breaks("the count ends as %d and the owner wants %d; the intent is %+v", newest.counts[web], newest.owned[web], s.cluster.intent)
	}
	return s
}

// stride hurries through the long waits at the end.
func (s *sim) stride() time.Duration {
	if s.now.Sub(0) > 3*troubleFor && len(s.later) == 0 {
		return 20 * tick
	}
	return tick
}

func (s *sim) atRest() bool {
	return len(s.later) == 0 && !s.cluster.intent.exists() && !s.cluster.outdated && s.cluster.deployment != Active &&
		!slices.ContainsFunc(s.nodes, func(n *node) bool { return n.drain != "" && n.keeper != nil })
}

func (s *sim) makeTrouble() {
	c := s.cluster
	if s.rand.IntN(1000) < s.meddling {
		s.meddle()
	}
	n := s.nodes[s.rand.IntN(len(s.nodes))]
	// The last node stays, to finish what the others leave.
	mortal := n != s.nodes[len(s.nodes)-1]
	switch luck := s.rand.IntN(1000); {
	case n.keeper == nil:
	case luck < 60 && n.drain == "" && mortal && c.healthy(func(a simAlloc) bool { return a.node == n.name }) > 0:
		n.drain, n.need, n.eligible, n.endAt, n.wake = fmt.Sprint(n.name, "@", int64(s.now)), drain.SurgeStart, false, s.in(3*time.Minute), 0
		s.logf("%s drains", n.name)
	case luck < 990 || n.drain == "":
	case luck < 994:
		s.logf("%s cancels", n.name)
		s.endDrain(n)
	case luck < 998:
		s.stop(n, false)
		s.later = append(s.later, timer{s.in(3 * time.Minute), func() { n.keeper, n.wake = &Keeper{}, 0 }})
	default:
		s.stop(n, s.odds(70))
	}
}

func (s *sim) stop(n *node, host bool) {
	s.logf("drainhold on %s dies; its host too: %v", n.name, host)
	if n.keeper = nil; host {
		s.later = append(s.later, timer{s.in(30 * time.Second), func() { n.down = true; s.vacate(n) }})
	}
}

func (s *sim) vacate(n *node) {
	s.cluster.allocs = slices.DeleteFunc(s.cluster.allocs, func(a simAlloc) bool { return a.node == n.name })
	s.cluster.schedule()
}

func (s *sim) endDrain(n *node) { n.drain, n.need, n.eligible, n.wake = "", 0, true, 0 }

// meddle is the owner, or an autoscaler.
func (s *sim) meddle() {
	c, count := s.cluster, 1+s.rand.IntN(3)
	next := c.next(c.newest())
	switch luck := s.rand.IntN(10); {
	case luck < 4 && c.deployment == Active:
	case luck < 2:
		c.scale(web, count, "")
	case luck < 4:
		c.scale(other, count, "")
	case luck < 8:
		next.counts[web], next.owned[web], next.bad, next.Stopped = count, count, s.odds(40), false
		c.register(next)
	case luck < 9:
		next.Stopped = true
		c.register(next)
	default:
		s.logf("the job is purged, and run again")
		c.specs = []spec{{counts: map[string]int{web: count}, owned: map[string]int{web: count}}}
		c.created, c.index, c.allocs, c.outdated = c.index+1, c.index+1, nil, true
	}
}

// step is a node's loop, with as much of a drain as a surge can see.
func (s *sim) step(n *node) {
	if n.drain != "" && s.now >= n.endAt && n.keeper != nil {
		s.vacate(n)
		s.endDrain(n)
	}
	if n.keeper == nil || s.now < n.wake {
		return
	}
	in := Input{Now: s.now, Node: n.name, Drain: n.drain, Resident: true}
	if n.drain != "" {
		in.Needs = map[drain.Ref]drain.SurgeNeed{webRef: n.need}
	}
	work := n.keeper.Step(in)
	n.wake = work.Wake
	for _, event := range work.Events {
		s.seen[event.Code]++
		s.logf("%s says: %s", n.name, event.Message)
	}
	for _, action := range work.Actions {
		s.call(n, action)
	}
	switch surge := work.Surges[webRef]; {
	case n.need == drain.SurgeStart && (surge.Ready || surge.Obstacle != ""):
		s.checkRelease(n, surge)
		n.need, n.wake = drain.SurgeKeep, 0
		id := n.drain
		s.later = append(s.later, timer{s.in(3 * time.Second), func() {
			if n.drain == id {
				s.vacate(n)
				n.need, n.wake = drain.SurgeEnd, 0
			}
		}})
	case n.need == drain.SurgeEnd && surge.Settled:
		s.endDrain(n)
	}
}

// call may lose the request or the answer, or deliver the request long after its caller has given up.
func (s *sim) call(n *node, action Action) {
	keeper := n.keeper
	answer := func(result Result) {
		if n.keeper == keeper {
			keeper.Finish(s.now, result)
			n.wake = 0
		}
	}
	if !s.odds(s.lossy) {
		s.later = append(s.later, timer{s.in(tick), func() { answer(s.cluster.perform(n.name, action)) }})
		return
	}
	s.later = append(s.later, timer{s.in(Timeout), func() { answer(Result{Action: action, Err: errors.New("no answer")}) }})
	if s.odds(60) {
		s.later = append(s.later, timer{s.in(3 * Timeout), func() { s.cluster.perform(n.name, action) }})
	}
}

// undisturbed reports whether nothing but the surge can have stopped an instance.
func (s *sim) undisturbed() bool {
	return s.meddling == 0 && !slices.ContainsFunc(s.nodes, func(n *node) bool { return n.down })
}

func (s *sim) checkRelease(n *node, surge drain.Surge) {
	s.logf("%s is told %+v", n.name, surge)
	if !surge.Ready {
		s.seen["obstacle"]++
		return
	}
	s.seen["ready"]++
	if c := s.cluster; s.undisturbed() && (c.healthy(func(a simAlloc) bool { return a.node != n.name }) == 0 || c.healthy(anywhere) <= c.newest().owned[web]) {
		s.breaks("%s was told that an extra instance is healthy, and these run: %v", n.name, c.allocs)
	}
}

// checkScaling sees each scaling of drainhold's before it takes effect.
func (c *cluster) checkScaling(scaling Scaling) {
	newest := c.newest()
	now, owned := newest.counts[web], newest.owned[web]
	switch {
	case strings.HasSuffix(scaling.Mark, ":up") && (now != owned || scaling.Count != owned+1 || newest.bad || scaling.Mark != c.intent.raiseMark()):
		c.breaks("the count is raised from %d to %d with the intent %+v; the owner wants %d", now, scaling.Count, c.intent, owned)
	case strings.HasSuffix(scaling.Mark, ":up"):
	case scaling.Count != owned || now != owned+1:
		c.breaks("the count is put back from %d to %d, and the owner wants %d", now, scaling.Count, owned)
	case c.undisturbed() && c.healthy(anywhere) == 1 && len(c.allocs) > owned && c.allocs[len(c.allocs)-1].healthyAt <= c.now && c.lossy == 0:
		c.breaks("putting the count back stops the only healthy instance of %v", c.allocs)
	case newest.RevertedTo != nil:
		c.seen["undone after a rollback"]++
	case !strings.HasPrefix(c.intent.ID, c.intent.Node):
		c.seen["undone by another node"]++
	}
}
