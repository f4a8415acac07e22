package allocwatch

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
)

// Each answer is the whole list, with every job in it. So how often it is asked for goes by its size.
const (
	// A list of more than heavyList bytes is not read at each change.
	heavyList = 256 << 10
	// In service, a list is read at busyRate bytes a second at most, after a burst of burstFor,
	// and at quietRate while nothing is seen to change.
	busyRate  = 200 << 10
	burstFor  = 8 * time.Second
	quietRate = 150
	// peakRate lets one read cover a burst of changes, such as a forced drain's stops.
	peakRate = 1 << 20
	// A heavy list is read only to learn what was collected, within these bounds.
	heavyEvery  = time.Minute
	longestRest = time.Hour
	// quietBlockFor is the longest wait that Nomad allows.
	quietBlockFor = 5 * time.Minute
	startLag      = 300 * time.Millisecond
	// listTimeout bounds the transfer of a heavy list.
	listTimeout = 5 * time.Minute
)

// listCost is the account of what the list has cost.
type listCost struct {
	// paidAt is when the reads so far are paid for at busyRate.
	paidAt drain.Instant
	// The next read comes at notBefore if something has changed, and else at latest.
	notBefore, latest drain.Instant
}

func atRate(bytes, rate int64) time.Duration {
	return time.Duration(float64(bytes) / float64(rate) * float64(time.Second))
}

func (c *listCost) charge(askedAt, now drain.Instant, bytes int64, unchanged bool) {
	c.paidAt = max(c.paidAt, now.Add(-burstFor)).Add(atRate(bytes, busyRate))
	c.notBefore, c.latest = c.paidAt, c.paidAt
	if bytes > heavyList {
		c.notBefore = max(c.notBefore, now.Add(heavyEvery))
	}
	if bytes > heavyList || unchanged {
		c.latest = max(c.notBefore, askedAt.Add(min(atRate(bytes, quietRate), longestRest)))
	}
}

// followList watches a light list closely while the node is out of service. In service no verdict
// rests on it, so any server may answer. A heavy one is not read at all while the node is out.
func (f *follower) followList(ctx context.Context) {
	var cost listCost
	// An agent that starts reads the list by itself, and a heavy one is then still under way.
	_ = bootclock.Sleep(ctx, startLag)
	for round := newRounds(); ctx.Err() == nil; {
		spell, first := f.spell.Load(), round.index == 0
		options, queryCtx := api.QueryOptions{WaitIndex: round.index, WaitTime: waitSince(spell.began, blockFor)}, spell.over
		switch heavy := f.heavy.Load(); {
		case heavy && spell.out:
			// The rules read what they need, and report what fails.
			f.listed.Store(true)
			<-spell.over.Done()
			continue
		case first:
			queryCtx = ctx
		case spell.out:
			cost = listCost{}
		case !f.rest(spell.over, cost):
			continue
		case heavy:
			options = api.QueryOptions{AllowStale: true}
		default:
			options.WaitTime, options.AllowStale = waitSince(spell.began, quietBlockFor), true
		}

		list, err := f.ask(queryCtx, options)
		if err == nil {
			cost.charge(list.askedAt, f.now(), list.bytes, list.Index == round.index && options.WaitTime == quietBlockFor)
		}
		switch {
		case queryCtx.Err() != nil:
			continue
		case err != nil:
			f.listed.Store(false)
			f.deliver(drain.View{}, err)
		case options.AllowStale && list.Index < round.index:
			// Only the leader can say whether that is garbage collection or lag.
			round.index = 0
			continue
		default:
			f.listed.Store(true)
			f.heavy.Store(list.bytes > heavyList)
			f.deliver(drain.View{AskedAt: list.askedAt, List: &list.List, Stale: options.AllowStale}, nil)
		}
		_ = bootclock.Sleep(ctx, max(round.pause(list.Index, f.now().Sub(list.askedAt), err), atRate(min(list.bytes, heavyList), peakRate)))
	}
}

func (f *follower) ask(ctx context.Context, options api.QueryOptions) (sizedList, error) {
	// A short wait does not make the answer's transfer any shorter.
	wait := max(options.WaitTime, blockFor)
	timeout, askedAt := wait+wait/16+blockSlack, f.now()
	if f.heavy.Load() {
		timeout = listTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if options.WaitIndex == 0 && !options.AllowStale {
		return f.shareList(ctx, askedAt)
	}
	list, bytes, err := f.queryList(ctx, options)
	return sizedList{list, askedAt, bytes}, err
}

// rest waits until the list is worth its cost again, and reports false if the context ends first.
func (f *follower) rest(ctx context.Context, cost listCost) bool {
	if bootclock.Sleep(ctx, cost.notBefore.Sub(f.now())) != nil {
		return false
	}
	latest := time.NewTimer(cost.latest.Sub(f.now()))
	defer latest.Stop()
	select {
	case <-f.changed:
	case <-latest.C:
	case <-ctx.Done():
		return false
	}
	return true
}
