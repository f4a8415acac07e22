// Package wire holds what the agent and its plugins must agree on: the
// handshake, and the contract's types as protobuf messages.
package wire

import (
	"context"
	"strings"

	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/drainhold/drainhold/drain"
	witnessv1 "github.com/drainhold/drainhold/proto/drainhold/witness/v1"
	"github.com/drainhold/drainhold/witness"
)

// The cookie only tells a plugin that the agent started it. It is no secret.
const (
	CookieKey   = "DRAINHOLD_PLUGIN"
	CookieValue = "witness"
)

// Handshake is the same for every version of the protocol.
var Handshake = goplugin.HandshakeConfig{MagicCookieKey: CookieKey, MagicCookieValue: CookieValue}

// Versions gives the protocol's versions. The agent passes no server.
func Versions(server witnessv1.WitnessServiceServer) map[int]goplugin.PluginSet {
	return map[int]goplugin.PluginSet{1: {"witness": &service{server: server}}}
}

type service struct {
	goplugin.NetRPCUnsupportedPlugin
	server witnessv1.WitnessServiceServer
}

func (s *service) GRPCServer(_ *goplugin.GRPCBroker, server *grpc.Server) error {
	witnessv1.RegisterWitnessServiceServer(server, s.server)
	return nil
}

func (*service) GRPCClient(_ context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return witnessv1.NewWitnessServiceClient(conn), nil
}

// EncodeAlloc keeps only what a plugin is to be told.
func EncodeAlloc(a witness.Alloc) *witnessv1.Alloc {
	return &witnessv1.Alloc{Id: a.ID, Namespace: a.Namespace, Job: a.Job, Group: a.Group, Type: string(a.Type), Addresses: a.Addresses}
}

// DecodeAlloc is the reverse of EncodeAlloc.
func DecodeAlloc(a *witnessv1.Alloc) witness.Alloc {
	return witness.Alloc{ID: a.GetId(), Namespace: a.GetNamespace(), Job: a.GetJob(), Group: a.GetGroup(),
		Type: drain.JobType(a.GetType()), Addresses: a.GetAddresses()}
}

// EncodeLeftover mends the description, since protobuf takes only UTF-8.
func EncodeLeftover(l witness.Leftover) *witnessv1.Leftover {
	return &witnessv1.Leftover{Id: l.ID, AllocId: l.AllocID, What: strings.ToValidUTF8(l.What, "?"), Clearable: l.Clearable}
}

// DecodeLeftover gives a leftover that blocks Deregistered, as all of a plugin's do.
func DecodeLeftover(l *witnessv1.Leftover) witness.Leftover {
	return witness.Leftover{ID: l.GetId(), AllocID: l.GetAllocId(), Blocks: drain.Deregistered, What: l.GetWhat(), Clearable: l.GetClearable()}
}
