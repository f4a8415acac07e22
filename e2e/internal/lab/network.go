package lab

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
)

// Each agent has an address of its own, so all use their default ports. Clients are on loopback,
// the first on Nomad's default address. Servers and other hosts are on the LAN, a bridge.
const (
	lanDevice = "lab0"

	// The last byte of an address on the LAN is one of these plus an index.
	firstServerHost  = 1
	consulServerHost = 9
	firstClientHost  = 10
	firstOtherHost   = 100
)

func (l *Lab) createLAN() {
	l.Helper()
	if l.hasLAN = l.lacks("ip") == ""; !l.hasLAN {
		return
	}
	// A bridge without an address of its own borrows that of a port, and changes as ports come and go.
	l.sh("ip", "link", "add", lanDevice, "address", macOf(0), "up", "type", "bridge")
	// Docker drops all forwarded traffic, that between guests too, if it has to turn this on itself.
	l.Must(os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644))
}

func lanIP(host int) string { return fmt.Sprintf("10.77.0.%d", host) }
func macOf(host int) string { return fmt.Sprintf("02:77:00:00:00:%02x", host) }

// claimIP gives the lab an address that other hosts can reach, if it can have other hosts.
func (l *Lab) claimIP(host int) string {
	l.Helper()
	if !l.hasLAN {
		return fmt.Sprintf("127.0.1.%d", host)
	}
	l.sh("ip", "address", "replace", lanIP(host)+"/24", "dev", lanDevice)
	return lanIP(host)
}

// port returns the usual port, or a free one where the lab shares the host's network.
func (l *Lab) port(usual int) int {
	l.Helper()
	if l.box.Mode != sandbox.Shared {
		return usual
	}
	for {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		l.Must(err)
		l.Must(listener.Close())
		if port := listener.Addr().(*net.TCPAddr).Port; !l.portsTaken[port] {
			l.portsTaken[port] = true
			return port
		}
	}
}

func hostPort(ip string, port int) string { return net.JoinHostPort(ip, strconv.Itoa(port)) }

// cable is another host's network namespace and its link to the LAN.
type cable struct {
	lab  *Lab
	name string
	host int
	cut  bool
}

func (l *Lab) newCable(kind string) *cable {
	l.otherHosts++
	return &cable{lab: l, name: fmt.Sprintf("%s-%d", kind, l.otherHosts), host: firstOtherHost + l.otherHosts}
}

func (c *cable) namespace() string { return "/run/netns/" + c.name }

// plug gives the host a fresh network, as a boot would.
func (c *cable) plug() {
	l := c.lab
	l.Helper()
	if _, err := os.Stat(c.namespace()); err == nil {
		l.sh("ip", "link", "delete", c.name)
		l.sh("ip", "netns", "delete", c.name)
	}
	l.sh("ip", "netns", "add", c.name)
	l.sh("ip", "link", "add", c.name, "master", lanDevice, "type", "veth",
		"peer", "name", "eth0", "address", macOf(c.host), "netns", c.name)
	l.sh("ip", "-n", c.name, "address", "add", lanIP(c.host)+"/24", "dev", "eth0")
	l.sh("ip", "-n", c.name, "link", "set", "lo", "up")
	l.sh("ip", "-n", c.name, "link", "set", "eth0", "up")
	l.sh("ip", "-n", c.name, "route", "add", "default", "via", lanIP(firstServerHost))
	c.setCut(c.cut)
}

// listen opens a port on the other host's loopback.
func (c *cable) listen() (listener net.Listener) {
	c.lab.Helper()
	namespace, err := os.Open(c.namespace())
	c.lab.Must(err)
	defer namespace.Close()
	var thread sync.WaitGroup
	thread.Go(func() {
		// Never unlocked, so that the thread ends here.
		runtime.LockOSThread()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp4", "127.0.0.1:0")
		}
	})
	thread.Wait()
	c.lab.Must(err)
	return listener
}

func (c *cable) setCut(cut bool) {
	c.lab.Helper()
	c.cut = cut
	state := "up"
	if cut {
		state = "down"
	}
	c.lab.sh("ip", "link", "set", c.name, state)
}
