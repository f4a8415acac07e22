// Package metadata is the HTTP client for a cloud's metadata service.
package metadata

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/capped"
)

const (
	// Timeout bounds one reading of a feed.
	Timeout = 5 * time.Second
	// mostBytes is far more than any list of events.
	mostBytes = 1 << 20
)

// ErrNotFound is matched by a 404, which for many keys means that there is no notice.
var ErrNotFound = errors.New("not found")

// Client never uses a proxy, follows no redirect, and bounds each reply.
type Client struct{ transport *http.Transport }

// NewClient returns one with connections of its own.
func NewClient() Client {
	return Client{&http.Transport{MaxIdleConnsPerHost: 5, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 16 << 10, DisableCompression: true}}
}

// Do sends one request.
func (c Client) Do(request *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(request)
	if err == nil {
		capped.Body(response, mostBytes)
	}
	return response, err
}

// Service is a metadata service that wants one header and no token.
type Service struct {
	Client
	Base, Header, Value string
}

// Get returns the body of a 200, without the space around it.
func (s Service) Get(ctx context.Context, path string) (string, error) {
	return s.send(ctx, http.MethodGet, path, nil)
}

// Post sends JSON.
func (s Service) Post(ctx context.Context, path string, document []byte) error {
	_, err := s.send(ctx, http.MethodPost, path, document)
	return err
}

func (s Service) send(ctx context.Context, method, path string, body []byte) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(s.Base, "/")+path, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	if request.Header.Set(s.Header, s.Value); body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := s.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return "", fmt.Errorf("%s is %w", request.URL.Path, ErrNotFound)
	case response.StatusCode != http.StatusOK:
		return "", Refusal(response)
	}
	return strings.TrimSpace(string(reply)), err
}

// Refusal is the error for a reply that is no 200.
func Refusal(response *http.Response) error {
	return fmt.Errorf("it answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
}

// Nonsense is the error for a reply that the cloud's documents do not allow.
func Nonsense(reply string) error { return fmt.Errorf("it answers %.80q, which makes no sense", reply) }
