package lab

import (
	"net"
	"net/http"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

func (o *outside) EC2Mock(_ struct{}, path *string) (err error) {
	*path, err = provision.EC2Mock(o.ctx)
	return err
}

// NeedOwnNetwork skips a scenario in which a wrong address could reach beyond the lab.
func (l *Lab) NeedOwnNetwork() {
	l.Helper()
	if l.box.Mode == sandbox.Shared {
		l.Skipf("needs a network namespace of its own, so that no real cloud can be reached")
	}
}

// StartEC2Mock starts Amazon's mock of the metadata service, which demands tokens, and returns its URL.
func (l *Lab) StartEC2Mock(args ...string) (string, *Process) {
	l.Helper()
	l.NeedOwnNetwork()
	var path string
	if err := l.outside.Call("outside.EC2Mock", struct{}{}, &path); err != nil {
		l.Skipf("needs Amazon's metadata mock: %v", err)
	}
	return "http://127.0.0.1:1338", l.Start(append(append([]string{path}, args...), "--hostname", "127.0.0.1", "--port", "1338", "--imdsv2")...)
}

// Serve serves a fake on the lab's loopback, and returns its URL.
func (l *Lab) Serve(fake http.Handler) string {
	l.Helper()
	l.NeedOwnNetwork()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	l.Must(err)
	return serve(listener, fake)
}

// Serve serves a fake on the guest's loopback until its next boot, and returns its URL.
func (g *Guest) Serve(fake http.Handler) string {
	g.lab.Helper()
	return serve(g.cable.listen(), fake)
}

// serve ends with the sandbox.
func serve(listener net.Listener, handler http.Handler) string {
	go func() { _ = (&http.Server{Handler: handler, ReadHeaderTimeout: patience}).Serve(listener) }()
	return "http://" + listener.Addr().String()
}
