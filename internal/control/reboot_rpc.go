package control

import (
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drainhold/drainhold/internal/api"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

func turnToWire(r TurnRequest) *agentv1.TakeTurnRequest {
	return &agentv1.TakeTurnRequest{
		Drain:  &agentv1.DrainRequest{Terms: termsToWire(r.Terms), NomadAddress: r.NomadAddress, Detach: r.Detach, RequireRoom: r.RequireRoom},
		Reboot: r.Reboot, SlotWait: durationpb.New(r.SlotWait), WaitWindow: r.WaitWindow, AllowDowntime: r.AllowDowntime, RejoinReboot: r.RejoinReboot,
	}
}

func turnFromWire(r *agentv1.TakeTurnRequest) TurnRequest {
	d := r.GetDrain()
	return TurnRequest{
		DrainRequest: DrainRequest{Terms: termsFromWire(d.GetTerms()), NomadAddress: d.GetNomadAddress(), Detach: d.GetDetach(), RequireRoom: d.GetRequireRoom()},
		Reboot:       r.GetReboot(), SlotWait: max(0, r.GetSlotWait().AsDuration()), WaitWindow: r.GetWaitWindow(),
		AllowDowntime: r.GetAllowDowntime(), RejoinReboot: r.GetRejoinReboot(),
	}
}

// RehearseReboot implements Fleet.
func (c *Client) RehearseReboot(ctx context.Context, request TurnRequest) (api.RebootPreview, error) {
	reply, err := agentv1.NewRebootServiceClient(c.conn).RehearseReboot(ctx, &agentv1.RehearseRebootRequest{Turn: turnToWire(request)})
	return decode[api.RebootPreview](ctx, reply.GetPreviewJson(), err)
}

type rebootServer struct {
	agentv1.UnimplementedRebootServiceServer
	fleet Fleet
}

func (s rebootServer) RehearseReboot(ctx context.Context, request *agentv1.RehearseRebootRequest) (*agentv1.RehearseRebootResponse, error) {
	data, err := encode(s.fleet.RehearseReboot(ctx, turnFromWire(request.GetTurn())))
	return &agentv1.RehearseRebootResponse{PreviewJson: data}, err
}
