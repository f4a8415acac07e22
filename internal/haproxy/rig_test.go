package haproxy_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/plugin/plugintest"
)

const config = `
global
  maxconn 100
  stats socket DIR/admin.sock level admin
  stats socket DIR/user.sock level user
  stats socket fd@3 level admin
defaults
  mode http
  timeout connect 1m
  timeout client 5m
  timeout server 5m
listen web
  bind DIR/web.sock
  server-template s 4 127.0.0.1:1 disabled
backend checked
  server s1 127.0.0.1:1 disabled check inter 50ms fall 1
resolvers dns
  nameserver only NAMESERVER
backend discovered
  server-template s 1 _web._tcp.test resolvers dns init-addr none
backend other
  server s1 DIR/other.sock
`

// rig is a real HAProxy, with empty slots for the servers of allocations.
type rig struct {
	t         *testing.T
	dir, tcp  string
	process   *os.Process
	plugin    string
	usedSlots int
	dns       net.PacketConn
}

func newRig(t *testing.T, plugin string) *rig {
	program, err := exec.LookPath("haproxy")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/haproxy")
	}
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal("haproxy is not installed")
	} else if err != nil {
		t.Skip("haproxy is not installed")
	}
	// The name of a test would make the sockets' paths too long.
	dir, err := os.MkdirTemp("", "haproxy")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	nameserver, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { nameserver.Close() })
	text := strings.NewReplacer("DIR", dir, "NAMESERVER", nameserver.LocalAddr().String()).Replace(config)
	must(t, os.WriteFile(filepath.Join(dir, "haproxy.cfg"), []byte(text), 0o600))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	file, err := listener.File()
	must(t, err)
	defer file.Close()

	cmd := exec.CommandContext(t.Context(), program, "-db", "-f", filepath.Join(dir, "haproxy.cfg"))
	cmd.Stderr, cmd.ExtraFiles = t.Output(), []*os.File{file}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	r := &rig{t: t, dir: dir, tcp: listener.Addr().String(), process: cmd.Process, plugin: plugin, dns: nameserver}
	await(t, "HAProxy", func() bool {
		conn, err := net.Dial("unix", r.path("admin.sock"))
		return err == nil && conn.Close() == nil
	})
	r.run("show info")
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) witness(socket string) witness.Witness {
	return plugintest.Start(r.t, r.plugin, map[string]string{"socket": socket})
}

func (r *rig) run(format string, args ...any) string {
	r.t.Helper()
	conn, err := net.Dial("unix", r.path("admin.sock"))
	must(r.t, err)
	defer conn.Close()
	fmt.Fprintf(conn, format+"\n", args...)
	reply, err := io.ReadAll(conn)
	must(r.t, err)
	return string(reply)
}

// status is what HAProxy's own statistics say of a server: "no check" if it is ready.
func (r *rig) status(server string) string {
	for line := range strings.Lines(r.run("show stat")) {
		if strings.HasPrefix(line, strings.Replace(server, "/", ",", 1)+",") {
			return strings.Split(line, ",")[17]
		}
	}
	return ""
}

func (r *rig) point(server, address string) {
	host, port, _ := net.SplitHostPort(address)
	r.run("set server %s addr %s port %s", server, host, port)
}

// publish answers HAProxy's questions for the SRV record with one address.
func (r *rig) publish(address netip.AddrPort) {
	target := dnsmessage.MustNewName("app.test.")
	for buffer := make([]byte, 512); ; {
		n, from, err := r.dns.ReadFrom(buffer)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(buffer[:n]) != nil || m.Questions[0].Type != dnsmessage.TypeSRV {
			continue
		}
		m.Response = true
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.SRVResource{Weight: 256, Port: address.Port(), Target: target},
		}}
		m.Additionals = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: target, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: address.Addr().As4()},
		}}
		if reply, err := m.Pack(); err == nil {
			_, _ = r.dns.WriteTo(reply, from)
		}
	}
}

// get sends a request through HAProxy, and gives its outcome later.
func (r *rig) get(path string) <-chan string {
	outcome := make(chan string, 1)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", r.path("web.sock"))
	}}}
	go func() {
		response, err := client.Get("http://web" + path)
		if err != nil {
			outcome <- err.Error()
			return
		}
		response.Body.Close()
		outcome <- response.Status
	}()
	return outcome
}

// app is the web server of one allocation. It holds requests for /slow until finish.
type app struct {
	witness.Alloc
	server   string
	listener net.Listener
	held     atomic.Int32
	finish   func()
}

// hosts gives each app a loopback address, so that no other program takes its port.
var hosts atomic.Int32

func nextHost() string { return fmt.Sprintf("127.77.%d.%d", os.Getpid()%256, hosts.Add(1)%254+1) }

func listen(t *testing.T, address string) *app {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	finished, finish := context.WithCancel(t.Context())
	a := &app{listener: listener, finish: finish, Alloc: witness.Alloc{ID: rand.Text(), Type: drain.Service, Addresses: []string{listener.Addr().String()}}}
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/slow" {
			a.held.Add(1)
			<-finished.Done()
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return a
}

// place starts an app in the next slot.
func (r *rig) place() *app { return r.placeAt(nextHost() + ":0") }

func (r *rig) placeAt(address string) *app {
	a := listen(r.t, address)
	r.usedSlots++
	a.server = fmt.Sprint("web/s", r.usedSlots)
	r.point(a.server, a.Addresses[0])
	r.run("set server %s state ready", a.server)
	return a
}

// hold puts a request in flight to an app.
func (r *rig) hold(a *app) <-chan string {
	var others []string
	for i := range r.usedSlots {
		if server := fmt.Sprint("web/s", i+1); server != a.server {
			others = append(others, server)
			r.run("set weight %s 0", server)
		}
	}
	before := a.held.Load()
	outcome := r.get("/slow")
	await(r.t, "the request to arrive", func() bool { return a.held.Load() > before })
	for _, server := range others {
		r.run("set weight %s 1", server)
	}
	return outcome
}

// stop closes the app's port, and lets its requests go on.
func (a *app) stop() *app {
	a.listener.Close()
	return a
}

func list(t *testing.T, w witness.Witness, a *app) []witness.Leftover {
	t.Helper()
	found, err := w.List(t.Context(), witness.Query{Allocs: []witness.Alloc{a.Alloc}})
	if err != nil || len(found.Doubts) > 0 {
		t.Fatal(found.Doubts, err)
	}
	return found.Leftovers
}

func only(t *testing.T, w witness.Witness, a *app, what string) witness.Leftover {
	t.Helper()
	left := list(t, w, a)
	if len(left) != 1 || !strings.Contains(left[0].What, what) {
		t.Fatalf("want one leftover with %q, got %+v", what, left)
	}
	return left[0]
}

func await(t *testing.T, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !met(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("want an error with %q, got %v", part, err)
	}
}
