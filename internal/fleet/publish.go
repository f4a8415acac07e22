package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	newsKey = "news"

	// News is repeated up to repeatSpread early, so that a fleet that booted together drifts apart.
	repeatEvery  = time.Hour
	repeatSpread = 5 * time.Minute
	// oldAfter leaves the hourly news time for some retries.
	oldAfter = 75 * time.Minute

	// What a node waits for can change with each answer, so it alone is news only this often.
	drainingDetailGap = 5 * time.Second
	detailGap         = 30 * time.Second

	firstRetry = 2 * time.Second
	lastRetry  = time.Minute
	// refusedRetry is for a token with an earlier release's policy.
	refusedRetry = 5 * time.Minute
)

// Publisher writes a node's news when it has changed, and once an hour. Only the
// newest counts, so nothing is queued.
type Publisher struct {
	sent              api.News
	sentAt, repeatAt  time.Time
	retryAt           time.Time
	retry             time.Duration
	unsure, published bool
}

// Works reports whether the last write did.
func (p *Publisher) Works() bool { return p.published && !p.unsure }

// Offer writes the news if that is due, and reports whether it tried.
func (p *Publisher) Offer(ctx context.Context, store port.Fleet, nodeID string, news api.News) (tried bool, err error) {
	now := time.Now()
	if news.WaitsFor = shorten(news.WaitsFor); !p.due(now, news) {
		return false, nil
	}
	if err = publish(ctx, store, nodeID, news); err != nil {
		p.unsure, p.retry = true, min(max(2*p.retry, firstRetry), lastRetry)
		if errors.Is(err, drain.ErrRefused) {
			p.retry = refusedRetry
		}
		p.retryAt = time.Now().Add(p.retry)
		return true, err
	}
	if p.published && !now.Before(p.repeatAt) {
		// A token that may not delete leaves this to others.
		_ = forgetPurged(ctx, store)
	}
	*p = Publisher{sent: news, sentAt: now, repeatAt: now.Add(repeatEvery - rand.N(repeatSpread)), published: true}
	return true, nil
}

func (p *Publisher) due(now time.Time, news api.News) bool {
	sameWait, gap := news.WaitsFor == p.sent.WaitsFor, detailGap
	if news.State == "draining" || p.sent.WaitsFor == "" {
		gap = drainingDetailGap
	}
	switch news.WaitsFor = p.sent.WaitsFor; {
	case p.unsure:
		// The write that failed may have landed, so not even the old news is known to stand.
		return !now.Before(p.retryAt)
	case !reflect.DeepEqual(news, p.sent), !now.Before(p.repeatAt):
		return true
	}
	return !sameWait && now.Sub(p.sentAt) >= gap
}

// publish uses check-and-set, so that an earlier write which timed out cannot land on top.
func publish(ctx context.Context, store Store, nodeID string, news api.News) error {
	_, index, err := store.Read(ctx, api.NodesPrefix+nodeID, 0, 0)
	if err != nil {
		return err
	}
	data, _ := json.Marshal(news)
	// Without an item that differs, Nomad would drop the hourly write as no change.
	swapped, err := store.Swap(ctx, api.NodesPrefix+nodeID, index, map[string]string{newsKey: string(data), "sent": time.Now().UTC().Format(time.RFC3339Nano)})
	if err == nil && !swapped {
		return errors.New("another write came between")
	}
	return err
}
