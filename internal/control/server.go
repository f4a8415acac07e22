package control

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drainhold/drainhold/drain"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

// server puts an Agent behind gRPC.
type server struct {
	agentv1.UnimplementedAgentServiceServer
	agent Agent
}

var errReadOnly = status.Error(codes.PermissionDenied, "only root or the agent's own user may change this node; run it with sudo")

func toStatus(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrGone):
		return status.Error(codes.Unavailable, err.Error())
	case errors.Is(err, ErrUnconfirmed):
		return status.Error(codes.Aborted, strings.ToValidUTF8(whyUnconfirmed(err), "\ufffd"))
	}
	return status.Error(codes.FailedPrecondition, strings.ToValidUTF8(err.Error(), "\ufffd"))
}

// whyUnconfirmed is what a client appends to ErrUnconfirmed, which it supplies itself.
func whyUnconfirmed(err error) (why string) {
	reasons := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		reasons = joined.Unwrap()
	}
	for _, reason := range reasons {
		if reason != ErrUnconfirmed { //nolint:errorlint // One that wraps it has more to say.
			why += ": " + reason.Error()
		}
	}
	return why
}

func encode[T any](value T, err error) ([]byte, error) {
	if err != nil {
		return nil, toStatus(err)
	}
	return json.Marshal(value)
}

func (s server) Drain(ctx context.Context, request *agentv1.DrainRequest) (*agentv1.DrainResponse, error) {
	terms, readOnly := termsFromWire(request.GetTerms()), !mayChange(ctx)
	if readOnly && (terms.Shutdown || (!terms.Monitor && request.GetRejoin() == "")) {
		return nil, errReadOnly
	}
	ticket, err := s.agent.Drain(ctx, DrainRequest{
		Terms: terms, NomadAddress: request.GetNomadAddress(), Rejoin: request.GetRejoin(), Detach: request.GetDetach(), ReadOnly: readOnly,
		RequireRoom: request.GetRequireRoom(),
	})
	return &agentv1.DrainResponse{DrainId: ticket.DrainID, After: ticket.After}, toStatus(err)
}

func (s server) Follow(request *agentv1.FollowRequest, stream grpc.ServerStreamingServer[agentv1.FollowResponse]) error {
	var sendErr error
	err := s.agent.Follow(stream.Context(), request.GetAfter(), func(event *drain.Event) bool {
		reply := &agentv1.FollowResponse{}
		if event != nil {
			reply.Seq = event.Seq
			reply.EventJson, sendErr = json.Marshal(event)
		}
		if sendErr == nil {
			sendErr = stream.Send(reply)
		}
		return sendErr == nil
	})
	if sendErr != nil {
		return sendErr
	}
	return toStatus(err)
}

func (s server) Resume(ctx context.Context, request *agentv1.ResumeRequest) (*agentv1.ResumeResponse, error) {
	if !mayChange(ctx) {
		return nil, errReadOnly
	}
	data, err := encode(s.agent.Resume(ctx, ResumeRequest{
		KeepIneligible: request.GetKeepIneligible(), NomadAddress: request.GetNomadAddress(),
		Message: request.GetMessage(), Meta: request.GetMeta(),
	}))
	return &agentv1.ResumeResponse{EventJson: data}, err
}

func (s server) Status(ctx context.Context, request *agentv1.StatusRequest) (*agentv1.StatusResponse, error) {
	data, err := encode(s.agent.Status(ctx, StatusRequest{Refresh: request.GetRefresh(), NomadAddress: request.GetNomadAddress()}))
	return &agentv1.StatusResponse{StatusJson: data}, err
}
