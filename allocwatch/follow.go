package allocwatch

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
)

const (
	// blockFor is short enough that a revoked token shows within a minute, and
	// long enough that an idle node makes under three requests in that time.
	blockFor = 45 * time.Second
	// blockSlack covers Nomad's jitter on the wait, and the answer's way back.
	blockSlack = 15 * time.Second

	firstRetry   = 250 * time.Millisecond
	longestRetry = 20 * time.Second
	// leastPause keeps a server that never blocks from being asked in a tight loop.
	leastPause = 5 * time.Millisecond
)

// Follow watches the node and its allocations with blocking queries until the
// context ends. It calls deliver, from two goroutines, with each answer or error.
func (n *Node) Follow(ctx context.Context, now func() drain.Instant, deliver func(drain.View, error)) {
	var watchers sync.WaitGroup
	watchers.Go(func() {
		watch(ctx, now, deliver, func(ctx context.Context, options api.QueryOptions) (drain.View, uint64, error) {
			node, index, err := n.queryNode(ctx, options)
			return drain.View{Node: &node}, index, err
		})
	})
	watchers.Go(func() {
		watch(ctx, now, deliver, func(ctx context.Context, options api.QueryOptions) (drain.View, uint64, error) {
			list, err := n.queryList(ctx, options)
			return drain.View{List: &list}, list.Index, err
		})
	})
	watchers.Wait()
}

type query func(context.Context, api.QueryOptions) (drain.View, uint64, error)

func watch(ctx context.Context, now func() drain.Instant, deliver func(drain.View, error), ask query) {
	var last uint64
	// A third either way keeps the longest pause within longestRetry.
	retry := backoff.ExponentialBackOff{InitialInterval: firstRetry * 3 / 4, MaxInterval: longestRetry * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	for {
		askedAt := now()
		queryCtx, cancel := context.WithTimeout(ctx, blockFor+blockSlack)
		view, index, err := ask(queryCtx, api.QueryOptions{WaitIndex: last, WaitTime: blockFor})
		cancel()
		if ctx.Err() != nil {
			return
		}
		pause := leastPause
		if err != nil {
			deliver(drain.View{}, err)
			pause, index = retry.NextBackOff(), 0
		} else {
			view.AskedAt = askedAt
			deliver(view, nil)
			if index == last && now().Sub(askedAt) < time.Second {
				pause = time.Second
			}
			retry.Reset()
		}
		// A lower index is taken as it is: garbage collection can cause one.
		last = index
		if bootclock.Sleep(ctx, pause) != nil {
			return
		}
	}
}
