package outbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/port"
)

// metaPrefix starts with "unique.", which keeps it out of Nomad's node classes.
const metaPrefix = "unique.drainhold."

// metaUnsupportedKey is the Nomad version of which the operator has been told
// that it has no dynamic metadata.
const metaUnsupportedKey journal.Key[string] = "meta_unsupported"

// metaSentKey is the node and the state that were last published.
const metaSentKey journal.Key[string] = "meta_sent"

// errPutOff is no failure: the write waits until the evaluations that follow it can do no harm.
var errPutOff = errors.New("put off")

const (
	putOffFor = 5 * time.Second
	// withdrawWait is all that a drain's start waits for a write to be taken back.
	withdrawWait = 2 * time.Second
)

// stateAfter is the node's published state after an event, or "" if that is unchanged.
func stateAfter(event drain.Event) string {
	switch {
	case event.Kind == drain.KindStage && event.Stage == drain.Workloads && event.Drain != "":
		return "draining"
	case event.Verdict != nil && event.Verdict.Clear:
		return "clear"
	case event.Verdict != nil && event.Verdict.Outcome != drain.OutcomeRefused:
		return "not_clear"
	case event.Verdict == nil && slices.Contains([]string{"in_service", "clear", "not_clear"}, event.Code):
		return event.Code
	}
	return ""
}

func changesState(event drain.Event) bool { return stateAfter(event) != "" }

// eventID stays unique even if a lost journal makes the numbers start again.
func eventID(event drain.Event) string {
	return strconv.FormatInt(event.Time.UnixMilli(), 10) + "-" + strconv.FormatUint(event.Seq, 10)
}

func (b *Outbox) publishMeta(ctx context.Context, event drain.Event) error {
	// The token that was refused the drain was refused this too, and a later one must not send it.
	if slices.ContainsFunc(b.Journal.Drains(), func(r journal.Record) bool {
		return r.State.ID == event.Drain && r.State.Verdict != nil && r.State.Verdict.Outcome == drain.OutcomeRefused
	}) {
		return nil
	}
	node, host, err := b.Node(ctx)
	// Finding the client may have shown that the event is another node's.
	if since, _ := journal.Since.Get(b.Journal); err != nil || event.Seq <= since {
		return err
	}
	// A resume tells of a node in service whether or not that is news.
	sending := host.NodeID + " " + stateAfter(event)
	if sent, _ := metaSentKey.Get(b.Journal); sent == sending && event.Verdict == nil {
		return nil
	}
	values := map[string]string{metaPrefix + "state": stateAfter(event), metaPrefix + "event": eventID(event)}
	if event.Verdict != nil {
		values[metaPrefix+"verdict"] = string(event.Verdict.Outcome)
		values[metaPrefix+"verdict_at"] = event.Time.Format(time.RFC3339)
		values[metaPrefix+"drain"] = event.Drain
	}
	if err = b.writeMeta(ctx, node, values); err == nil {
		b.Journal.Write(metaSentKey.Set(sending))
	}
	if !errors.Is(err, port.ErrUnsupported) {
		return err
	}
	if told, _ := metaUnsupportedKey.Get(b.Journal); told != host.Version {
		b.Journal.Write(metaUnsupportedKey.Set(host.Version))
		b.Say(drain.Event{Kind: drain.KindNotice, Code: "unsupported", Message: "the node's state is not published: " + err.Error()})
	}
	return nil
}

func (b *Outbox) writeMeta(ctx context.Context, node port.Node, values map[string]string) error {
	risk, systemJobs, err := b.EvaluationRisk(ctx)
	// An evaluation stops an outdated system allocation on an ineligible node, out of its turn.
	for _, alloc := range systemJobs {
		if outdated, err := node.Outdated(ctx, alloc); err != nil {
			return err
		} else if outdated {
			return errPutOff
		}
	}
	b.metaWrites.Lock()
	defer b.metaWrites.Unlock()
	if risk == "" && err == nil {
		// A drain may have begun meanwhile, and would not take this write back.
		risk, _, err = b.EvaluationRisk(ctx)
	}
	if risk != "" || err != nil {
		return cmp.Or(err, errPutOff)
	}
	return node.SetMeta(ctx, values)
}

// WithdrawMeta takes back a write that Nomad's client has yet to pass on, before a drain
// makes its evaluations harmful. That drain's own events replace it.
func (b *Outbox) WithdrawMeta(ctx context.Context, node port.Node) {
	if b.Settings == nil || !b.Settings().NodeMeta {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, withdrawWait)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		b.metaWrites.Lock()
		defer b.metaWrites.Unlock()
		if withdrawn, _ := node.WithdrawMeta(ctx, metaPrefix); withdrawn {
			b.Journal.Write(metaSentKey.Delete())
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
