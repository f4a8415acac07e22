package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/text"
)

const longestRead = 5 * time.Minute

// launchForDrain runs an action off the loop, and brings its result back.
func (a *Agent) launchForDrain(action drain.Action) {
	parent := a.ctx
	if a.drainID != "" && action.Verb != drain.Read && action.Verb != drain.Watch && action.Verb != drain.Ask {
		parent = a.drainCtx
	}
	if action.Verb == drain.Ask || action.Verb == drain.Clear {
		a.withholdReusedAddresses(&action)
	}
	l, linkErr := a.linked()
	changed := a.distrustNode(life.ChangesNode(action))
	risk := ""
	if action.Verb == drain.StartDrain && !action.Order.Fence {
		risk, _ = a.life.EvaluationRisk()
	}
	a.tasks.Go(func() {
		timeout := action.Timeout
		// One read at a time may outlast its turn, so that even a very slow list arrives.
		if action.Verb == drain.Read && !action.NodeOnly && a.lingering.CompareAndSwap(false, true) {
			defer a.lingering.Store(false)
			timeout = max(timeout, longestRead)
		}
		ctx, cancel := context.WithTimeout(parent, timeout)
		defer cancel()
		result := drain.Result{Action: action, Err: linkErr}
		if l != nil && risk != "" {
			a.outbox.WithdrawMeta(ctx, l.Node)
		}
		if l != nil {
			result = l.perform(ctx, action)
		}
		if result.Err != nil && ctx.Err() == nil {
			a.log.Debug("a call failed", "action", action.Verb, "source", action.Source, "error", text.Clean(result.Err.Error()))
		}
		changed()
		a.post(func() {
			if now := a.link.Load(); result.Err == nil && result.View != (drain.View{}) && (now == nil || now.host.NodeID != l.host.NodeID) {
				result.Err = errNoLink
			}
			a.life.FinishRules(result)
		})
	})
}

func (l *link) perform(ctx context.Context, action drain.Action) (result drain.Result) {
	result.Action = action
	defer catch(&result.Err)
	w := l.witnesses[action.Source]
	if w == nil && action.Source != "" {
		result.Err = errNoLink
		return result
	}
	switch action.Verb {
	case drain.Read:
		result.View, result.Err = l.read(ctx, action)
	case drain.Watch:
		result.View, result.Err = l.Node.Watch(ctx, action.At, action.Alloc, action.Wait)
	case drain.Ask:
		result.Findings, result.Err = w.List(ctx, action.Query)
	case drain.Clear:
		result.Err = w.Clear(ctx, action.Alloc, action.Leftover)
	case drain.StartDrain:
		result.Err = l.Node.StartDrain(ctx, action.Order)
	case drain.EndDrain:
		result.Err = l.Node.EndDrain(ctx, false, nil)
	case drain.Stop:
		stop := l.Node.Stop
		if action.SkipDelay {
			stop = l.Node.StopWithoutDelay
		}
		result.Err = stop(ctx, action.Alloc)
	case drain.Kill:
		result.Err = l.Node.KillTask(ctx, action.Alloc, action.Task)
	case drain.Evaluate:
		result.Err = l.Node.Evaluate(ctx, action.Alloc.Ref())
	case drain.Inquire:
		result.Group, result.Err = l.Node.Inquire(ctx, action.Alloc)
	case drain.Foresee:
		result.Group, result.Err = l.Node.Foresee(ctx, action.Alloc)
	}
	return result
}

// catch keeps a fault in an adapter from letting the host go down undrained.
func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", errPanic, cause)
	}
}

func (l *link) read(ctx context.Context, action drain.Action) (drain.View, error) {
	if action.Scope != nil {
		return l.Node.ReadScope(ctx, action.At, action.Prove, *action.Scope)
	} else if !action.NodeOnly {
		return l.Node.Read(ctx, action.At, action.Prove)
	}
	node, err := l.Node.ReadNode(ctx)
	return drain.View{AskedAt: action.At, Node: &node}, err
}

// withholdReusedAddresses keeps a witness from taking a live allocation's
// traffic for that of an ended one which had the same port.
func (a *Agent) withholdReusedAddresses(action *drain.Action) {
	if source := action.Source; !slices.ContainsFunc(a.config().Plugins, func(p config.Plugin) bool { return p.Name == source }) {
		return
	}
	holders := a.life.Rules().AddressesInUse()
	withhold := func(alloc *drain.Alloc) {
		alloc.Addresses = slices.DeleteFunc(slices.Clone(alloc.Addresses), func(address string) bool {
			return holders[address] != "" && holders[address] != alloc.ID
		})
	}
	withhold(&action.Alloc)
	for i := range action.Query.Allocs {
		withhold(&action.Query.Allocs[i])
	}
}
