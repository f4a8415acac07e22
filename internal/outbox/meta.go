package outbox

import (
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
	if err = node.SetMeta(ctx, values); err == nil {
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
