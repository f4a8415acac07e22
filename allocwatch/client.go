// Package allocwatch is drainhold's side of Nomad's HTTP API: the local node,
// its allocations, drain requests, and the witnesses that ask Nomad.
//
// Every call ends with its context. Retrying is the caller's job, except when
// Nomad's limit on connections turns a request away.
package allocwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	documents "github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// maxRequests keeps well below Nomad's limit of 100 connections for each
// address, which everything else on loopback shares.
const maxRequests = 16

// Config says how to reach the local Nomad agent. The environment is not read.
type Config struct {
	// Address has a scheme: http, https or unix.
	Address string
	// Token wins over TokenFile, which is read again for each request.
	Token, TokenFile string
	Region           string
	// HTTPAuth is "user" or "user:password".
	HTTPAuth                          string
	CAFile, CAPath, CertFile, KeyFile string
	TLSServerName                     string
	Insecure                          bool
	// DataDir is where this process sees the client's data_dir, if Nomad sees
	// it elsewhere.
	DataDir string
	// Finder, if set, is asked when no client of this host answers at Address.
	Finder port.Finder
}

// Client talks to one Nomad agent.
type Client struct {
	config Config
	slots  chan struct{}
	// limitedAt is when Nomad last said that it has too many connections.
	limitedAt atomic.Pointer[time.Time]
	collected *collected
	// place is nil until Identify has chosen one.
	place atomic.Pointer[place]
	// templates has the last result of each address template.
	templates *sync.Map

	mu        sync.Mutex
	api       *api.Client
	apiPlace  place
	certStamp string
}

// New returns a client. It does no I/O.
func New(config Config) *Client {
	return &Client{config: config, slots: make(chan struct{}, maxRequests), collected: new(collected), templates: new(sync.Map)}
}

// Close drops idle connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api != nil {
		c.api.Close()
	}
}

// connect returns the API client, built anew if the place or a certificate file has changed.
func (c *Client) connect(p place) (*api.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stamp := textfile.Stamp(c.config.CAFile, c.config.CAPath, c.config.CertFile, c.config.KeyFile)
	if c.api != nil && c.apiPlace != p {
		c.api.Close()
		c.api = nil
	}
	if c.api != nil && stamp == c.certStamp {
		return c.api, nil
	}
	httpClient, err := c.newHTTPClient(p, &api.TLSConfig{
		CACert: c.config.CAFile, CAPath: c.config.CAPath, ClientCert: c.config.CertFile, ClientKey: c.config.KeyFile,
		TLSServerName: c.config.TLSServerName, Insecure: c.config.Insecure,
	})
	config := &api.Config{Address: p.address, Region: c.config.Region, HttpClient: httpClient}
	if c.config.HTTPAuth != "" && !p.stranger() {
		user, password, _ := strings.Cut(c.config.HTTPAuth, ":")
		config.HttpAuth = &api.HttpBasicAuth{Username: user, Password: password}
	}
	var client *api.Client
	if err == nil {
		client, err = api.NewClient(config)
	}
	switch {
	case err != nil && c.api != nil:
		// A rotation replaces the certificate and its key one after the other.
		return c.api, nil
	case err != nil:
		return nil, explainf(ErrSetup, "cannot set up TLS for Nomad: %v", err).WithCure("check NOMAD_CACERT, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY")
	case c.api != nil:
		c.api.Close()
	}
	c.api, c.apiPlace, c.certStamp = client, p, stamp
	return client, nil
}

func (c *Client) token(p place) (string, error) {
	if p.stranger() {
		return "", nil
	}
	if c.config.Token != "" || c.config.TokenFile == "" {
		return c.config.Token, nil
	}
	return textfile.Token(c.config.TokenFile)
}

// need describes a request for error messages.
type need struct {
	// what completes "the token may not ...".
	what       string
	capability string
}

func needIn(namespace, what, capability string) need {
	return need{what, fmt.Sprintf("%s in namespace %q", capability, cmp.Or(namespace, "default"))}
}

// do runs one request within the limit on concurrent ones, and explains its error.
func (c *Client) do(ctx context.Context, n need, request func(client *api.Client, token string) error) error {
	if c.config.Finder != nil && c.place.Load() == nil {
		if _, err := c.Identify(ctx); c.place.Load() == nil {
			return err
		}
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return c.explain(ctx.Err(), n, "")
	}
	p := c.where()
	client, err := c.connect(p)
	if err != nil {
		return err
	}
	token, err := c.token(p)
	if err != nil {
		return explainf(ErrSetup, "%v", err).WithCure("check nomad.token_file")
	}
	if odd := documents.FirstOdd(token); odd != "" {
		return explainf(ErrSetup, "the Nomad token has %s", odd).WithCure("set NOMAD_TOKEN to the secret ID alone")
	}
	limited, err := c.pastLimit(ctx, func() error { return request(client, token) })
	if limited {
		return explainf(ctx.Err(), "Nomad has too many connections from this host to take another; close some, or raise its limits.http_max_conns_per_client")
	}
	err = c.explain(err, n, token)
	if p.stranger() && errors.Is(err, drain.ErrRefused) {
		return explainf(err, "the Nomad client at %s gets no token, since it is not the process of Nomad's systemd unit", p.address).
			WithCure("if it is this host's client, set NOMAD_ADDR or nomad.address to that address")
	}
	return err
}

// get reads one endpoint, consistently. A reply that Nomad's own exit cut short
// looks like an empty success, and only its missing index gives it away.
func get[T any](ctx context.Context, c *Client, n need, path string, options api.QueryOptions) (T, uint64, error) {
	value, index, err := getLocal[T](ctx, c, n, path, options)
	if err == nil && index == 0 {
		err = errNoAnswer
	}
	return value, index, err
}

// getLocal reads an endpoint whose answer carries no index.
func getLocal[T any](ctx context.Context, c *Client, n need, path string, options api.QueryOptions) (T, uint64, error) {
	var value T
	var index uint64
	err := c.do(ctx, n, func(client *api.Client, token string) error {
		options.AuthToken = token
		meta, err := client.Raw().Query(path, &value, options.WithContext(ctx))
		if err == nil {
			index = meta.LastIndex
		}
		return err
	})
	return value, index, err
}

// put sends a change, and requires the index that shows that a server made it.
func put[T any](ctx context.Context, c *Client, n need, path, namespace string, body T) error {
	return c.do(ctx, n, func(client *api.Client, token string) error {
		var reply struct{ Index, NodeModifyIndex, EvalCreateIndex uint64 }
		options := &api.WriteOptions{AuthToken: token, Namespace: namespace}
		meta, err := client.Raw().Write(path, body, &reply, options.WithContext(ctx))
		if err == nil && max(meta.LastIndex, reply.Index, reply.NodeModifyIndex, reply.EvalCreateIndex) == 0 {
			return errNoAnswer
		}
		return err
	})
}

func (c *Client) remove(ctx context.Context, n need, path, namespace string) error {
	return c.do(ctx, n, func(client *api.Client, token string) error {
		options := &api.WriteOptions{AuthToken: token, Namespace: namespace}
		_, err := client.Raw().Delete(path, nil, options.WithContext(ctx))
		return err
	})
}

func statusOf(err error) int {
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return response.StatusCode()
	}
	return 0
}

func notFound(err error) bool { return statusOf(err) == http.StatusNotFound }

// confirmAbsence follows a 404, and fails unless that meant what it said. An
// exiting agent answers 404 too, but then it cannot name the leader.
func (c *Client) confirmAbsence(ctx context.Context) error {
	leader, _, err := getLocal[string](ctx, c, need{what: "name the leader"}, "/v1/status/leader", api.QueryOptions{})
	if err == nil && leader == "" {
		return errNoAnswer
	}
	return err
}
