package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	agentv1 "github.com/drainhold/drainhold/proto/drainhold/agent/v1"

	"github.com/drainhold/drainhold/internal/api"
)

// Group is the Unix group whose members may read from the agent.
const Group = "drainhold"

// lastWords is how long followers get to read the last events when the agent stops.
const lastWords = 500 * time.Millisecond

// Serve answers on the first of the sockets that can be created, until the
// returned function is called.
func Serve(sockets []string, agent Agent) (stop func(), err error) {
	var listener net.Listener
	var errs []error
	for _, socket := range sockets {
		if listener, err = listen(socket); err == nil {
			break
		}
		errs = append(errs, err)
	}
	if err != nil {
		return nil, api.Problemf("cannot create the agent's socket: %w", errs[0]).WithCure("set DRAINHOLD_SOCKET to a short path that this user can write")
	}
	rpc := grpc.NewServer(grpc.Creds(peerCredentials{insecure.NewCredentials()}), grpc.ConnectionTimeout(5*time.Second))
	agentv1.RegisterAgentServiceServer(rpc, server{agent: agent})
	agentv1.RegisterFleetServiceServer(rpc, fleetServer{fleet: agent})
	agentv1.RegisterRebootServiceServer(rpc, rebootServer{fleet: agent})
	go func() { _ = rpc.Serve(listener) }()
	return func() {
		defer time.AfterFunc(lastWords, rpc.Stop).Stop()
		rpc.GracefulStop()
	}, nil
}

func listen(socket string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(socket), 0o755); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		if other, err := net.Dial("unix", socket); err == nil {
			return nil, errors.Join(fmt.Errorf("another agent is listening on %s", socket), other.Close())
		}
		_ = os.Remove(socket)
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	mode := fs.FileMode(0o600)
	if group, err := user.LookupGroup(Group); err == nil {
		if gid, err := strconv.Atoi(group.Gid); err == nil && os.Chown(socket, -1, gid) == nil {
			mode = 0o660
		}
	}
	if err := os.Chmod(socket, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// peerCredentials has the kernel say who is calling.
type peerCredentials struct {
	credentials.TransportCredentials
}

type caller struct {
	credentials.CommonAuthInfo
	uid uint32
}

func (caller) AuthType() string { return "peercred" }

func (p peerCredentials) Clone() credentials.TransportCredentials { return p }

func (peerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, nil, errors.New("not a Unix socket")
	}
	raw, err := unixConn.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	var who *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { who, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, credErr); err != nil {
		return nil, nil, err
	}
	return conn, caller{uid: who.Uid}, nil
}

func mayChange(ctx context.Context) bool {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return false
	}
	who, ok := p.AuthInfo.(caller)
	return ok && (who.uid == 0 || int(who.uid) == os.Geteuid())
}
