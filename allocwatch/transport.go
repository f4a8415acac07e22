package allocwatch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// idleConnections lets a burst of requests reuse its connections, and frees them soon after.
const idleConnections = 15 * time.Second

// newHTTPClient replaces the library's own, which offers no way to stream an
// answer and also learn its index.
func newHTTPClient(address string, settings *api.TLSConfig) (*http.Client, error) {
	transport := &http.Transport{
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: maxRequests, IdleConnTimeout: idleConnections, DisableCompression: true,
	}
	if socket, isUnix := strings.CutPrefix(address, "unix://"); isUnix {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	// A redirect leads to another name's record, and would turn a write into a read.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	err := api.ConfigureTLS(client, settings)
	client.Transport = localTransport{transport}
	return client, err
}

type localTransport struct{ *http.Transport }

// indexKey is the context's key for where a request wants its answer's index.
type indexKey struct{}

func (t localTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// Between two processes of one host, compression only costs time.
	request = request.Clone(request.Context())
	request.Header.Del("Accept-Encoding")
	response, err := t.Transport.RoundTrip(request)
	if index, wanted := request.Context().Value(indexKey{}).(*uint64); wanted && err == nil {
		*index, _ = strconv.ParseUint(response.Header.Get("X-Nomad-Index"), 10, 64)
	}
	return response, err
}

// getEach is get for a long list. It holds only one element at a time.
func getEach[T any](ctx context.Context, c *Client, n need, path string, options api.QueryOptions, take func(*T) error) (uint64, error) {
	var index uint64
	err := c.do(ctx, n, func(client *api.Client, token string) error {
		options.AuthToken = token
		body, err := client.Raw().Response(path, options.WithContext(context.WithValue(ctx, indexKey{}, &index)))
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		list := json.NewDecoder(body)
		if opening, err := list.Token(); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil || index == 0 || opening != json.Delim('[') {
			return errNoAnswer
		}
		for list.More() {
			var element T
			if err := list.Decode(&element); err != nil {
				return err
			} else if err := take(&element); err != nil {
				return err
			}
		}
		// A list that was cut off between two elements lacks its bracket.
		_, err = list.Token()
		// Reading to the end lets the connection be used again.
		list.More()
		return err
	})
	return index, err
}
