package control

import (
	"context"

	"github.com/drainhold/drainhold/drain"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

// Views are the calls that look ahead and back. They change nothing, so anyone
// who may open the socket may make them.
type Views interface {
	// Preview works out what a drain on these terms would do.
	Preview(ctx context.Context, request PreviewRequest) (drain.Preview, error)
	// Report describes past drains from the journal alone.
	Report(ctx context.Context, request ReportRequest) (Report, error)
}

// PreviewRequest asks for a dry run.
type PreviewRequest struct {
	Terms        drain.Request
	NomadAddress string
}

// ReportRequest picks drains.
type ReportRequest struct {
	// ID, if set, is the start of the ID of the only drain wanted.
	ID string
	// Shutdowns leaves out the drains on request.
	Shutdowns bool
	// Full is how many of the newest get a timeline.
	Full int
}

// Preview implements Agent.
func (c *Client) Preview(ctx context.Context, request PreviewRequest) (drain.Preview, error) {
	reply, err := c.api.Preview(ctx, &agentv1.PreviewRequest{Terms: termsToWire(request.Terms), NomadAddress: request.NomadAddress})
	return decode[drain.Preview](ctx, reply.GetPreviewJson(), err)
}

// Report implements Agent.
func (c *Client) Report(ctx context.Context, request ReportRequest) (Report, error) {
	reply, err := c.api.Report(ctx, &agentv1.ReportRequest{Id: request.ID, Shutdowns: request.Shutdowns, Full: int64(request.Full)})
	return decode[Report](ctx, reply.GetReportJson(), err)
}

func (s server) Preview(ctx context.Context, request *agentv1.PreviewRequest) (*agentv1.PreviewResponse, error) {
	data, err := encode(s.agent.Preview(ctx, PreviewRequest{Terms: termsFromWire(request.GetTerms()), NomadAddress: request.GetNomadAddress()}))
	return &agentv1.PreviewResponse{PreviewJson: data}, err
}

func (s server) Report(ctx context.Context, request *agentv1.ReportRequest) (*agentv1.ReportResponse, error) {
	data, err := encode(s.agent.Report(ctx, ReportRequest{ID: request.GetId(), Shutdowns: request.GetShutdowns(), Full: int(request.GetFull())}))
	return &agentv1.ReportResponse{ReportJson: data}, err
}
