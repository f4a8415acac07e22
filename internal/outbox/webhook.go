package outbox

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/probe"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/textfile"
)

// webhookClient follows no redirect, which would turn the POST into a GET and
// pass for a delivery.
var webhookClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (b *Outbox) postWebhook(ctx context.Context, event drain.Event) error {
	settings := b.Settings()
	host, _ := journal.Host.Get(b.Journal)
	var body bytes.Buffer
	if err := text.WriteJSON(&body, struct {
		ID     string `json:"id"`
		NodeID string `json:"node_id"`
		drain.Event
	}{eventID(event), host.NodeID, event}); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, settings.WebhookURL, &body)
	if err != nil {
		return errors.New("webhook.url is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", eventID(event))
	request.Header.Set("User-Agent", "drainhold/"+b.Version)
	if settings.WebhookTokenFile != "" {
		token, err := textfile.Token(settings.WebhookTokenFile)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if err := probe.Send(webhookClient, request); err != nil {
		return api.ProblemOf(err).WithCure("check webhook.url and its receiver")
	}
	return nil
}
