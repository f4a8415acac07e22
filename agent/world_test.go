package agent

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/wiring"
	"github.com/drainhold/drainhold/witness"
)

var errAbsent = errors.New("not in this test")

// fake is the whole world of an agent in a synctest bubble: one node, whose one
// batch allocation runs until it is stopped. What the tests do not reach is nil.
type fake struct {
	port.Systemd
	port.Units
	port.Node
	witness.Witness

	booted time.Time
	holder chan port.Holder

	mu       sync.Mutex
	node     drain.Node
	stopped  bool
	stopping bool
	// panics is how many times the rules are still to panic during a drain.
	panics int
	// onStartDrain sees each request before it has its effect.
	onStartDrain func()
}

func startFake(t *testing.T) (*Agent, *fake) {
	t.Helper()
	f := &fake{booted: time.Now().Add(-time.Hour), holder: make(chan port.Holder, 1), node: drain.Node{ID: "n", Index: 1, Ready: true, Eligible: true}}
	c := config.Default()
	c.HTTPAddr, c.NodeMeta, c.Shutdown.Timeout = "off", false, time.Minute
	paths := config.Paths{StateDir: t.TempDir(), Socket: filepath.Join(t.TempDir(), "agent.sock")}
	// A listening socket would keep the bubble's clock from moving.
	serve := func([]string, control.Agent) (func(), error) { return func() {}, nil }
	a, err := start(Options{Role: Service, Paths: paths, Config: c, Log: hclog.NewNullLogger()},
		world{f, f, f, serve, func(config.Config, wiring.LastKnown, hclog.Logger) adapters { return f }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Close)
	if err := a.await(t.Context(), func() bool { return a.life.Rules().Freshness().Read != 0 }); err != nil {
		t.Fatal(err)
	}
	return a, f
}

// with takes a moment, as each call must for the bubble's clock to move.
func (f *fake) with(do func()) error {
	time.Sleep(time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.node.Index++
	do()
	return nil
}

func (f *fake) Now() drain.Instant { return drain.Instant(time.Since(f.booted)) }
func (*fake) Boot() string         { return "boot" }
func (*fake) BootEnds() error      { return nil }
func (*fake) BootGoesOn()          {}

func (*fake) Status(string)                                    {}
func (*fake) Preparing(context.Context) (bool, error)          { return false, nil }
func (f *fake) HoldShutdowns(_ context.Context, h port.Holder) { f.holder <- h }
func (f *fake) Stopping(context.Context) (stopping bool, _ error) {
	return stopping, f.with(func() { stopping = f.stopping })
}

func (*fake) DelayCap(context.Context) (time.Duration, error)              { return 0, errAbsent }
func (*fake) UnitOf(context.Context, int) (string, error)                  { return "", errAbsent }
func (*fake) States(context.Context, ...string) (map[string]string, error) { return nil, errAbsent }
func (*fake) InForce(context.Context, ...string) port.InForce              { return port.InForce{} }
func (*fake) Placements(context.Context, ...string) (map[string]port.Placement, error) {
	return nil, errAbsent
}

func (*fake) Close()                                      {}
func (*fake) Settings() port.Settings                     { return port.Settings{} }
func (*fake) CheckPlugins() []port.PluginState            { return nil }
func (*fake) Identify(context.Context) (port.Host, error) { return port.Host{NodeID: "n"}, nil }
func (*fake) ReadToken(context.Context) (_ port.Grants, _, _ time.Time, _ error) {
	return nil, time.Time{}, time.Time{}, errAbsent
}

func (f *fake) Link(port.Host, wiring.InUse) wiring.Link {
	return wiring.Link{Node: f, Witnesses: []witness.Witness{f}}
}

func (*fake) NomadAddress() string { return "" }

func (*fake) OrderAroundNomad(context.Context, []string, []string) (string, error) { return "", nil }

// Source's Covers runs inside the rules.
func (f *fake) Source() drain.Source {
	return drain.Source{Name: "fake", Confirms: []drain.Confirmation{drain.Removed}, Covers: func(drain.Alloc) bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.panics > 0 && !f.node.Eligible {
			f.panics--
			panic("a bug")
		}
		return false
	}}
}

func (*fake) Facts() port.Facts { return port.Facts{} }

func (f *fake) ReadNode(ctx context.Context) (drain.Node, error) {
	view, err := f.Read(ctx, 0, false)
	return *view.Node, err
}

func (f *fake) Read(_ context.Context, at drain.Instant, _ bool) (drain.View, error) {
	time.Sleep(time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	node, alloc := f.node, drain.Alloc{ID: "a", Job: "report", Type: drain.Batch, Status: drain.Running, Index: 1, Tasks: []drain.Task{{Name: "t", State: drain.TaskRunning}}}
	if f.stopped {
		alloc.Unwanted, alloc.Status, alloc.Tasks[0].State, alloc.Index = true, drain.Complete, drain.TaskDead, 2
		node.Draining = false
	}
	return drain.View{AskedAt: at, Node: &node, List: &drain.List{Allocs: []drain.Alloc{alloc}, Index: node.Index, Whole: true}}, nil
}

func (f *fake) Follow(ctx context.Context, now func() drain.Instant, deliver func(drain.View, error)) {
	for ctx.Err() == nil {
		deliver(f.Read(ctx, now(), false))
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func (*fake) Inquire(context.Context, drain.Alloc) (drain.Group, error) { return drain.Group{}, nil }

func (f *fake) StartDrain(_ context.Context, order drain.Order) error {
	return f.with(func() {
		if f.onStartDrain != nil {
			f.onStartDrain()
		}
		f.node.Eligible, f.node.Draining, f.node.Cancelled, f.node.DrainStarted = false, true, false, 1
		f.node.Mark, f.node.Terms = order.Mark, drain.Terms{Deadline: order.Deadline}
	})
}

func (f *fake) EndDrain(_ context.Context, eligible bool, _ map[string]string) error {
	return f.with(func() { f.node.Draining, f.node.Cancelled, f.node.Eligible = false, true, eligible })
}

func (f *fake) MakeEligible(context.Context) error { return f.with(func() { f.node.Eligible = true }) }

func (f *fake) StopWithoutDelay(ctx context.Context, a drain.Alloc) error { return f.Stop(ctx, a) }

func (f *fake) KillTask(ctx context.Context, a drain.Alloc, _ string) error {
	return f.Stop(ctx, a)
}

func (f *fake) Stop(context.Context, drain.Alloc) error { return f.with(func() { f.stopped = true }) }

func (*fake) Foresee(context.Context, drain.Alloc) (drain.Group, error) { return drain.Group{}, nil }
