package agent

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/wiring"
)

const (
	sendTimeout    = 10 * time.Second
	firstSendRetry = 500 * time.Millisecond
	lastSendRetry  = time.Minute
	// flushWait is all that an exit, and so a shutdown, waits for the outbox.
	flushWait = 500 * time.Millisecond
)

// The outbox is the journal's events and, for each outlet, the number of the
// last one delivered. So delivery is in order and at least once, across reboots.
type outbox []*outlet

type outlet struct {
	name    part
	enabled func(config.Config) bool
	wants   func(drain.Event) bool
	send    func(context.Context, drain.Event) error
	// through is the last event that has been dealt with.
	through atomic.Uint64
}

func (o *outlet) cursor() journal.Key[uint64] { return journal.Key[uint64]("outbox/" + o.name) }

func (a *Agent) startOutbox() {
	if a.role == Observer {
		return
	}
	a.outbox = outbox{
		{name: metaProblem, enabled: func(c config.Config) bool { return c.NodeMeta }, wants: changesState, send: a.publishMeta},
		{name: webhookProblem, enabled: func(c config.Config) bool { return c.Webhook.URL != "" }, wants: func(drain.Event) bool { return true }, send: a.postWebhook},
	}
	for _, o := range a.outbox {
		through, known := o.cursor().Get(a.journal)
		if !known || through > a.journal.Last() {
			through, known = a.journal.Last(), false
		}
		o.through.Store(through)
		if !known && o.enabled(a.config()) {
			a.journal.Write(o.cursor().Set(through))
		}
		a.tasks.Go(func() { a.deliver(o) })
	}
}

func (a *Agent) deliver(o *outlet) {
	for retry := firstSendRetry; a.ctx.Err() == nil; {
		wrote, settings := a.wrote.next(), a.setup.Load()
		more, err := a.deliverPage(o)
		if a.ctx.Err() != nil {
			return
		} else if err != nil {
			err = fmt.Errorf("events are waiting to be delivered (%s): %w", o.name, err)
			if a.problems.set(o.name, err) {
				a.log.Warn(text.Clean(err.Error()))
			}
			a.backOff(o, retry/2+rand.N(retry/2), settings)
			retry = min(2*retry, lastSendRetry)
			continue
		}
		a.problems.set(o.name, nil)
		if retry = firstSendRetry; !more {
			select {
			case <-wrote:
			case <-a.ctx.Done():
			}
		}
	}
}

// backOff waits, but not once there is reason to hope: new settings, or for the
// metadata an event, which may tell of Nomad's return.
func (a *Agent) backOff(o *outlet, wait time.Duration, settings *wiring.Setup) {
	ctx, cancel := context.WithTimeout(a.ctx, wait)
	defer cancel()
	last := a.journal.Last()
	for a.sleep(ctx, firstSendRetry) == nil {
		if a.setup.Load() != settings || (o.name == metaProblem && a.journal.Last() > last) {
			return
		}
	}
}

func (a *Agent) deliverPage(o *outlet) (more bool, err error) {
	_, kept := o.cursor().Get(a.journal)
	if !o.enabled(a.config()) {
		// Falling back to default settings is no decision to drop what is waiting.
		if a.problems.get(configProblem) == nil {
			o.through.Store(a.journal.Last())
			if kept {
				a.journal.Write(o.cursor().Delete())
			}
		}
		return false, nil
	}
	through := o.through.Load()
	events := a.journal.Events(through, followPage)
	for _, event := range events {
		if o.wants(event) {
			ctx, cancel := context.WithTimeout(a.ctx, sendTimeout)
			err = o.send(ctx, event)
			cancel()
			if err != nil {
				break
			}
			kept = false
		}
		// Told only once delivery works: each warning pushes one more event out of a full journal.
		if lost := event.Seq - through - 1; lost > 0 {
			a.emit(warning("outbox_overflow", fmt.Sprintf("the journal reached its size limit before %d event(s) could be delivered (%s)", lost, o.name)))
			kept = false
		}
		through = event.Seq
	}
	if !kept || (err == nil && len(events) == followPage) {
		a.journal.Write(o.cursor().Set(through))
	}
	o.through.Store(through)
	return len(events) == followPage, err
}

func (a *Agent) flushOutbox() {
	for end := time.Now().Add(flushWait); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		if !slices.ContainsFunc(a.outbox, func(o *outlet) bool {
			return o.enabled(a.config()) && o.through.Load() < a.journal.Last() && a.problems.get(o.name) == nil
		}) {
			return
		}
	}
}
