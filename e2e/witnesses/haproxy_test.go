package witnesses

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// A connection through "pinned" lasts, half closed, until its client ends it.
const haproxyConfig = `
global
  maxconn 100
  stats socket DIR/admin.sock level admin
defaults
  mode http
  timeout connect 1m
  timeout client 5m
  timeout server 5m
listen web
  bind DIR/web.sock
  retries 0
  server leaving LEAVING
  server staying STAYING
listen pinned
  bind DIR/pinned.sock
  mode tcp
  server leaving LEAVING
`

type balancer struct{ *lab.Lab }

func (b balancer) exchange(socket, request string) (string, error) {
	conn, err := net.Dial("unix", b.Path("haproxy", socket+".sock"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

// send makes a request in the background, and gives the whole reply or the error.
func (b balancer) send(frontend, path string) <-chan string {
	done := make(chan string, 1)
	go func() {
		reply, err := b.exchange(frontend, http.MethodGet+" "+path+" HTTP/1.0\r\n\r\n")
		if err != nil {
			reply = err.Error()
		}
		done <- reply
	}()
	return done
}

// stat gives HAProxy's own count of a server's connections, and its status.
func (b balancer) stat(backend, server string) (connections, status string) {
	table, _ := b.exchange("admin", "show stat\n")
	for line := range strings.Lines(table) {
		if fields := strings.Split(line, ","); strings.HasPrefix(line, backend+","+server+",") {
			return fields[4], fields[17]
		}
	}
	return "", ""
}

func addressOf(alloc *nomad.Allocation) string {
	port := alloc.AllocatedResources.Shared.Ports[0]
	return net.JoinHostPort(port.HostIP, fmt.Sprint(port.Value))
}

func TestHAProxySendsNothingToAClearNode(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ClientHCL: patientClients}, func(l *lab.Lab) {
		l.NeedPrograms("haproxy")
		b, node := balancer{l}, l.Clients[0]
		leaving := node.Place(lab.Job{Name: "blue", Register: lab.InNomad, Tasks: stubborn})[0]
		staying := l.Clients[1].Place(lab.Job{Name: "green", Register: lab.InNomad})[0]
		l.Start("haproxy", "-db", "-f", l.WriteFile("haproxy/haproxy.cfg",
			strings.NewReplacer("DIR", l.Path("haproxy"), "LEAVING", addressOf(leaving), "STAYING", addressOf(staying)).Replace(haproxyConfig)))
		inFlight := func(count string) func() bool {
			return func() bool { connections, _ := b.stat("pinned", "leaving"); return connections == count }
		}
		l.Eventually("HAProxy", inFlight("0"))
		node.Configure(fmt.Sprintf("plugin \"haproxy\" {\n path = %q\n settings = { socket = %q }\n}\n",
			l.Build("cmd/drainhold-haproxy"), l.Path("haproxy", "admin.sock")))

		lingering, err := net.Dial("unix", l.Path("haproxy", "pinned.sock"))
		l.Must(err)
		l.Eventually("the connection to arrive", inFlight("1"))
		drain := node.StartDrainhold("drain", "-deadline", "1h")
		slow := b.send("pinned", "/?wait=3s")
		l.Eventually("the stop to begin", func() bool { return len(l.Events().Alloc(leaving.ID).Kind(lab.Signalled)) > 0 })
		if reply := <-slow; !strings.Contains(reply, leaving.ID) {
			l.Errorf("the request in flight got %q", reply)
		}
		signalTask(l, leaving.ID, syscall.SIGKILL)
		l.Eventually("the plugin to drain the server", func() bool { _, status := b.stat("pinned", "leaving"); return status == "DRAIN" })
		wantHeld(l, drain, leaving.ID, 2*time.Second)
		l.Must(lingering.Close())

		wantClear(l, drain.Wait())
		for _, backend := range []string{"web", "pinned"} {
			if connections, status := b.stat(backend, "leaving"); connections != "0" || status != "DRAIN" {
				l.Errorf("in %s the server has %s connections and the status %q", backend, connections, status)
			}
		}
		for range 4 {
			if reply := <-b.send("web", "/"); !strings.Contains(reply, staying.ID) {
				l.Errorf("a new request got %q", reply)
			}
		}
	})
}
