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

// Report is what `drainhold report -json` prints.
type Report struct {
	// Drains has the newest first.
	Drains []ReportedDrain `json:"drains"`
}

// ReportedDrain is one drain of a report.
type ReportedDrain struct {
	PastDrain
	Adopted  bool      `json:"adopted"`
	Message  string    `json:"message,omitempty"`
	Timeline *Timeline `json:"timeline,omitempty"`
}

// Timeline is the course of a drain. Its times are seconds since the drain began.
type Timeline struct {
	// Seconds is the time of the drain's last event.
	Seconds float64     `json:"seconds"`
	Stages  []StageSpan `json:"stages"`
	Allocs  []AllocSpan `json:"allocations"`
	Longest *Wait       `json:"longest,omitempty"`
	// Events are those that the spans do not tell, with the verdict last.
	Events []drain.Event `json:"events"`
	// Sweep and Return are what followed a shutdown's drain.
	Sweep  []drain.Event `json:"sweep"`
	Return []drain.Event `json:"return"`
}

// StageSpan is the time that one stage took.
type StageSpan struct {
	Stage drain.Stage `json:"stage"`
	From  float64     `json:"from_seconds"`
	To    float64     `json:"to_seconds"`
}

// AllocSpan is one allocation's way out. A step that it never reached is nil.
type AllocSpan struct {
	drain.Ref
	Stage     drain.Stage `json:"stage"`
	Found     float64     `json:"found_seconds"`
	Stopping  *float64    `json:"stopping_seconds"`
	Stopped   *float64    `json:"stopped_seconds"`
	Confirmed *float64    `json:"confirmed_seconds"`
}

// Phase is a part of an allocation's way out.
type Phase string

// The phases, in order.
const (
	Waiting    Phase = "waiting"
	Stopping   Phase = "stopping"
	Confirming Phase = "confirming"
)

// Wait is the time that one allocation spent in one phase.
type Wait struct {
	Alloc   drain.Ref `json:"alloc"`
	Phase   Phase     `json:"phase"`
	Seconds float64   `json:"seconds"`
}

// Bounds returns when each phase began, and when the last one ended. A phase
// that was skipped is empty, and one that never ended lasts until end.
func (s AllocSpan) Bounds(end float64) (waiting, stopping, confirming, done float64) {
	or := func(at *float64, otherwise float64) float64 {
		if at == nil {
			return otherwise
		}
		return min(*at, otherwise)
	}
	done = or(s.Confirmed, end)
	confirming = or(s.Stopped, done)
	return s.Found, or(s.Stopping, confirming), confirming, done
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
