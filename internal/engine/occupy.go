package engine

import (
	"context"
	"io"
	"net/http"
	"net/url"
)

// Occupy keeps one request open until the daemon or the context ends it. It asks
// for the events of a container that does not exist, so nothing is ever sent.
func (e *Engine) Occupy(ctx context.Context) {
	address, err := url.Parse(e.endpoint)
	if err != nil || e.broken != nil {
		return
	}
	if address.Scheme == "unix" {
		address = &url.URL{Scheme: "http", Host: "localhost"}
	}
	address.Path, address.RawQuery = "/events", url.Values{"filters": {`{"container":["drainhold keeps this open"]}`}}.Encode()
	// The library's own listener reconnects at its own pace, and takes no context.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return
	}
	if response, err := e.client.HTTPClient.Do(request); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
	}
}
