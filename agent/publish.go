package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/textfile"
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
	case event.Verdict == nil && slices.Contains([]string{inServiceCode, "clear", "not_clear"}, event.Code):
		return event.Code
	}
	return ""
}

func changesState(event drain.Event) bool { return stateAfter(event) != "" }

// eventID stays unique even if a lost journal makes the numbers start again.
func eventID(event drain.Event) string {
	return strconv.FormatInt(event.Time.UnixMilli(), 10) + "-" + strconv.FormatUint(event.Seq, 10)
}

func (a *Agent) publishMeta(ctx context.Context, event drain.Event) error {
	// The token that was refused the drain was refused this too, and a later one must not send it.
	if slices.ContainsFunc(a.journal.Drains(), func(r journal.Record) bool {
		return r.State.ID == event.Drain && r.State.Verdict != nil && r.State.Verdict.Outcome == drain.OutcomeRefused
	}) {
		return nil
	}
	l, err := a.linked()
	// What an earlier process left is due before this one has found the client.
	if errors.Is(err, errNoLink) && a.await(ctx, func() bool { return a.link.Load() != nil }) == nil {
		l, err = a.linked()
	}
	if err != nil {
		return err
	}
	// A resume tells of a node in service whether or not that is news.
	sending := l.host.NodeID + " " + stateAfter(event)
	if sent, _ := metaSentKey.Get(a.journal); sent == sending && event.Verdict == nil {
		return nil
	}
	values := map[string]string{metaPrefix + "state": stateAfter(event), metaPrefix + "event": eventID(event)}
	if event.Verdict != nil {
		values[metaPrefix+"verdict"] = string(event.Verdict.Outcome)
		values[metaPrefix+"verdict_at"] = event.Time.Format(time.RFC3339)
		values[metaPrefix+"drain"] = event.Drain
	}
	if err = l.Node.SetMeta(ctx, values); err == nil {
		a.journal.Write(metaSentKey.Set(sending))
	}
	if !errors.Is(err, allocwatch.ErrUnsupported) {
		return err
	}
	if told, _ := metaUnsupportedKey.Get(a.journal); told != l.host.Version {
		a.journal.Write(metaUnsupportedKey.Set(l.host.Version))
		a.emit(notice("unsupported", "the node's state is not published: "+err.Error()))
	}
	return nil
}

// webhookClient follows no redirect, which would turn the POST into a GET and
// pass for a delivery.
var webhookClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (a *Agent) postWebhook(ctx context.Context, event drain.Event) error {
	webhook := a.config().Webhook
	host, _ := hostKey.Get(a.journal)
	var body bytes.Buffer
	if err := text.WriteJSON(&body, struct {
		ID     string `json:"id"`
		NodeID string `json:"node_id"`
		drain.Event
	}{eventID(event), host.NodeID, event}); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, webhook.URL, &body)
	if err != nil {
		return errors.New("webhook.url is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", eventID(event))
	request.Header.Set("User-Agent", "drainhold/"+a.version)
	if webhook.TokenFile != "" {
		token, err := textfile.Token(webhook.TokenFile)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if err := expectSuccess(webhookClient, request); err != nil {
		return fmt.Errorf("%w; check webhook.url and its receiver", err)
	}
	return nil
}
