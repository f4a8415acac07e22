package allocwatch

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/port"
)

// probeWait bounds the question to each port of an agent that is also a server.
const probeWait = time.Second

// place is where requests go: Config.Address, or a socket that was found.
type place struct {
	address string
	socket  port.Socket
}

func (p place) found() bool { return p.socket.Address.IsValid() }

// stranger reports whether it must be given no secret.
func (p place) stranger() bool { return p.found() && !p.socket.Trusted }

func (c *Client) where() place {
	if p := c.place.Load(); p != nil {
		return *p
	}
	return place{address: c.config.Address}
}

// Address returns where the agent was last found, or else the one in the Config.
func (c *Client) Address() string { return c.where().address }

// at returns a client for one place, to try it without sending other requests there.
func (c *Client) at(p place) *Client {
	trial := New(c.config)
	trial.templates = c.templates
	trial.place.Store(&p)
	return trial
}

func (c *Client) identifyAt(ctx context.Context, p place) (Host, error) {
	trial := c.at(p)
	defer trial.Close()
	return trial.identify(ctx)
}

// Identify finds the local node, and makes sure that the agent is a client on
// this very host. It needs no server unless the client's files are unreadable.
// With a Finder, it looks further if no such client answers at the address.
func (c *Client) Identify(ctx context.Context) (Host, error) {
	last := c.where()
	if c.config.Finder == nil || (last.socket.Trusted && c.config.Finder.Open(last.socket)) {
		return c.identify(ctx)
	}
	usual := place{address: c.config.Address}
	host, err := c.identifyAt(ctx, usual)
	if !errors.Is(err, ErrNoAgent) && !errors.Is(err, ErrWrongAgent) && !errors.Is(err, ErrSetup) {
		c.place.Store(&usual)
		return host, err
	}
	found, findErr := c.find(ctx)
	switch {
	case findErr != nil && (errors.Is(err, ErrNoAgent) || errors.Is(findErr, ErrSetup)):
		return Host{}, findErr
	case found.address == usual.address:
		c.place.Store(&usual)
		return Host{}, err
	case found.found():
		c.place.Store(&found)
		return c.identify(ctx)
	case last.found():
		// The client is away, whatever else has the usual address.
		return Host{}, nothingListens(last.address)
	}
	return Host{}, err
}

// find returns the zero place if no client listens.
func (c *Client) find(ctx context.Context) (place, error) {
	sockets, err := c.config.Finder.Find(ctx)
	if err != nil || len(sockets) == 0 {
		return place{}, err
	}
	scheme, _, _ := strings.Cut(c.config.Address, "://")
	placeOf := func(socket port.Socket) place { return place{scheme + "://" + socket.Address.String(), socket} }
	for _, socket := range sockets {
		if len(sockets) > 1 && c.speaksHTTP(ctx, socket, placeOf(socket).address) {
			return placeOf(socket), nil
		}
	}
	// What is wrong shows best at the likeliest.
	return placeOf(sockets[0]), nil
}

// speaksHTTP sends no token.
func (c *Client) speaksHTTP(ctx context.Context, socket port.Socket, address string) bool {
	socket.Trusted = false
	trial := c.at(place{address, socket})
	defer trial.Close()
	ctx, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	_, _, err := getLocal[struct{}](ctx, trial, need{}, "/v1/agent/health", api.QueryOptions{})
	return err == nil || errors.Is(err, drain.ErrRefused) || statusOf(err) == http.StatusInternalServerError
}

// dialFound refuses a connection to whatever has taken the address since the client let go of it.
func (c *Client) dialFound(ctx context.Context, socket port.Socket) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", socket.Address.String())
	if err == nil && !c.config.Finder.Open(socket) {
		return nil, errors.Join(syscall.ECONNREFUSED, conn.Close())
	}
	return conn, err
}

// Listening reports whether anything on this host accepts connections at the
// agent's address. It needs neither a token nor a certificate. With a Finder, a
// client counts wherever it listens, and a mere server does not.
func (c *Client) Listening(ctx context.Context) (bool, error) {
	if c.config.Finder == nil {
		return c.accepts(ctx)
	}
	if sockets, err := c.config.Finder.Find(ctx); err != nil || len(sockets) > 0 {
		// Each of its errors is about an agent that runs.
		return true, err
	}
	usual := c.at(place{address: c.config.Address})
	defer usual.Close()
	listening, err := usual.accepts(ctx)
	return listening && !usual.onlyServer(ctx), err
}
