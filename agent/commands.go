package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/report"
)

// firstLook is how long a shutdown looks for a Nomad that has never been seen.
const firstLook = 2 * time.Second

func (a *Agent) newAsk(request control.DrainRequest) life.Ask {
	return life.Ask{ID: strings.ToLower(rand.Text()[:12]), Terms: request.Terms, At: a.clock.Now(), Detach: request.Detach, RequireRoom: request.RequireRoom}
}

// Drain implements control.Agent.
func (a *Agent) Drain(ctx context.Context, request control.DrainRequest) (control.Ticket, error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return control.Ticket{}, err
	}
	ticket, err := a.drain(ctx, request)
	return control.Ticket(ticket), err
}

func (a *Agent) drain(ctx context.Context, request control.DrainRequest) (ticket life.Ticket, err error) {
	ask, joined := a.newAsk(request), false
	switch {
	case request.Rejoin != "":
		return a.rejoin(ctx, request.Rejoin)
	case request.Terms.Shutdown:
		return a.holdShutdown(ctx, ask)
	}
	join := func() {
		if !ask.RequireRoom {
			ticket, joined = a.life.Join(ask.Terms)
		}
	}
	if err := a.change(ctx, join); err != nil || joined {
		return ticket, err
	} else if request.ReadOnly {
		return ticket, errors.New("drainhold is running no drain that could be followed; to watch someone else's, run it with sudo")
	}
	if ask.Node, err = a.preflight(ctx, ask.Terms.Timeout); err != nil {
		return ticket, err
	}
	errand, err := a.run(ctx, func() *life.Errand { return a.life.Drain(ask) })
	if errand.Ticket.DrainID != "" && ctx.Err() != nil && !ask.Detach {
		// The drain goes on without its command.
		err = nil
	}
	return errand.Ticket, err
}

func (a *Agent) rejoin(ctx context.Context, id string) (life.Ticket, error) {
	err := a.change(ctx, func() { a.life.TakeUp(id) })
	drains := a.journal.Drains()
	i := slices.IndexFunc(drains, func(r journal.Record) bool { return r.State.ID == id })
	if err != nil || i < 0 {
		return life.Ticket{}, errors.Join(err, fmt.Errorf("the journal in %s does not hold drain %s", a.paths.StateDir, id))
	}
	return drains[i].Ticket(), nil
}

// holdShutdown never fails for Nomad's sake: the drain itself waits for Nomad, and gives up in time.
func (a *Agent) holdShutdown(ctx context.Context, ask life.Ask) (ticket life.Ticket, err error) {
	if _, nomadRan := journal.Host.Get(a.journal); !nomadRan {
		lookCtx, cancel := context.WithTimeout(ctx, firstLook)
		defer cancel()
		if _, err := a.connect(lookCtx); errors.Is(err, port.ErrWrongAgent) || a.nomadIsGone(ctx, err) {
			a.log.Info("no Nomad client has been seen on this host, so there is nothing to hold for")
			return ticket, nil
		}
	}
	// The poweroff may be a preemption's, which leaves less time.
	a.lookAtCloud(ctx, shutdownLook)
	err = a.change(ctx, func() {
		first := !a.life.ShuttingDown()
		ticket = a.life.HoldShutdown(ask.ID, ask.At, a.shutdownClock().Read())
		if err := a.problems.get(configProblem); err != nil && (first || ticket.DrainID == ask.ID) {
			a.life.Say(warning("config", err.Error()))
		}
	})
	return ticket, err
}

// Resume implements control.Agent.
func (a *Agent) Resume(ctx context.Context, request control.ResumeRequest) (drain.Event, error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return drain.Event{}, err
	} else if a.cached.Load().phase == life.GoingDown {
		return drain.Event{}, life.ErrShuttingDown
	}
	_, node, err := a.reach(ctx)
	if err != nil {
		return drain.Event{}, err
	}
	meta := maps.Clone(request.Meta)
	if request.Message != "" {
		meta = map[string]string{"message": request.Message}
		maps.Copy(meta, request.Meta)
	}
	errand, err := a.run(ctx, func() *life.Errand {
		a.life.CallOffDetached()
		return a.life.Resume(node, !request.KeepIneligible, meta)
	})
	return errand.Event, err
}

// Report implements control.Agent.
func (a *Agent) Report(_ context.Context, request control.ReportRequest) (control.Report, error) {
	return report.From(a.journal, report.Request(request))
}

// ReadReport is Report without an agent. It needs no settings, and changes nothing.
func ReadReport(stateDir string, request control.ReportRequest) (control.Report, error) {
	return report.Read(stateDir, report.Request(request))
}
