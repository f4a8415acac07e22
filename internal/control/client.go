package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/drainhold/drainhold/drain"
	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"
)

// maxMessage leaves room for the status of many thousands of allocations.
const maxMessage = 64 << 20

// Client is an agent behind its socket.
type Client struct {
	conn *grpc.ClientConn
	api  agentv1.AgentServiceClient
}

// Dial connects to the first of the sockets that has a listener.
func Dial(sockets []string) (*Client, error) {
	for _, socket := range sockets {
		probe, err := net.Dial("unix", socket)
		if errors.Is(err, fs.ErrPermission) && socket == sockets[0] {
			return nil, fmt.Errorf("may not open the agent's socket %s; run as root, or join the %s group to read", socket, Group)
		} else if err != nil {
			continue
		}
		_ = probe.Close()
		conn, err := grpc.NewClient("passthrough:///agent",
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", socket)
			}),
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
		if err != nil {
			return nil, err
		}
		return &Client{conn: conn, api: agentv1.NewAgentServiceClient(conn)}, nil
	}
	return nil, ErrGone
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

func fromStatus(ctx context.Context, err error) error {
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case code == codes.DeadlineExceeded:
		return context.DeadlineExceeded
	case code == codes.FailedPrecondition, code == codes.PermissionDenied:
		return errors.New(status.Convert(err).Message())
	case code == codes.Aborted:
		return fmt.Errorf("%w%s", ErrUnconfirmed, status.Convert(err).Message())
	case code == codes.Unimplemented:
		return errors.New("the running agent is older than this command; run `systemctl restart drainhold`")
	}
	return ErrGone
}

func decode[T any](ctx context.Context, data []byte, err error) (T, error) {
	var value T
	if err != nil {
		return value, fromStatus(ctx, err)
	}
	return value, json.Unmarshal(data, &value)
}

// Drain implements Agent.
func (c *Client) Drain(ctx context.Context, request DrainRequest) (Ticket, error) {
	reply, err := c.api.Drain(ctx, &agentv1.DrainRequest{
		Terms: termsToWire(request.Terms), NomadAddress: request.NomadAddress, Rejoin: request.Rejoin, Detach: request.Detach, RequireRoom: request.RequireRoom,
	})
	return Ticket{DrainID: reply.GetDrainId(), After: reply.GetAfter()}, fromStatus(ctx, err)
}

// Follow implements Agent.
func (c *Client) Follow(ctx context.Context, after uint64, see func(*drain.Event) bool) error {
	streamCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.api.Follow(streamCtx, &agentv1.FollowRequest{After: after})
	for err == nil {
		var reply *agentv1.FollowResponse
		if reply, err = stream.Recv(); err != nil {
			break
		}
		var event *drain.Event
		if data := reply.GetEventJson(); len(data) > 0 {
			if err := json.Unmarshal(data, &event); err != nil {
				return err
			}
		}
		if !see(event) {
			return nil
		}
	}
	if errors.Is(err, io.EOF) {
		return ErrGone
	}
	return fromStatus(ctx, err)
}

// Resume implements Agent.
func (c *Client) Resume(ctx context.Context, request ResumeRequest) (drain.Event, error) {
	reply, err := c.api.Resume(ctx, &agentv1.ResumeRequest{
		KeepIneligible: request.KeepIneligible, NomadAddress: request.NomadAddress, Message: request.Message, Meta: request.Meta,
	})
	return decode[drain.Event](ctx, reply.GetEventJson(), err)
}

// Status implements Agent.
func (c *Client) Status(ctx context.Context, request StatusRequest) (Status, error) {
	reply, err := c.api.Status(ctx, &agentv1.StatusRequest{Refresh: request.Refresh, NomadAddress: request.NomadAddress})
	return decode[Status](ctx, reply.GetStatusJson(), err)
}
