package agent

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/drainhold/drainhold/internal/text"
)

const (
	httpProblem part = "http"

	// settingsPoll is how soon a reload takes effect, and a port that was taken is tried again.
	settingsPoll = time.Second
	httpTimeout  = 10 * time.Second
	// maxHTTPConns keeps callers from using up the files that a drain needs.
	maxHTTPConns = 64
)

// serveHTTP listens wherever the settings in force say, until the agent closes.
func (a *Agent) serveHTTP(handler http.Handler) {
	var serving string
	stop := func() {}
	defer func() { stop() }()
	for {
		if wanted := strings.TrimPrefix(a.config().HTTPAddr, "http://"); wanted != serving {
			stop()
			var err error
			if stop, err = a.listenHTTP(wanted, handler); err != nil {
				wanted = ""
			}
			if serving = wanted; a.problems.set(httpProblem, err) && err != nil {
				a.log.Warn(text.Clean(err.Error()))
			}
		}
		if a.sleep(a.ctx, settingsPoll) != nil {
			return
		}
	}
}

func (a *Agent) listenHTTP(address string, handler http.Handler) (stop func(), err error) {
	if address == "off" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(a.ctx, "tcp", address)
	if err != nil {
		return func() {}, fmt.Errorf(`health checks and metrics are not served: %w; set http_addr to a free port, or to "off"`, err)
	}
	server := &http.Server{
		Handler: handler, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, MaxHeaderBytes: 8 << 10,
		ErrorLog: a.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	a.tasks.Go(func() { _ = server.Serve(netutil.LimitListener(listener, maxHTTPConns)) })
	return func() {
		_ = server.Close()
		// The server may not have taken it over yet.
		_ = listener.Close()
	}, nil
}
