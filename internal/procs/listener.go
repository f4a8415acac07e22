package procs

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// tcpListen is a listening socket's state in /proc/net/tcp.
const tcpListen = 0x0A

// Listeners returns the allocations with a process that listens at one of the
// addresses: a path, HOST:PORT, or a URL of either. Other text matches nothing.
func (w *Witness) Listeners(ctx context.Context, addresses []string) (allocIDs []string) {
	sockets := listeningSockets(addresses)
	if len(sockets) == 0 {
		return nil
	}
	tasks, _, _ := w.environs.scan(ctx)
	for ref, pids := range tasks {
		if slices.ContainsFunc(pids, func(pid int) bool {
			process, _ := procfs.NewProc(pid)
			files, _ := process.FileDescriptorTargets()
			return slices.ContainsFunc(files, func(file string) bool { return sockets[file] })
		}) {
			allocIDs = append(allocIDs, ref.alloc)
		}
	}
	return allocIDs
}

// listeningSockets names each socket as a process's list of open files does.
func listeningSockets(addresses []string) map[string]bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	sockets := map[string]bool{}
	add := func(inode uint64) { sockets[fmt.Sprintf("socket:[%d]", inode)] = true }
	for _, address := range addresses {
		if path := strings.TrimPrefix(address, "unix://"); strings.HasPrefix(path, "/") {
			if table, err := proc.NetUNIX(); err == nil {
				for _, row := range table.Rows {
					// HAProxy binds PATH.PID.tmp and then renames it, which the table does not follow.
					if row.Path == path || (strings.HasPrefix(row.Path, path+".") && strings.HasSuffix(row.Path, ".tmp")) {
						add(row.Inode)
					}
				}
			}
		} else if ip, port := LocalPort(address); port != "" {
			v4, _ := proc.NetTCP()  //nolint:staticcheck // Netlink would be one more dependency, for a rare read.
			v6, _ := proc.NetTCP6() //nolint:staticcheck // As above.
			for _, row := range slices.Concat(v4, v6) {
				if row.St == tcpListen && strconv.FormatUint(row.LocalPort, 10) == port && (row.LocalAddr.IsUnspecified() || row.LocalAddr.Equal(ip)) {
					add(row.Inode)
				}
			}
		}
	}
	return sockets
}

// LocalPort splits HOST:PORT or a URL. The port is empty unless the host is this one.
func LocalPort(address string) (ip net.IP, port string) {
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		address = parsed.Host
	}
	host, port, _ := net.SplitHostPort(address)
	if ip = net.ParseIP(host); host == "localhost" {
		ip = net.IPv4(127, 0, 0, 1)
	} else if ip == nil {
		return nil, ""
	}
	own, _ := net.InterfaceAddrs()
	if ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool { network, ok := a.(*net.IPNet); return ok && network.IP.Equal(ip) }) {
		return ip, port
	}
	return nil, ""
}

// ListensHere reports whether a process of this host listens at an address. A
// container that shares another host's network has the address, but not the process.
func ListensHere(address string) bool {
	sockets := listeningSockets([]string{address})
	if len(sockets) == 0 {
		return false
	}
	processes, _ := procfs.AllProcs()
	return slices.ContainsFunc(processes, func(process procfs.Proc) bool {
		files, _ := process.FileDescriptorTargets()
		return slices.ContainsFunc(files, func(file string) bool { return sockets[file] })
	})
}
