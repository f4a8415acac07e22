// Package outbox delivers the journal's events to the node's metadata and to a webhook.
// It keeps the number of the last one delivered to each, so delivery is in order
// and at least once, across reboots.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	page           = 256
	sendTimeout    = 10 * time.Second
	firstSendRetry = 500 * time.Millisecond
	lastSendRetry  = time.Minute
	// flushWait is all that an exit, and so a shutdown, waits for the outbox.
	flushWait = 500 * time.Millisecond
)

// Settings say which outlets are open.
type Settings struct {
	NodeMeta                     bool
	WebhookURL, WebhookTokenFile string
	// Broken is set while defaults stand in for a file that cannot be used.
	Broken bool
	// Reloads counts them, since each is a reason to try again.
	Reloads int
}

// Outbox needs all its exported fields.
type Outbox struct {
	Journal  *journal.Journal
	Version  string
	Settings func() Settings
	// Wrote returns a channel that is closed after the journal's next event.
	Wrote func() <-chan struct{}
	// Node waits for the local Nomad client.
	Node func(context.Context) (port.Node, port.Host, error)
	Say  func(drain.Event)
	// EvaluationRisk is that of the node's life.
	EvaluationRisk func(context.Context) (risk string, systemJobs []drain.Ref, err error)
	// Trouble is told why an outlet fails, or nil.
	Trouble func(outlet string, err error)

	outlets []*outlet
	// metaWrites is held from the look at the risk to the end of the write.
	metaWrites sync.Mutex
}

type outlet struct {
	name  string
	open  func() bool
	wants func(drain.Event) bool
	send  func(context.Context, drain.Event) error
	// hopeful is set if any event may tell that it works again.
	hopeful bool
	// through is the last event that has been dealt with.
	through atomic.Uint64
	failing atomic.Bool
}

func (o *outlet) cursor() journal.Key[uint64] { return journal.Key[uint64]("outbox/" + o.name) }

// Start delivers until the context ends.
func (b *Outbox) Start(ctx context.Context, tasks *sync.WaitGroup) {
	b.outlets = []*outlet{
		{name: "node_meta", open: func() bool { return b.Settings().NodeMeta }, wants: changesState, send: b.publishMeta, hopeful: true},
		{name: "webhook", open: func() bool { return b.Settings().WebhookURL != "" }, wants: func(drain.Event) bool { return true }, send: b.postWebhook},
	}
	for _, o := range b.outlets {
		through, known := o.cursor().Get(b.Journal)
		if !known || through > b.Journal.Last() {
			through, known = b.Journal.Last(), false
		}
		o.through.Store(through)
		if !known && o.open() {
			b.Journal.Write(o.cursor().Set(through))
		}
		tasks.Go(func() { b.deliver(ctx, o) })
	}
}

func (b *Outbox) deliver(ctx context.Context, o *outlet) {
	retry := backoff.ExponentialBackOff{InitialInterval: firstSendRetry * 3 / 4, MaxInterval: lastSendRetry * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	for {
		wrote, settings := b.Wrote(), b.Settings()
		more, err := b.deliverPage(ctx, o)
		putOff := errors.Is(err, errPutOff)
		if o.failing.Store(err != nil && !putOff); ctx.Err() != nil {
			return
		} else if putOff {
			b.Trouble(o.name, nil)
			select {
			case <-wrote:
			case <-time.After(putOffFor):
			case <-ctx.Done():
			}
			continue
		} else if err != nil {
			b.Trouble(o.name, api.Within("events are waiting to be delivered ("+o.name+")", err))
			b.backOff(ctx, o, retry.NextBackOff(), settings)
			continue
		}
		b.Trouble(o.name, nil)
		if retry.Reset(); !more {
			select {
			case <-wrote:
			case <-ctx.Done():
			}
		}
	}
}

// backOff waits, but not once there is reason to hope.
func (b *Outbox) backOff(ctx context.Context, o *outlet, wait time.Duration, settings Settings) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	last := b.Journal.Last()
	for bootclock.Sleep(ctx, firstSendRetry) == nil {
		if b.Settings() != settings || (o.hopeful && b.Journal.Last() > last) {
			return
		}
	}
}

func (b *Outbox) deliverPage(ctx context.Context, o *outlet) (more bool, err error) {
	_, kept := o.cursor().Get(b.Journal)
	if !o.open() {
		// Falling back to default settings is no decision to drop what is waiting.
		if !b.Settings().Broken {
			o.through.Store(b.Journal.Last())
			if kept {
				b.Journal.Write(o.cursor().Delete())
			}
		}
		return false, nil
	}
	since, _ := journal.Since.Get(b.Journal)
	through := max(o.through.Load(), since)
	events := b.Journal.Events(through, page)
	for _, event := range events {
		if o.wants(event) {
			ctx, cancel := context.WithTimeout(ctx, sendTimeout)
			err = o.send(ctx, event)
			cancel()
			if err != nil {
				break
			}
			kept = false
		}
		// Told only once delivery works: each warning pushes one more event out of a full journal.
		if lost := event.Seq - through - 1; lost > 0 {
			b.Say(drain.Event{Kind: drain.KindWarning, Code: "outbox_overflow",
				Message: fmt.Sprintf("the journal reached its size limit before %d event(s) could be delivered (%s)", lost, o.name)})
			kept = false
		}
		through = event.Seq
	}
	if !kept || (err == nil && len(events) == page) {
		b.Journal.Write(o.cursor().Set(through))
	}
	o.through.Store(through)
	return len(events) == page, err
}

// Flush gives the outlets that work a moment to catch up.
func (b *Outbox) Flush() {
	for end := time.Now().Add(flushWait); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		if !slices.ContainsFunc(b.outlets, func(o *outlet) bool { return o.open() && o.through.Load() < b.Journal.Last() && !o.failing.Load() }) {
			return
		}
	}
}
