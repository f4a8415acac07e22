// Package plugin turns a witness into a program that the agent can run.
// docs/plugins.md builds one from nothing.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"

	"github.com/drainhold/drainhold/internal/pluginhost/wire"
	witnessv1 "github.com/drainhold/drainhold/proto/drainhold/witness/v1"
	"github.com/drainhold/drainhold/witness"
)

// Witness is [witness.Witness] without Source, which the agent supplies.
//
// Of an allocation, a plugin is told ID, Namespace, Job, Group, Type and
// Addresses. Of a leftover, it gives ID, AllocID, What and Clearable.
type Witness interface {
	// List reports what the query's allocations hold, and changes nothing. An
	// empty answer means gone, so a failure to look must be an error or a doubt.
	List(ctx context.Context, query witness.Query) (witness.Findings, error)
	// Clear removes one leftover. One that is already gone is no error.
	Clear(ctx context.Context, alloc witness.Alloc, leftover witness.Leftover) error
}

// Serve is a plugin's main function, and must come before any output on
// standard output. It calls open once, with the plugin's settings, and serves
// the witness until the agent ends the process.
func Serve[W Witness](open func(settings map[string]string) (W, error)) {
	if os.Getenv(wire.CookieKey) != wire.CookieValue {
		fmt.Fprintf(os.Stderr, "%s is a plugin, which the drainhold agent starts: name it in a plugin block of the agent's configuration\n", os.Args[0])
		os.Exit(2)
	}
	// A shutdown begins with SIGTERM, just when the plugin is needed. Unlike
	// signal.Ignore, this is not passed on to the plugin's children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)

	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig:  wire.Handshake,
		VersionedPlugins: wire.Versions(&server{open: func(settings map[string]string) (Witness, error) { return open(settings) }}),
		GRPCServer:       goplugin.DefaultGRPCServer,
		Logger:           hclog.New(&hclog.LoggerOptions{Level: hclog.Error, DisableTime: true}),
	})
}

var errUnconfigured = errors.New("the plugin has no settings yet: call Configure first")

type server struct {
	witnessv1.UnimplementedWitnessServiceServer
	open   func(map[string]string) (Witness, error)
	opened atomic.Pointer[Witness]
}

func (s *server) Configure(_ context.Context, request *witnessv1.ConfigureRequest) (*witnessv1.ConfigureResponse, error) {
	opened, err := s.open(request.GetSettings())
	if err != nil {
		return nil, err
	}
	s.opened.Store(&opened)
	return &witnessv1.ConfigureResponse{}, nil
}

func (s *server) List(ctx context.Context, request *witnessv1.ListRequest) (*witnessv1.ListResponse, error) {
	opened := s.opened.Load()
	if opened == nil {
		return nil, errUnconfigured
	}
	var query witness.Query
	for _, alloc := range request.GetAllocs() {
		query.Allocs = append(query.Allocs, wire.DecodeAlloc(alloc))
	}
	found, err := (*opened).List(ctx, query)
	if err != nil {
		return nil, err
	}
	response := &witnessv1.ListResponse{Doubts: found.Doubts, Notes: found.Notes}
	for _, leftover := range found.Leftovers {
		response.Leftovers = append(response.Leftovers, wire.EncodeLeftover(leftover))
	}
	return response, nil
}

func (s *server) Clear(ctx context.Context, request *witnessv1.ClearRequest) (*witnessv1.ClearResponse, error) {
	opened := s.opened.Load()
	if opened == nil {
		return nil, errUnconfigured
	}
	err := (*opened).Clear(ctx, wire.DecodeAlloc(request.GetAlloc()), wire.DecodeLeftover(request.GetLeftover()))
	return &witnessv1.ClearResponse{}, err
}
