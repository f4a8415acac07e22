package control

import (
	"context"

	"github.com/drainhold/drainhold/internal/api"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

// Monitored is the part of the local API that monitoring uses.
type Monitored interface {
	// Check answers one health check at once, from cached state.
	Check(ctx context.Context, name string) (api.CheckResult, error)
	// Doctor examines the host afresh. nomadAddress, if set, must be the agent's.
	Doctor(ctx context.Context, nomadAddress string) (api.DoctorReport, error)
}

// Check implements Agent.
func (c *Client) Check(ctx context.Context, name string) (api.CheckResult, error) {
	reply, err := c.api.Check(ctx, &agentv1.CheckRequest{Name: name})
	return decode[api.CheckResult](ctx, reply.GetResultJson(), err)
}

// Doctor implements Agent.
func (c *Client) Doctor(ctx context.Context, nomadAddress string) (api.DoctorReport, error) {
	reply, err := c.api.Doctor(ctx, &agentv1.DoctorRequest{NomadAddress: nomadAddress})
	return decode[api.DoctorReport](ctx, reply.GetReportJson(), err)
}

func (s server) Check(ctx context.Context, request *agentv1.CheckRequest) (*agentv1.CheckResponse, error) {
	data, err := encode(s.agent.Check(ctx, request.GetName()))
	return &agentv1.CheckResponse{ResultJson: data}, err
}

func (s server) Doctor(ctx context.Context, request *agentv1.DoctorRequest) (*agentv1.DoctorResponse, error) {
	data, err := encode(s.agent.Doctor(ctx, request.GetNomadAddress()))
	return &agentv1.DoctorResponse{ReportJson: data}, err
}
