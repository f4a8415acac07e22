package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"

	"github.com/drainhold/drainhold/drain"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

// TakeTurn implements Fleet.
func (c *Client) TakeTurn(ctx context.Context, request TurnRequest, see func(*drain.Event)) (Ticket, error) {
	streamCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := agentv1.NewFleetServiceClient(c.conn).TakeTurn(streamCtx, turnToWire(request))
	for err == nil {
		var reply *agentv1.TakeTurnResponse
		if reply, err = stream.Recv(); err != nil {
			break
		}
		var event *drain.Event
		switch news := reply.GetNews().(type) {
		case *agentv1.TakeTurnResponse_Done:
			return Ticket{DrainID: news.Done.GetDrainId(), After: news.Done.GetAfter()}, nil
		case *agentv1.TakeTurnResponse_GaveUp:
			return Ticket{}, GaveUp(news.GaveUp)
		case *agentv1.TakeTurnResponse_EventJson:
			if err := json.Unmarshal(news.EventJson, &event); err != nil {
				return Ticket{}, err
			}
		}
		see(event)
	}
	if errors.Is(err, io.EOF) {
		return Ticket{}, ErrGone
	}
	return Ticket{}, fromStatus(ctx, err)
}

// Slots implements Fleet.
func (c *Client) Slots(ctx context.Context, nomadAddress string) (FleetSlots, error) {
	reply, err := agentv1.NewFleetServiceClient(c.conn).ListSlots(ctx, &agentv1.ListSlotsRequest{NomadAddress: nomadAddress})
	return decode[FleetSlots](ctx, reply.GetFleetJson(), err)
}

// ReleaseSlot implements Fleet.
func (c *Client) ReleaseSlot(ctx context.Context, node, nomadAddress string) (drain.Event, error) {
	reply, err := agentv1.NewFleetServiceClient(c.conn).ReleaseSlot(ctx, &agentv1.ReleaseSlotRequest{Node: node, NomadAddress: nomadAddress})
	return decode[drain.Event](ctx, reply.GetEventJson(), err)
}

type fleetServer struct {
	agentv1.UnimplementedFleetServiceServer
	fleet Fleet
}

func (s fleetServer) TakeTurn(request *agentv1.TakeTurnRequest, stream grpc.ServerStreamingServer[agentv1.TakeTurnResponse]) error {
	if !mayChange(stream.Context()) {
		return errReadOnly
	}
	ticket, err := s.fleet.TakeTurn(stream.Context(), turnFromWire(request), func(event *drain.Event) {
		reply := &agentv1.TakeTurnResponse{}
		if data, err := json.Marshal(event); event != nil && err == nil {
			reply.News = &agentv1.TakeTurnResponse_EventJson{EventJson: data}
		}
		// A failed send ends the stream's context, and with it the turn.
		_ = stream.Send(reply)
	})
	if reason, gaveUp := errors.AsType[GaveUp](err); gaveUp {
		return stream.Send(&agentv1.TakeTurnResponse{News: &agentv1.TakeTurnResponse_GaveUp{GaveUp: strings.ToValidUTF8(string(reason), "\ufffd")}})
	} else if err != nil {
		return toStatus(err)
	}
	return stream.Send(&agentv1.TakeTurnResponse{News: &agentv1.TakeTurnResponse_Done{
		Done: &agentv1.DrainResponse{DrainId: ticket.DrainID, After: ticket.After},
	}})
}

func (s fleetServer) ListSlots(ctx context.Context, request *agentv1.ListSlotsRequest) (*agentv1.ListSlotsResponse, error) {
	data, err := encode(s.fleet.Slots(ctx, request.GetNomadAddress()))
	return &agentv1.ListSlotsResponse{FleetJson: data}, err
}

func (s fleetServer) ReleaseSlot(ctx context.Context, request *agentv1.ReleaseSlotRequest) (*agentv1.ReleaseSlotResponse, error) {
	if !mayChange(ctx) {
		return nil, errReadOnly
	}
	data, err := encode(s.fleet.ReleaseSlot(ctx, request.GetNode(), request.GetNomadAddress()))
	return &agentv1.ReleaseSlotResponse{EventJson: data}, err
}
