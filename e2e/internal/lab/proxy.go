package lab

import (
	"bytes"
	"context"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"time"
)

// Proxy stands in front of an HTTP API, records its requests and injects faults.
type Proxy struct {
	// Addr is the URL to use instead of the real one. It is always plain HTTP, on loopback.
	Addr string

	mu       sync.Mutex
	rules    []*rule
	requests []Request
}

// Request is a request that reached the proxy.
type Request struct {
	Time         time.Time
	Method, Path string
	Query        url.Values
	Body         string
	// Replied counts the bytes of its answer so far.
	Replied int64
}

// A Fault handles a request in place of the real API, which it may call as next.
type Fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

type rule struct {
	pattern *regexp.Regexp
	fault   Fault
}

// Proxy puts a proxy between this client and later runs of drainhold.
func (c *Client) Proxy() *Proxy {
	c.Node.lab.Helper()
	proxy := c.Node.lab.NewProxy(c.Addr)
	c.Setenv("NOMAD_ADDR", proxy.Addr)
	return proxy
}

// Proxy puts a proxy between the guest's Nomad and a drainhold that is installed later. It lasts
// until the guest is off.
func (g *Guest) Proxy() *Proxy {
	g.lab.Helper()
	proxy := g.lab.serveProxy(g.cable.listen(), g.Addr)
	g.Env = append(g.Env, "NOMAD_ADDR="+proxy.Addr)
	return proxy
}

// NewProxy starts a proxy for any URL in the lab.
func (l *Lab) NewProxy(target string) *Proxy {
	l.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	l.Must(err)
	return l.serveProxy(listener, target)
}

func (l *Lab) serveProxy(listener net.Listener, target string) *Proxy {
	l.Helper()
	targetURL, err := url.Parse(target)
	l.Must(err)
	transport := l.nomadTransport()
	if targetURL.Scheme == "https" {
		transport.TLSClientConfig = l.tlsConfig(l.IssueCert("proxy"))
	}
	upstream := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(targetURL)
			r.Out.Header.Del("Accept-Encoding") // so that faults see plain text
		},
		// A dead agent closes the connection; it does not answer 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	proxy := &Proxy{Addr: "http://" + listener.Addr().String()}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			proxy.admit(r, upstream).ServeHTTP(w, r)
		}))
	}()
	return proxy
}

// admit records a request and wraps the handler in the faults that apply to it.
func (p *Proxy) admit(r *http.Request, handler http.Handler) http.Handler {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))

	p.mu.Lock()
	defer p.mu.Unlock()
	number := len(p.requests)
	p.requests = append(p.requests, Request{Time: time.Now(), Method: r.Method, Path: r.URL.Path, Query: r.URL.Query(), Body: string(body)})
	for _, rule := range slices.Backward(p.rules) {
		if next := handler; rule.pattern.MatchString(r.Method + " " + r.URL.Path) {
			handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { rule.fault(w, r, next) })
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(countedReply{w, p, number}, r) })
}

type countedReply struct {
	http.ResponseWriter
	proxy   *Proxy
	request int
}

func (c countedReply) Write(data []byte) (int, error) {
	c.proxy.mu.Lock()
	c.proxy.requests[c.request].Replied += int64(len(data))
	c.proxy.mu.Unlock()
	return c.ResponseWriter.Write(data)
}

// Unwrap lets a reply be flushed.
func (c countedReply) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// Traffic is what has passed a proxy.
type Traffic struct {
	Requests int
	Bytes    int64
}

// Meter returns a function that gives the traffic from now on, for a pattern as in On.
func (p *Proxy) Meter(pattern string) func() Traffic {
	total := func() (t Traffic) {
		for _, request := range p.Requests(pattern) {
			t.Requests, t.Bytes = t.Requests+1, t.Bytes+request.Replied
		}
		return t
	}
	before := total()
	return func() Traffic {
		now := total()
		return Traffic{now.Requests - before.Requests, now.Bytes - before.Bytes}
	}
}

// On applies a fault to later requests whose method and path match a regular expression, such as
// `GET /v1/node/.*/allocations`, until remove is called. The oldest fault sees a request first.
func (p *Proxy) On(pattern string, fault Fault) (remove func()) {
	added := &rule{regexp.MustCompile(pattern), fault}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, added)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rules = slices.DeleteFunc(p.rules, func(r *rule) bool { return r == added })
	}
}

// Requests lists the requests so far that match a pattern as in On; "" matches all.
func (p *Proxy) Requests(pattern string) []Request {
	match := regexp.MustCompile(pattern)
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r Request) bool { return !match.MatchString(r.Method + " " + r.Path) })
}

// Reply answers without asking the real API.
func Reply(status int, body string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Delay holds a request back, unless its sender gives up first.
func Delay(delay time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		select {
		case <-time.After(delay):
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// Detain holds requests back until release is called, and then passes them on even if their
// senders have given up, as Nomad's client does on the way to a leader.
func Detain() (fault Fault, release func()) {
	released := make(chan struct{})
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		<-released
		// The reverse proxy would watch the sender's connection if this context could never end.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	}, sync.OnceFunc(func() { close(released) })
}

// Drop closes the connection without asking the real API.
func Drop(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// DropReply lets the real API act, and then closes the connection.
func DropReply(_ http.ResponseWriter, r *http.Request, next http.Handler) {
	next.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// Rewrite edits the headers and body of the real API's successful replies.
func Rewrite(edit func(header http.Header, body []byte) []byte) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.Header().Del("Content-Length")
		body := reply.Body.Bytes()
		if reply.Code == http.StatusOK {
			body = edit(w.Header(), body)
		}
		w.WriteHeader(reply.Code)
		_, _ = w.Write(body)
	}
}
