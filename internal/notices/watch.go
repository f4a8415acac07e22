// Package notices polls a cloud's feeds, and knows whether that works.
package notices

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// slowestPoll is where the back-off ends. It leaves most of the shortest notice.
	slowestPoll = 10 * time.Second
	// repeatEvery is how often an empty feed is passed on. Each time costs a step of the rules.
	repeatEvery = time.Minute
	// These bound what a broken service can put into the journal.
	mostNotices, longestID, longestDetail = 32, 128, 80
)

// Watch is safe for concurrent use. A nil one watches no cloud.
type Watch struct {
	port.Cloud
	now func() drain.Instant
	// hear takes a feed's whole answer, and when it was asked for.
	hear  func(feed string, asked drain.Instant, listed []life.Notice)
	feeds []*feed
}

type feed struct {
	port.Feed
	mu       sync.Mutex
	health   api.Feed
	err      error
	listed   bool
	passedAt drain.Instant
}

// New returns nil if there is no cloud.
func New(cloud port.Cloud, now func() drain.Instant, hear func(string, drain.Instant, []life.Notice)) *Watch {
	if cloud == nil {
		return nil
	}
	w := &Watch{Cloud: cloud, now: now, hear: hear}
	for _, f := range cloud.Feeds() {
		w.feeds = append(w.feeds, &feed{Feed: f, health: api.Feed{Name: f.Name}})
	}
	return w
}

func (w *Watch) all() []*feed {
	if w == nil {
		return nil
	}
	return w.feeds
}

// Run polls until the context ends. It calls polled after each poll.
func (w *Watch) Run(ctx context.Context, polled func()) {
	var polls sync.WaitGroup
	for _, f := range w.all() {
		polls.Go(func() {
			retry := backoff.ExponentialBackOff{InitialInterval: f.Every, RandomizationFactor: 0.2, Multiplier: 1.5, MaxInterval: slowestPoll}
			for pause := time.Duration(0); bootclock.Sleep(ctx, pause) == nil; polled() {
				if pause = f.Every; w.read(ctx, f) {
					retry.Reset()
				} else {
					pause = retry.NextBackOff()
				}
			}
		})
	}
	polls.Wait()
}

// Look reads every feed at once, and waits for at most that long.
func (w *Watch) Look(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var reads sync.WaitGroup
	for _, f := range w.all() {
		reads.Go(func() { w.read(ctx, f) })
	}
	reads.Wait()
}

func (w *Watch) read(ctx context.Context, f *feed) (ok bool) {
	asked := w.now()
	listed, err := f.Read(ctx)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return false
	case errors.Is(err, context.DeadlineExceeded):
		err = errors.New("it does not answer in time")
	case err == nil && (len(listed) > mostNotices || slices.ContainsFunc(listed, func(n life.Notice) bool { return len(n.ID) > longestID })):
		err = errors.New("it lists more than makes sense")
	}
	if f.note(asked, len(listed) > 0, err) {
		w.hear(f.Name, asked, tidy(listed))
	}
	return err == nil
}

// note records a reading's outcome, and reports whether it is worth passing on.
func (f *feed) note(asked drain.Instant, listed bool, err error) (news bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err, f.health.Up = err, err == nil; err != nil {
		f.health.Failures++
		return false
	}
	if news = listed || f.listed || f.passedAt == 0 || asked.Sub(f.passedAt) > repeatEvery; news && asked >= f.passedAt {
		f.listed, f.passedAt = listed, asked
	}
	return news
}

// tidy keeps the cloud's text short and harmless, and one notice for each ID.
func tidy(listed []life.Notice) (tidied []life.Notice) {
	for _, n := range listed {
		if !slices.ContainsFunc(tidied, func(other life.Notice) bool { return other.ID == n.ID }) {
			n.Detail, n.At, n.Until = api.Clean(fmt.Sprintf("%.*s", longestDetail, n.Detail)), n.At.UTC(), n.Until.UTC()
			tidied = append(tidied, n)
		}
	}
	return tidied
}

// Health returns that of each feed.
func (w *Watch) Health() (feeds []api.Feed) {
	for _, f := range w.all() {
		f.mu.Lock()
		feeds = append(feeds, f.health)
		f.mu.Unlock()
	}
	return feeds
}

// Trouble returns the fault of the first feed whose last reading failed.
func (w *Watch) Trouble() error {
	for _, f := range w.all() {
		f.mu.Lock()
		err := f.err
		f.mu.Unlock()
		if err != nil {
			return api.Problemf("the cloud's metadata service cannot be read at %s, so a notice could be missed: %s", f.Name, api.Clean(err.Error())).
				WithCure("check cloud.provider and cloud.endpoint, and that no firewall keeps the agent from the service")
		}
	}
	return nil
}
