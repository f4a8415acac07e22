package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/internal/port"
)

const (
	// tcpListen is a listening socket's state in /proc/net/tcp.
	tcpListen = 0x0A
	usualPort = 4646
	stateFile = "state.db"
)

// process is a Nomad agent with a client, in this process's network namespace.
type process struct {
	pid, parent, uid int
	dockerHost       string
	sockets          []port.Socket
	// state is the path of its open state file, and stateLink leads there from any mount namespace.
	state, stateLink string
}

func (f Finder) path(pid int, names ...string) string {
	return filepath.Join(f.Proc, strconv.Itoa(pid), filepath.Join(names...))
}

// processes also returns the agents that this user may not look into.
func (f Finder) processes() (found []process, hidden []int) {
	proc, err := procfs.NewFS(f.Proc)
	if err != nil {
		return nil, nil
	}
	all, _ := proc.AllProcs()
	network, _ := os.Readlink(filepath.Join(f.Proc, "self", "ns", "net"))
	var listening map[string]port.Socket
	for _, p := range all {
		// Unlike the command line, the name can be read of a process that hangs.
		if name, _ := p.Comm(); !strings.HasPrefix(name, "nomad") {
			continue
		}
		args, _ := p.CmdLine()
		if len(args) < 2 || args[1] != "agent" {
			continue
		}
		if theirs, err := os.Readlink(f.path(p.PID, "ns", "net")); errors.Is(err, fs.ErrPermission) {
			hidden = append(hidden, p.PID)
			continue
		} else if theirs != network {
			continue
		}
		if listening == nil {
			listening = listeningSockets(proc)
		}
		if client, ok := f.readClient(p, args, listening); ok {
			found = append(found, client)
		}
	}
	return found, hidden
}

// readClient tells a client from a server by its open state file, which it lacks only in dev mode.
func (f Finder) readClient(p procfs.Proc, args []string, listening map[string]port.Socket) (process, bool) {
	isClient := slices.ContainsFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		return strings.HasPrefix(arg, "-") && (name == "dev" || strings.HasPrefix(name, "dev-"))
	})
	found := process{pid: p.PID}
	files, _ := os.ReadDir(f.path(p.PID, "fd"))
	for _, file := range files {
		target, _ := os.Readlink(f.path(p.PID, "fd", file.Name()))
		if filepath.Base(target) == stateFile {
			isClient, found.state, found.stateLink = true, target, f.path(p.PID, "fd", file.Name())
		}
		if socket, listens := listening[target]; listens {
			socket.PID, socket.Descriptor = p.PID, file.Name()
			found.sockets = append(found.sockets, socket)
		}
	}
	slices.SortFunc(found.sockets, func(a, b port.Socket) int {
		// A server's other two ports usually follow its API's, and a certificate names the loopback address.
		return cmp.Or(
			first(a.Address.Port() == usualPort, b.Address.Port() == usualPort), cmp.Compare(a.Address.Port(), b.Address.Port()),
			first(a.Address.Addr().IsLoopback(), b.Address.Addr().IsLoopback()), a.Address.Compare(b.Address))
	})
	stat, statErr := p.Stat()
	status, statusErr := p.NewStatus()
	found.parent, found.uid = stat.PPID, int(status.UIDs[0])
	environment, _ := p.Environ()
	for _, variable := range environment {
		if value, ok := strings.CutPrefix(variable, "DOCKER_HOST="); ok {
			found.dockerHost = value
		}
	}
	return found, isClient && statErr == nil && statusErr == nil
}

// first sorts what is true before what is not.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// linkTo names a socket as a process's list of open files does.
func linkTo(inode uint64) string { return fmt.Sprintf("socket:[%d]", inode) }

func listeningSockets(proc procfs.FS) map[string]port.Socket {
	sockets := map[string]port.Socket{}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // Netlink would be one more dependency, for a rare read.
	v6, _ := proc.NetTCP6() //nolint:staticcheck // As above.
	for _, row := range slices.Concat(v4, v6) {
		if ip, ok := netip.AddrFromSlice(row.LocalAddr); ok && row.St == tcpListen {
			// Go listens for both kinds of address on "::".
			if ip = ip.Unmap(); ip.IsUnspecified() {
				ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
			}
			sockets[linkTo(row.Inode)] = port.Socket{Address: netip.AddrPortFrom(ip, uint16(row.LocalPort)), Inode: row.Inode}
		}
	}
	return sockets
}

// Open implements port.Finder.
func (f Finder) Open(socket port.Socket) bool {
	target, _ := os.Readlink(f.path(socket.PID, "fd", socket.Descriptor))
	return target == linkTo(socket.Inode)
}
