package allocwatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
)

const (
	// blockFor is short enough that a revoked token shows within a minute.
	blockFor = 45 * time.Second
	// blockSlack covers Nomad's jitter on the wait, a sixteenth of it, and the answer's way back.
	blockSlack = 15 * time.Second

	firstRetry   = 250 * time.Millisecond
	longestRetry = 20 * time.Second
	// leastPause keeps a server that never blocks from being asked in a tight loop.
	leastPause = 5 * time.Millisecond
)

// follower is one call of Follow. It watches the node, the list and the client's directories.
type follower struct {
	*Node
	now     func() drain.Instant
	deliver func(drain.View, error)
	// heavy is [drain.View.Heavy], and listed is set while the last query for the list has worked.
	heavy, listed atomic.Bool
	// changed has a value once the node or the host has changed since the list was asked for.
	changed chan struct{}
	spell   atomic.Pointer[spell]
}

// spell is a time in which the node is in service, or out of it.
type spell struct {
	out   bool
	began time.Time
	over  context.Context
	end   context.CancelFunc
}

// Follow watches the node and its allocations until the context ends. It calls
// deliver, from several goroutines, with each answer or error.
func (n *Node) Follow(ctx context.Context, now func() drain.Instant, deliver func(drain.View, error)) {
	f := &follower{Node: n, now: now, changed: make(chan struct{}, 1)}
	f.deliver = func(view drain.View, err error) {
		if ctx.Err() == nil {
			view.Heavy = f.heavy.Load()
			deliver(view, err)
		}
	}
	f.beginSpell(ctx, true)
	var watchers sync.WaitGroup
	watchers.Go(func() { f.followNode(ctx) })
	watchers.Go(func() { f.followList(ctx) })
	watchers.Go(func() { f.followHost(ctx) })
	watchers.Go(func() { n.keepSearchingRegistry(ctx) })
	watchers.Wait()
}

func (f *follower) beginSpell(ctx context.Context, out bool) {
	next := &spell{out: out, began: time.Now()}
	next.over, next.end = context.WithCancel(ctx)
	if last := f.spell.Swap(next); last != nil {
		last.end()
	}
}

func (f *follower) noteChange() {
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// followNode is always consistent. It is also the cheap call that checks the token and the servers.
func (f *follower) followNode(ctx context.Context) {
	for round, began := newRounds(), time.Now(); ctx.Err() == nil; {
		askedAt := f.now()
		queryCtx, cancel := context.WithTimeout(ctx, blockFor+blockSlack)
		node, index, err := f.queryNode(queryCtx, api.QueryOptions{WaitIndex: round.index, WaitTime: waitSince(began, blockFor)})
		cancel()
		if err != nil {
			f.deliver(drain.View{}, err)
		} else {
			if out := !node.Eligible; out != f.spell.Load().out {
				f.beginSpell(ctx, out)
			} else if index != round.index {
				f.noteChange()
			}
			f.deliver(drain.View{AskedAt: askedAt, Node: &node, Quiet: f.listed.Load() && (node.Eligible || f.heavy.Load())}, nil)
		}
		_ = bootclock.Sleep(ctx, round.pause(index, f.now().Sub(askedAt), err))
	}
}

// rounds spaces the queries of one watch.
type rounds struct {
	// index is the last answer's, or zero after an error.
	index uint64
	retry backoff.ExponentialBackOff
}

func newRounds() *rounds {
	// A third either way keeps the longest pause within longestRetry.
	return &rounds{retry: backoff.ExponentialBackOff{InitialInterval: firstRetry * 3 / 4, MaxInterval: longestRetry * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}}
}

// pause notes an answer, and gives the time until the next query.
func (r *rounds) pause(index uint64, took time.Duration, err error) time.Duration {
	last := r.index
	if err != nil {
		r.index = 0
		return r.retry.NextBackOff()
	}
	// A lower index is taken as it is: garbage collection can cause one.
	r.index = index
	if r.retry.Reset(); index == last && took < time.Second {
		return time.Second
	}
	return leastPause
}
