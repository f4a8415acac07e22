package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/pluginhost/wire"
	witnessv1 "github.com/drainhold/drainhold/proto/drainhold/witness/v1"
)

const (
	// startTimeout covers the handshake and Configure, on a host that is booting.
	startTimeout = 30 * time.Second
	// pingTimeout tells a frozen plugin from one whose source is slow.
	pingTimeout = 5 * time.Second
	// exitWait lets the end of a process catch up with the end of its socket.
	exitWait = time.Second
	// longestRunDir leaves room for go-plugin's names in a socket's 107 bytes.
	longestRunDir = 69
)

// connection is a plugin process that has taken its settings.
type connection struct {
	process *process
	client  *goplugin.Client
	service witnessv1.WitnessServiceClient
	health  grpc_health_v1.HealthClient
	// suspect is signalled by a call that got no answer.
	suspect chan struct{}
}

func connect(ctx context.Context, config Config, log hclog.Logger) (*connection, error) {
	if err := CheckPath(config.Path); err != nil {
		return nil, fmt.Errorf("the plugin was refused: %w", err)
	}
	if err := makeRunDir(config.RunDir); err != nil {
		return nil, fmt.Errorf("there is no place for the plugin's socket: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	c := &connection{process: newProcess(config, log), suspect: make(chan struct{}, 1)}
	c.client = goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		VersionedPlugins: wire.Versions(nil),
		AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		SkipHostEnv:      true,
		UnixSocketConfig: &goplugin.UnixSocketConfig{TempDir: config.RunDir},
		RunnerFunc: func(_ hclog.Logger, spec *exec.Cmd, socketDir string) (runner.Runner, error) {
			c.process.prepare(spec.Env, socketDir)
			return c.process, nil
		},
		GRPCDialOptions: []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(largestAnswer))},
		SyncStdout:      c.process.output.stream(),
		SyncStderr:      c.process.output.stream(),
		// It would log a plugin's text at any length.
		Logger: hclog.NewNullLogger(),
	})
	// go-plugin's own waits take no context, but all end with the process.
	defer context.AfterFunc(ctx, c.process.kill)()
	if err := c.configure(ctx, config.Settings); err != nil {
		c.close()
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("the plugin did not start within %s; see its lines in the agent's log", startTimeout)
		}
		return nil, err
	}
	return c, nil
}

func makeRunDir(dir string) error {
	switch {
	case dir == "":
		return nil
	case len(dir) > longestRunDir:
		return fmt.Errorf("%q is longer than %d bytes; choose a shorter directory", dir, longestRunDir)
	}
	return os.MkdirAll(dir, 0o755)
}

func (c *connection) configure(ctx context.Context, settings map[string]string) error {
	protocol, err := c.client.Client()
	client, ok := protocol.(*goplugin.GRPCClient)
	if err != nil || !ok {
		return c.process.startError(err)
	}
	c.service, c.health = witnessv1.NewWitnessServiceClient(client.Conn), grpc_health_v1.NewHealthClient(client.Conn)
	_, err = c.service.Configure(ctx, &witnessv1.ConfigureRequest{Settings: settings})
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.Unknown, codes.InvalidArgument:
		return fmt.Errorf("the plugin refused its settings: %w; mend its block in the configuration", c.explain(ctx, err))
	}
	return c.explain(ctx, err)
}

// watch returns when the process is of no more use.
func (c *connection) watch(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return errClosed
		case <-c.process.exited:
			return c.process.exitError()
		case <-c.suspect:
			if !c.responds(ctx) && !c.process.exitsWithin(ctx, exitWait) {
				return errors.New("the plugin stopped answering, and was killed; see its lines in the agent's log")
			}
		}
	}
}

func (c *connection) responds(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	_, err := c.health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: goplugin.GRPCServiceName})
	return status.Code(err) != codes.DeadlineExceeded && status.Code(err) != codes.Unavailable
}

// explain turns a failed call into an error for an operator.
func (c *connection) explain(ctx context.Context, err error) error {
	code, message := status.Code(err), oneLine(status.Convert(err).Message())
	if code == codes.DeadlineExceeded || code == codes.Unavailable {
		select {
		case c.suspect <- struct{}{}:
		default:
		}
	}
	switch {
	case code == codes.DeadlineExceeded:
		return api.Problem{Cause: "the plugin gave no answer in time", Cure: "check it and its source: context deadline exceeded", Err: context.DeadlineExceeded}
	case ctx.Err() != nil:
		return ctx.Err()
	case (code == codes.Unavailable || code == codes.Canceled) && c.process.exitsWithin(ctx, exitWait):
		return c.process.exitError()
	case code == codes.ResourceExhausted:
		return fmt.Errorf("the plugin's answer is too large (%s); report this to its author", message)
	case message == "":
		return errors.New("the plugin failed, and gave no reason")
	}
	return errors.New(message)
}

// close kills first, because go-plugin's farewell waits for ever on a frozen process.
func (c *connection) close() {
	c.process.kill()
	c.client.Kill()
	c.process.release()
}
