package health

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
)

const (
	// addressPoll is how soon a reload takes effect, and a port that was taken is tried again.
	addressPoll = time.Second
	httpTimeout = 10 * time.Second
	// maxConns keeps callers from using up the files that a drain needs.
	maxConns = 64
)

// Server serves the checks at /v1/health/NAME, and the metrics. It changes nothing.
type Server struct {
	State   func() State
	Metrics http.Handler
	Log     hclog.Logger
	// MetricsOnly leaves the checks out, which name jobs and problems, for an address that other hosts can reach.
	MetricsOnly bool
	// Address is the http_addr in force, or the metrics_addr.
	Address func() string
	// Trouble takes why nothing is served, or nil, and reports whether that is news.
	Trouble func(error) bool
}

// Serve listens wherever Address says, until the context ends.
func (s Server) Serve(ctx context.Context) {
	var serving string
	stop := func() {}
	defer func() { stop() }()
	for {
		if wanted := strings.TrimPrefix(s.Address(), "http://"); wanted != serving {
			stop()
			var err error
			if stop, err = s.listen(ctx, wanted); err != nil {
				wanted = ""
			}
			if serving = wanted; s.Trouble(err) && err != nil {
				s.Log.Warn(api.Clean(err.Error()))
			}
		}
		if bootclock.Sleep(ctx, addressPoll) != nil {
			return
		}
	}
}

func (s Server) listen(ctx context.Context, address string) (stop func(), err error) {
	if address == "off" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil && s.MetricsOnly {
		return func() {}, api.Problemf("metrics are not served at metrics_addr: %w", err).WithCure(`set metrics_addr to a free port on an address of this host, or to "off"`)
	} else if err != nil {
		return func() {}, api.Problemf("health checks and metrics are not served: %w", err).WithCure(`set http_addr to a free port, or to "off"`)
	}
	server := &http.Server{
		Handler: s.handler(), ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, MaxHeaderBytes: 8 << 10,
		ErrorLog: s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(netutil.LimitListener(listener, maxConns)) })
	return func() {
		_ = server.Close()
		// Serve closes the listener, also if it starts only now.
		serving.Wait()
	}, nil
}

func (s Server) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.Metrics)
	if s.MetricsOnly {
		return mux
	}
	mux.HandleFunc("GET /v1/health/{name}", func(w http.ResponseWriter, r *http.Request) {
		result, known := s.State().Check(r.PathValue("name"))
		if !known {
			http.Error(w, "there is no such check; use "+strings.Join(api.CheckNames(), ", "), http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		// Consul reads 429 as a warning.
		w.WriteHeader([...]int{http.StatusOK, http.StatusTooManyRequests, http.StatusServiceUnavailable}[result.Level.ExitCode()])
		fmt.Fprintln(w, result)
	})
	return mux
}
