package surge

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	web   = "web"
	other = "other"
	// keptVersions is Nomad's.
	keptVersions = 6
)

// spec is a version of the simulated job.
type spec struct {
	Version
	counts map[string]int
	// owned are the counts that someone other than drainhold has chosen.
	owned map[string]int
	// bad is set if its deployment fails.
	bad bool
	// explainedAt is when its scaling event is written.
	explainedAt drain.Instant
}

type simAlloc struct {
	node      string
	index     int
	healthyAt drain.Instant
}

// cluster is Nomad's servers, with one job. Only the group "web" has allocations.
type cluster struct {
	*sim
	specs          []spec
	created, index uint64
	intent         Intent

	allocs []simAlloc
	// The scheduler takes a new version up at scheduleAt, and its deployment lasts at least until deployedAt.
	outdated               bool
	scheduleAt, deployedAt drain.Instant
	deployment             Deployment
	blocked                bool
}

func (c *cluster) newest() spec { return c.specs[len(c.specs)-1] }

// next returns a copy of a version, to be registered.
func (c *cluster) next(from spec) spec {
	return spec{Version: Version{Number: c.newest().Number + 1, Stopped: from.Stopped}, counts: maps.Clone(from.counts), owned: maps.Clone(from.owned), bad: from.bad}
}

func (c *cluster) register(s spec) {
	c.specs, c.index, c.outdated, c.scheduleAt = append(c.specs, s), c.index+1, true, c.in(time.Second)
	if c.deployment != Active {
		c.deployment = NoDeployment
	}
	c.logf("version %+v has %v, of which the owner's %v", s.Version, s.counts, s.owned)
}

func (c *cluster) scale(group string, count int, mark string) {
	s := c.next(c.newest())
	s.counts[group], s.Scaled, s.Mark, s.explainedAt = count, group, mark, c.in(time.Second)
	if mark == "" {
		s.owned[group] = count
	}
	c.register(s)
}

func (c *cluster) healthy(picks func(simAlloc) bool) (n int) {
	for _, a := range c.allocs {
		if a.healthyAt <= c.now && picks(a) {
			n++
		}
	}
	return n
}

func anywhere(simAlloc) bool { return true }

func (c *cluster) schedule() {
	if c.now < c.scheduleAt {
		return
	}
	s := &c.specs[len(c.specs)-1]
	if c.outdated {
		c.outdated, c.deployment, c.deployedAt = false, Active, c.in(8*time.Second)
	}
	count := s.counts[web]
	if s.Stopped {
		count, c.deployment = 0, NoDeployment
	}
	slices.SortFunc(c.allocs, func(a, b simAlloc) int { return cmp.Compare(a.index, b.index) })
	c.allocs = c.allocs[:min(count, len(c.allocs))]
	c.blocked = false
	for index := 0; len(c.allocs) < count && !c.blocked; index++ {
		if !slices.ContainsFunc(c.allocs, func(a simAlloc) bool { return a.index == index }) {
			c.place(index)
		}
	}
	switch {
	case c.deployment != Active || c.now < c.deployedAt:
	case !s.bad && c.healthy(anywhere) == count:
		c.deployment, s.Stable = Succeeded, true
	case s.bad || c.now > c.deployedAt.Add(time.Minute):
		c.fail()
	}
}

func (c *cluster) place(index int) {
	var fit []string
	for _, n := range c.nodes {
		taken := slices.ContainsFunc(c.allocs, func(a simAlloc) bool { return a.node == n.name })
		if n.eligible && !n.down && (!taken || !c.distinctHosts) {
			fit = append(fit, n.name)
		}
	}
	if c.blocked = len(fit) == 0; !c.blocked {
		c.allocs = append(c.allocs, simAlloc{fit[c.rand.IntN(len(fit))], index, c.in(20 * time.Second)})
	}
}

// fail rolls back as auto_revert does. The counts are then what their owner had chosen for that version.
func (c *cluster) fail() {
	c.deployment = Failed
	for _, s := range slices.Backward(c.specs) {
		if !s.Stable || !c.autoRevert {
			continue
		}
		if now := c.newest(); s.bad != now.bad || !maps.Equal(s.counts, now.counts) {
			back := c.next(s)
			back.RevertedTo = &s.Number
			c.register(back)
		}
		return
	}
}

func (c *cluster) read() Job {
	job := Job{Created: c.created, Index: c.index, Deployment: c.deployment, Outdated: c.outdated && len(c.allocs) > 0, Groups: map[string]Group{}}
	for _, s := range slices.Backward(c.specs) {
		// Nomad also keeps the newest stable one.
		if len(job.Versions) >= keptVersions && (!s.Stable || slices.ContainsFunc(job.Versions, func(v Version) bool { return v.Stable })) {
			continue
		}
		if c.now < s.explainedAt {
			s.Scaled, s.Mark = "", ""
		}
		job.Versions = append(job.Versions, s.Version)
	}
	g := Group{OptedIn: true, Count: c.newest().counts[web]}
	for _, a := range c.allocs {
		g.Instances = append(g.Instances, Instance{Node: a.node, Index: a.index, Healthy: a.healthyAt <= c.now})
	}
	if c.blocked {
		g.Blocked = "no eligible node is available"
	}
	job.Groups[web], job.Groups[other] = g, Group{Count: c.newest().counts[other]}
	return job
}

func (c *cluster) perform(from string, action Action) Result {
	result := Result{Action: action}
	switch action.Verb {
	case List:
		if c.intent.exists() {
			result.Intents = []Intent{c.intent}
		}
	case Read:
		down := slices.ContainsFunc(c.nodes, func(n *node) bool { return n.name == c.intent.Node && n.name != from && n.down })
		result.Reading = Reading{Intent: c.intent, Job: c.read(), NodeDown: down}
	case Swap:
		if result.Done = c.intent == action.Old; result.Done {
			c.intent = action.New
			c.logf("%s writes %+v", from, action.New)
		}
	case Scale:
		if s := action.Scaling; s.Index == c.index && c.deployment != Active {
			c.checkScaling(s)
			c.scale(s.Group, s.Count, s.Mark)
			result.Done = true
		}
	}
	return result
}
