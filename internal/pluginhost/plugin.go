// Package pluginhost runs witnesses that are programs of their own. Whatever a
// plugin does, the worst that the agent sees is an error from a call.
package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/pluginhost/wire"
	witnessv1 "github.com/drainhold/drainhold/proto/drainhold/witness/v1"
	"github.com/drainhold/drainhold/witness"
)

const (
	// The pause before a restart doubles between these bounds. The upper one is
	// short because a drain may be waiting.
	firstPause   = 100 * time.Millisecond
	longestPause = 10 * time.Second
	// steadyAfter is how long a plugin must last for the pause to start over.
	steadyAfter = time.Minute
	// checkTimeout is what the agent gives List.
	checkTimeout = 10 * time.Second
	// closeTimeout matters only for a process that is stuck in the kernel.
	closeTimeout = 3 * time.Second
)

var errClosed = errors.New("the plugin was stopped with the agent")

// Config is one plugin block of the agent's configuration.
type Config struct {
	Name, Path string
	Args       []string
	Settings   map[string]string
	Advisory   bool
	// RunDir gets a private directory for the plugin's socket. Empty means the
	// system's temporary directory.
	RunDir string
}

// Plugin is a witness whose process is kept running until Close.
type Plugin struct {
	config Config
	log    hclog.Logger
	latest atomic.Pointer[attempt]
	stop   context.CancelFunc
	done   chan struct{}
}

// attempt is one start. Once settled is closed it has a connection or an error.
type attempt struct {
	settled chan struct{}
	conn    *connection
	err     error
}

// Start returns at once. While the plugin is refused or down, its calls say why.
func Start(config Config, log hclog.Logger) *Plugin {
	ctx, stop := context.WithCancel(context.Background())
	p := &Plugin{config: config, log: log.With("plugin", config.Name), stop: stop, done: make(chan struct{})}
	go p.supervise(ctx, p.begin())
	return p
}

func (p *Plugin) begin() *attempt {
	next := &attempt{settled: make(chan struct{})}
	p.latest.Store(next)
	return next
}

func (p *Plugin) fail(err error) {
	failed := &attempt{settled: make(chan struct{}), err: err}
	close(failed.settled)
	p.latest.Store(failed)
}

func (p *Plugin) supervise(ctx context.Context, current *attempt) {
	defer close(p.done)
	defer p.fail(errClosed)
	pause, reported := backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: longestPause, Multiplier: 2}, ""
	for {
		began := time.Now()
		err := p.run(ctx, current)
		if ctx.Err() != nil {
			return
		}
		p.fail(err)
		if time.Since(began) >= steadyAfter {
			pause.Reset()
			reported = ""
		}
		if err.Error() != reported {
			reported = err.Error()
			p.log.Warn("plugin is down, and will be started again", "error", err)
		}
		if bootclock.Sleep(ctx, pause.NextBackOff()) != nil {
			return
		}
		current = p.begin()
	}
}

// run sees one process through from start to end, and says why it ended.
func (p *Plugin) run(ctx context.Context, current *attempt) error {
	current.conn, current.err = connect(ctx, p.config, p.log)
	close(current.settled)
	if current.err != nil {
		return current.err
	}
	defer current.conn.close()
	p.log.Debug("plugin started")
	return current.conn.watch(ctx)
}

// connection waits for a start that is under way, but not for the next one.
func (p *Plugin) connection(ctx context.Context) (*connection, error) {
	current := p.latest.Load()
	select {
	case <-current.settled:
		return current.conn, current.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the plugin is still starting; if that lasts, see its lines in the agent's log: %w", ctx.Err())
	}
}

// Source depends on the configuration alone, so a plugin that never starts
// still holds the node.
func (p *Plugin) Source() witness.Source {
	return witness.Source{
		Name:     p.config.Name,
		Confirms: []drain.Confirmation{drain.Deregistered},
		Covers:   func(alloc witness.Alloc) bool { return !alloc.Stranger() },
		Advisory: p.config.Advisory,
	}
}

// List asks the plugin, and refuses an answer that makes no sense.
func (p *Plugin) List(ctx context.Context, query witness.Query) (witness.Findings, error) {
	conn, err := p.connection(ctx)
	if err != nil {
		return witness.Findings{}, err
	}
	var request witnessv1.ListRequest
	for _, alloc := range query.Allocs {
		request.Allocs = append(request.Allocs, wire.EncodeAlloc(alloc))
	}
	response, err := conn.service.List(ctx, &request)
	if err != nil {
		return witness.Findings{}, conn.explain(ctx, err)
	}
	found, err := findings(query, response)
	if err != nil {
		return witness.Findings{}, fmt.Errorf("the plugin's answer makes no sense: %w; report this to its author", err)
	}
	return found, nil
}

// Clear asks the plugin to clear one leftover.
func (p *Plugin) Clear(ctx context.Context, alloc witness.Alloc, leftover witness.Leftover) error {
	conn, err := p.connection(ctx)
	if err != nil {
		return err
	}
	request := &witnessv1.ClearRequest{Alloc: wire.EncodeAlloc(alloc), Leftover: wire.EncodeLeftover(leftover)}
	if _, err := conn.service.Clear(ctx, request); err != nil {
		return conn.explain(ctx, err)
	}
	return nil
}

// Check reports, within ten seconds, whether the plugin starts, takes its
// settings and answers a question about no allocations.
func (p *Plugin) Check() error {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	_, err := p.List(ctx, witness.Query{})
	return err
}

// Close kills the plugin and its process group. It may be called again.
func (p *Plugin) Close() {
	p.stop()
	select {
	case <-p.done:
	case <-time.After(closeTimeout):
		p.log.Warn("plugin has not ended after SIGKILL")
	}
}
