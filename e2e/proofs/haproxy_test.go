package proofs

import (
	"fmt"
	"net"
	"os/exec"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const haproxyConfig = `
global
  maxconn 100
  stats socket %[1]s/admin.sock level admin
defaults
  mode http
  timeout connect 1m
  timeout client 1m
  timeout server 1m
listen web
  bind %[1]s/web.sock
  server web %[2]s:%[3]d
`

func TestLoadBalancerThatIsASystemJobIsAskedBeforeItIsStopped(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		l.NeedPrograms("haproxy")
		haproxy, err := exec.LookPath("haproxy")
		l.Must(err)
		node, socket := l.Clients[0], l.Path("haproxy", "admin.sock")
		port := node.Place(lab.Job{Name: "web", Register: lab.InNomad, Tasks: brisk})[0].AllocatedResources.Shared.Ports[0]
		config := l.WriteFile("haproxy/haproxy.cfg", fmt.Sprintf(haproxyConfig, l.Path("haproxy"), port.HostIP, port.Value))
		node.Place(systemJob("haproxy", haproxy, "-db", "-f", config))
		answers := func() bool {
			conn, err := net.Dial("unix", socket)
			return err == nil && conn.Close() == nil
		}
		l.Eventually("HAProxy", answers)
		node.Configure(fmt.Sprintf("plugin \"haproxy\" {\n path = %q\n settings = { socket = %q }\n}\n", l.Build("cmd/drainhold-haproxy"), socket))

		awaitClear(l, startDrain(node, ample, "-force"))

		if answers() {
			l.Errorf("HAProxy still runs")
		}
		wantStaysClear(l, node)
	})
}
