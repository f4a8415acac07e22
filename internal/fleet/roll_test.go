package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

// cluster lets a test come between two requests, and have hours pass.
type cluster struct {
	sync.Mutex
	variables map[string]copied
	nodes     map[string]api.Holder
	index     uint64
	requests  int
	// before may fail a request, such as "write drainhold/fleet/g".
	before func(request string) error
}

func newCluster() *cluster {
	return &cluster{variables: map[string]copied{}, nodes: map[string]api.Holder{}}
}

func (c *cluster) begin(request string) (err error) {
	if c.before != nil {
		err = c.before(request)
	}
	c.Lock()
	c.requests++
	return err
}

// once runs do just before the first such request.
func (c *cluster) once(request string, do func()) {
	c.before = func(got string) error {
		if got == request {
			c.before = nil
			do()
		}
		return nil
	}
}

func (c *cluster) Read(_ context.Context, path string, _ uint64, _ time.Duration) (map[string]string, uint64, error) {
	err := c.begin("read " + path)
	defer c.Unlock()
	return maps.Clone(c.variables[path].items), c.variables[path].Index, err
}

func (c *cluster) Swap(_ context.Context, path string, index uint64, items map[string]string) (bool, error) {
	err := c.begin("write " + path)
	defer c.Unlock()
	if err != nil || c.variables[path].Index != index {
		return false, err
	}
	c.index++
	c.variables[path] = copied{port.Entry{Path: path, Index: c.index, Changed: time.Now()}, items}
	return true, nil
}

func (c *cluster) Holder(_ context.Context, id string) (api.Holder, error) {
	err := c.begin("node " + id)
	defer c.Unlock()
	if holder, known := c.nodes[id]; known {
		return holder, err
	}
	return api.Holder{Status: api.Purged}, err
}

func (c *cluster) Nodes(context.Context, uint64, time.Duration) (nodes []api.FleetNode, index uint64, err error) {
	err = c.begin("nodes")
	defer c.Unlock()
	for id, holder := range c.nodes {
		nodes = append(nodes, api.FleetNode{ID: id, Name: id, Status: holder.Status})
	}
	return nodes, 1, err
}

func (c *cluster) Entries(_ context.Context, prefix string, _ uint64, _ time.Duration) (entries []port.Entry, index uint64, err error) {
	err = c.begin("list")
	defer c.Unlock()
	for path, v := range c.variables {
		if strings.HasPrefix(path, prefix) {
			entries = append(entries, v.Entry)
		}
	}
	return entries, c.index, err
}

func (c *cluster) Remove(_ context.Context, entry port.Entry) error {
	delete(c.variables, entry.Path)
	return nil
}

func (c *cluster) claim(node, purpose string) life.Result {
	action := life.Action{Verb: life.TakeSlot, Slot: life.SlotNote{Group: "g", NodeID: node}, Purpose: purpose, HeedsPause: true}
	return Perform(context.Background(), c, action, 1)
}

func (c *cluster) holds(node string) bool {
	return c.variables[Prefix+"g"].items[slotPrefix+node] != ""
}

func TestAPauseThatCrossesAClaimStopsIt(t *testing.T) {
	for _, group := range []string{"g", api.WholeFleet} {
		c := newCluster()
		c.once("write "+Prefix+"g", func() { _, _ = Pause(t.Context(), c, api.Pause{Group: group, By: "ops", Message: "stop"}) })
		if result := c.claim("a", api.ForReboot); result.Held || c.holds("a") || result.PausedIn != group || !strings.HasSuffix(result.Pause, "stop") {
			t.Errorf("under a pause of %s the claim gave %+v, and left %v", group, result, c.variables)
		}
	}
}

func TestOnlyARefusalPassesForNoPauseOfTheWholeFleet(t *testing.T) {
	for failure, held := range map[error]bool{drain.ErrRefused: true, context.DeadlineExceeded: false} {
		c := newCluster()
		c.before = func(request string) error {
			return map[string]error{"read " + Prefix + api.WholeFleet: failure}[request]
		}
		if result := c.claim("a", api.ForReboot); result.Held != held {
			t.Errorf("%v gave %+v", failure, result)
		}
	}
}

func TestContinueLeavesAPauseThatItsOperatorHasNotSeen(t *testing.T) {
	c := newCluster()
	_, _ = Pause(t.Context(), c, api.Pause{Group: "g", By: "ops"})
	seen, _ := Read(t.Context(), c, "g")
	_, _ = Pause(t.Context(), c, api.Pause{Group: "g", By: "web-1", NodeID: "a", Message: strings.Repeat("é", 9000)})
	_ = seen.Continue(t.Context(), c)
	if now, _ := Read(t.Context(), c, "g"); len(now.Pauses()) != 1 || now.Pauses()[0].By != "web-1" || len(now.Pauses()[0].Message) > LongestMessage {
		t.Errorf("the pauses are %v", now.Pauses())
	}
}

func TestOnlyTheDrainSlotOfAPurgedNodeIsFreed(t *testing.T) {
	longDown := api.Holder{Status: "down", Since: time.Now().Add(-time.Hour)}
	for name, test := range map[string]struct {
		purpose     string
		arrange     func(*cluster)
		gone, freed bool
	}{
		"purged":          {api.ForDrain, func(*cluster) {}, true, true},
		"lost in reboot":  {api.ForReboot, func(*cluster) {}, true, false},
		"down for long":   {api.ForDrain, func(c *cluster) { c.nodes["a"] = longDown }, true, false},
		"just gone down":  {api.ForReboot, func(c *cluster) { c.nodes["a"] = api.Holder{Status: "down", Since: time.Now()} }, false, false},
		"out for repairs": {api.ForDrain, func(c *cluster) { c.nodes["a"] = api.Holder{Status: "ready", Since: longDown.Since} }, false, false},
		"no answer": {api.ForDrain, func(c *cluster) {
			c.before = func(request string) error { return map[string]error{"node a": context.DeadlineExceeded}[request] }
		}, false, false},
		"back, with a new claim": {api.ForDrain, func(c *cluster) { c.once("write "+Prefix+"g", func() { c.claim("a", api.ForDrain) }) }, true, false},
	} {
		for by, act := range map[string]func(*cluster){
			"a waiting node": func(c *cluster) { c.claim("b", api.ForReboot) },
			"an idle agent":  func(c *cluster) { _, _, _ = new(Survey).Round(t.Context(), c) },
		} {
			c := newCluster()
			c.claim("a", test.purpose)
			test.arrange(c)
			roll, _ := Status(t.Context(), c, "")
			if act(c); roll.Slots[0].Gone() != test.gone || c.holds("a") == test.freed {
				t.Errorf("%s: gone is %t, and after %s the slot is held: %t", name, roll.Slots[0].Gone(), by, c.holds("a"))
			}
		}
	}
}

// offerFor offers news as often as an agent does, and returns how often it was written.
func (c *cluster) offerFor(p *Publisher, d time.Duration, news func() api.News) uint64 {
	before := c.index
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(5 * time.Second) {
		_, _ = p.Offer(context.Background(), c, "a", news())
	}
	return c.index - before
}

func TestNewsIsWrittenOnAChangeAndOnceAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, p, news := newCluster(), &Publisher{}, api.News{State: api.InService}
		c.nodes["a"] = api.Holder{Status: "ready"}
		same := func() api.News { return news }
		if writes := c.offerFor(p, 150*time.Minute, same); writes != 3 {
			t.Errorf("%d writes in two and a half idle hours", writes)
		}
		if news.State = "returning"; c.offerFor(p, time.Second, same) != 1 {
			t.Error("a new state was not written at once")
		}
		if writes := c.offerFor(p, 10*time.Minute, func() api.News { news.WaitsFor = time.Now().String(); return news }); writes < 15 || writes > 21 {
			t.Errorf("%d writes in 10 minutes of a wait whose words keep changing", writes)
		}

		board := Board{Store: c}
		for _, old := range []bool{false, true} {
			if fleet, err := board.Read(t.Context()); err != nil || fleet.Nodes[0].Old != old || fleet.Nodes[0].News.State != "returning" {
				t.Errorf("got %+v, %v; want old to be %t", fleet, err, old)
			}
			time.Sleep(oldAfter)
		}
	})
}

func TestARefusedPublisherAsksRarelyAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, p := newCluster(), &Publisher{}
		changing := func() api.News { return api.News{State: time.Now().String()} }
		c.before = func(string) error { return errors.Join(drain.ErrRefused) }
		if c.offerFor(p, time.Hour, changing); c.requests != 12 {
			t.Errorf("%d requests in an hour", c.requests)
		}
		if c.before = nil; c.offerFor(p, refusedRetry, changing) == 0 {
			t.Error("nothing was written once the token might")
		}
	})
}

func TestOnlyTheOldNewsOfPurgedNodesIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.nodes["down"] = api.Holder{Status: "down"}
		for _, id := range []string{"down", "purged", "lately"} {
			time.Sleep(2 * forgetAfter)
			_ = publish(t.Context(), c, id, api.News{})
		}
		listed, _, _ := c.Entries(t.Context(), api.NodesPrefix, 0, 0)
		_ = forgetAmong(t.Context(), c, listed)
		if left := slices.Sorted(maps.Keys(c.variables)); !slices.Equal(left, []string{api.NodesPrefix + "down", api.NodesPrefix + "lately"}) {
			t.Errorf("%v are left", left)
		}
	})
}

func TestAPauseTakesNoSlotFromAServerThatIsOnItsTurn(t *testing.T) {
	c := newCluster()
	action := life.Action{Verb: life.TakeSlot, Slot: life.SlotNote{Group: "g", NodeID: "a", Server: true}, Purpose: api.ForReboot, HeedsPause: true}
	Perform(t.Context(), c, action, 1)
	action.Slot.HeldSince = time.Now()
	_, _ = Pause(t.Context(), c, api.Pause{Group: "g", By: "ops"})
	result := Perform(t.Context(), c, action, 1)
	if servers, _ := Read(t.Context(), c, life.ServersGroup); result.Held || !c.holds("a") || !servers.Has("a") {
		t.Errorf("a second claim gave %+v, and left %v", result, c.variables)
	}
}
