package allocwatch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/internal/capped"
	"github.com/drainhold/drainhold/internal/textfile"
)

// idleConnections lets a burst of requests reuse its connections, and frees them soon after.
const idleConnections = 15 * time.Second

const (
	// largestRecord limits a reply, and each entry of a list that is streamed.
	largestRecord = 32 << 20
	// A node's allocations can come to some hundreds of MB.
	largestList = 4 << 30
	longestList = 100_000
)

// newHTTPClient replaces the library's own, which offers no way to stream an
// answer and also learn its index.
func (c *Client) newHTTPClient(p place, settings *api.TLSConfig) (*http.Client, error) {
	transport := &http.Transport{
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: maxRequests, IdleConnTimeout: idleConnections, DisableCompression: true,
	}
	if socket, isUnix := strings.CutPrefix(p.address, "unix://"); isUnix {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	} else if p.found() {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dialFound(ctx, p.socket) }
	}
	if err := textfile.CheckCerts(settings.CACert, settings.ClientCert, settings.ClientKey); err != nil {
		return nil, err
	}
	// A redirect leads to another name's record, and would turn a write into a read.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	err := api.ConfigureTLS(client, settings)
	client.Transport = localTransport{transport}
	return client, err
}

type localTransport struct{ *http.Transport }

// indexKey is the context's key for where a streamed request wants its answer's index.
type indexKey struct{}

func (t localTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// Between two processes of one host, compression only costs time.
	request = request.Clone(request.Context())
	request.Header.Del("Accept-Encoding")
	response, err := t.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// The library would unpack it past any limit.
	response.Header.Del("Content-Encoding")
	limit := int64(largestRecord)
	if index, isList := request.Context().Value(indexKey{}).(*uint64); isList {
		*index, _ = strconv.ParseUint(response.Header.Get("X-Nomad-Index"), 10, 64)
		limit = largestList
	}
	capped.Body(response, limit)
	return response, nil
}

// streamed is what an answer to getEach was like.
type streamed struct {
	index uint64
	bytes int64
}

// getEach is get for a long list. It holds only one element at a time.
func getEach[T any](ctx context.Context, c *Client, n need, path string, options api.QueryOptions, take func(*T) error) (streamed, error) {
	var index uint64
	var bytes int64
	err := c.do(ctx, n, func(client *api.Client, token string) error {
		options.AuthToken = token
		body, err := client.Raw().Response(path, options.WithContext(context.WithValue(ctx, indexKey{}, &index)))
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		entry := capped.NewReader(body, largestRecord)
		list := json.NewDecoder(entry)
		if opening, err := list.Token(); ctx.Err() != nil {
			return ctx.Err()
		} else if errors.Is(err, capped.ErrTooLarge) {
			return err
		} else if err != nil || index == 0 || opening != json.Delim('[') {
			return errNoAnswer
		}
		for count := 1; list.More(); count++ {
			var element T
			if count > longestList {
				return fmt.Errorf("%w: it has more than %d entries", capped.ErrTooLarge, longestList)
			} else if err := list.Decode(&element); err != nil {
				return err
			} else if err := take(&element); err != nil {
				return err
			}
			entry.Renew()
		}
		// A list that was cut off between two elements lacks its bracket.
		_, err = list.Token()
		// Reading to the end lets the connection be used again.
		list.More()
		bytes = list.InputOffset()
		return err
	})
	return streamed{index, bytes}, err
}
