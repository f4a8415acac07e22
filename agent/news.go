package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	// newsPoll notices the changes that come with no event, and newsSettle lets the cached state catch up with one.
	newsPoll   = 5 * time.Second
	newsSettle = 2 * cacheEvery
	// farewellWait is all that an exit waits to say that the agent has stopped.
	farewellWait = 500 * time.Millisecond
	surveyEvery  = 5 * time.Minute
)

// fleetStore is nil while there is no link, or Nomad has no Variables.
func (a *Agent) fleetStore() (port.Fleet, *link) {
	l := a.link.Load()
	if l == nil || l.Slots == nil {
		return nil, nil
	}
	store, err := l.Slots(a.config().Fleet.Namespace)
	if err != nil {
		return nil, nil
	}
	return store, l
}

// publishNews works from the cached state alone, so nothing ever waits for its writes.
func (a *Agent) publishNews() {
	var publisher fleet.Publisher
	var linked *link
	var told string
	for a.ctx.Err() == nil {
		wrote, wait := a.wrote.next(), newsPoll
		store, l := a.fleetStore()
		if news, known := a.news(l); !known {
			wait = time.Second
		} else {
			if l != linked {
				// The token, the namespace or the node's ID may be new.
				publisher, linked = fleet.Publisher{}, l
			}
			ctx, cancel := context.WithTimeout(a.ctx, reachTimeout)
			tried, err := publisher.Offer(ctx, store, l.host.NodeID, news)
			if cancel(); err != nil && err.Error() != told && a.ctx.Err() == nil {
				told = err.Error()
				a.log.Info("the node's news is not published: " + text.Clean(told))
			} else if tried && err == nil {
				told = ""
			}
		}
		select {
		case <-wrote:
			_ = bootclock.Sleep(a.ctx, newsSettle)
		case <-time.After(wait):
		case <-a.ctx.Done():
		}
	}
	a.sayFarewell(&publisher)
}

// sayFarewell keeps a node whose agent was stopped from looking armed for another hour. A shutdown does not wait for it.
func (a *Agent) sayFarewell(publisher *fleet.Publisher) {
	store, l := a.fleetStore()
	news, known := a.news(l)
	if !known || !publisher.Works() || a.cached.Load().phase == life.GoingDown {
		return
	}
	news.State, news.WaitsFor, news.Armed, news.Findings = api.AgentStopped, "", api.CheckCritical, []api.Code{api.AgentNotRunning}
	ctx, cancel := context.WithTimeout(context.Background(), farewellWait)
	defer cancel()
	_, _ = publisher.Offer(ctx, store, l.host.NodeID, news)
}

// news reports false until the agent knows the node and has examined the host.
func (a *Agent) news(l *link) (api.News, bool) {
	cached, health := a.cached.Load(), a.healthState()
	if l == nil || cached.status.Node == nil || health.Examined == 0 {
		return api.News{}, false
	}
	armed, _ := health.Check("armed")
	news := api.News{Version: a.version, Group: a.settings(l.host).Group, Armed: armed.Level, State: string(cached.phase), WaitsFor: cached.waitsFor()}
	for _, finding := range health.Report.Findings {
		if finding.Disarms() && !slices.Contains(news.Findings, finding.Code) {
			news.Findings = append(news.Findings, finding.Code)
		}
	}
	if last := cached.lastEnded; last != nil {
		news.LastVerdict = &api.BriefVerdict{Drain: last.ID, Outcome: last.Verdict.Outcome, At: last.EndedAt, Harms: map[string]int{}}
		for _, harm := range last.Verdict.Harms {
			news.LastVerdict.Harms[harm.Code]++
		}
	}
	return news, true
}

func (c *cachedState) waitsFor() string {
	switch {
	case c.status.Drain != nil:
		return c.status.Summary
	case c.returnWait != "":
		return "waiting for " + c.returnWait
	case c.phase == life.Out && c.status.Node.Message != "":
		return cmp.Or(c.turnWait, fmt.Sprintf("an operator, who wrote %q", c.status.Node.Message))
	}
	return c.turnWait
}

// surveyRoll keeps the doctor's and the metrics' view of the slots and pauses current.
func (a *Agent) surveyRoll() {
	var survey fleet.Survey
	var linked *link
	for wait := time.Second; bootclock.Sleep(a.ctx, wait) == nil; {
		store, l := a.fleetStore()
		if wait = newsPoll; l == nil {
			a.vitals.roll.Store(nil)
			continue
		} else if l != linked {
			survey, linked = fleet.Survey{}, l
		}
		ctx, cancel := context.WithTimeout(a.ctx, reachTimeout)
		roll, freed, err := survey.Round(ctx, store)
		cancel()
		wait = surveyEvery
		a.keepRoll(roll, err)
		for _, slot := range freed {
			a.say(notice("slot_released", "freed the fleet slot of "+slot.Name()+" in group "+slot.Group+", since Nomad no longer knows that node"))
		}
	}
}

// lookAtRoll is a doctor's own look, which changes nothing.
func (a *Agent) lookAtRoll(ctx context.Context) {
	store, l := a.fleetStore()
	if l == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	a.keepRoll(fleet.Status(ctx, store, ""))
}

// keepRoll forgets what it cannot renew, or one node that is cut off would keep the whole fleet's alerts on.
func (a *Agent) keepRoll(roll api.FleetSlots, err error) {
	if err != nil {
		roll = api.FleetSlots{}
	}
	a.vitals.roll.Store(&roll)
}

func (a *Agent) lastRoll() api.FleetSlots {
	if roll := a.vitals.roll.Load(); roll != nil {
		return *roll
	}
	return api.FleetSlots{}
}
