package stalls

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// editReplies changes the JSON that drainhold reads from the servers.
func editReplies[T any](l *lab.Lab, proxy *lab.Proxy, pattern string, edit func(T)) (remove func()) {
	return proxy.On(pattern, lab.Rewrite(func(_ http.Header, body []byte) []byte {
		var value T
		err := json.Unmarshal(body, &value)
		if err == nil {
			edit(value)
			body, err = json.Marshal(value)
		}
		if err != nil {
			l.Errorf("cannot edit the reply to %s: %v", pattern, err)
		}
		return body
	}))
}

func editNode(l *lab.Lab, proxy *lab.Proxy, edit func(*nomad.Node)) (remove func()) {
	return editReplies(l, proxy, "GET /v1/node/[^/]+$", edit)
}

func editAllocs(l *lab.Lab, proxy *lab.Proxy, edit func(*nomad.Allocation)) (remove func()) {
	return editReplies(l, proxy, "GET /v1/node/.*/allocations", func(allocs []*nomad.Allocation) {
		for _, alloc := range allocs {
			edit(alloc)
		}
	})
}

// acknowledge answers a write as if it had been done.
func acknowledge(w http.ResponseWriter) {
	w.Header().Set("X-Nomad-Index", "1")
	_, _ = io.WriteString(w, "{}")
}

// deafDrainer answers and shows drain requests, but the servers only make the node ineligible.
type deafDrainer struct {
	mu       sync.Mutex
	strategy *nomad.DrainStrategy
	last     *nomad.DrainMetadata
}

// withholdDrains installs a deafDrainer, which calls onDrain for each request that starts or renews a drain.
func withholdDrains(l *lab.Lab, node *lab.Client, proxy *lab.Proxy, onDrain func() error) *deafDrainer {
	d := &deafDrainer{}
	proxy.On(drainRequests, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		var request nomad.NodeUpdateDrainRequest
		err := json.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			d.record(request)
			_, err = l.Nomad.Nodes().ToggleEligibility(node.ID, request.MarkEligible, nil)
		}
		if err == nil && request.DrainSpec != nil && onDrain != nil {
			err = onDrain()
		}
		if err != nil {
			l.Errorf("the deaf drainer failed: %v", err)
		}
		acknowledge(w)
	})
	editNode(l, proxy, func(n *nomad.Node) {
		d.mu.Lock()
		defer d.mu.Unlock()
		n.DrainStrategy, n.LastDrain = d.strategy, d.last
	})
	return d
}

func (d *deafDrainer) record(request nomad.NodeUpdateDrainRequest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := &nomad.DrainMetadata{Status: nomad.DrainStatusCanceled, Meta: maps.Clone(request.Meta)}
	if len(last.Meta) == 0 && d.last != nil {
		last.Meta = d.last.Meta
	}
	d.strategy, d.last = nil, last
	if spec := request.DrainSpec; spec != nil {
		d.strategy, last.Status = &nomad.DrainStrategy{DrainSpec: *spec, ForceDeadline: time.Now().Add(spec.Deadline)}, nomad.DrainStatusDraining
	}
}

func (d *deafDrainer) asked() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.last != nil
}

// showMarked has every allocation read as marked for migration once a drain was asked for.
func (d *deafDrainer) showMarked(l *lab.Lab, proxy *lab.Proxy) {
	editAllocs(l, proxy, func(alloc *nomad.Allocation) {
		if d.asked() {
			alloc.DesiredTransition.Migrate = new(true)
		}
	})
}

// showComplete has each drain read as complete from the start.
func showComplete(l *lab.Lab, proxy *lab.Proxy) {
	editNode(l, proxy, func(n *nomad.Node) {
		if n.DrainStrategy != nil {
			last := *n.LastDrain
			last.Status = nomad.DrainStatusComplete
			n.DrainStrategy, n.LastDrain = nil, &last
		}
	})
}

// bypassClient keeps the API working for drainhold while the client is frozen: the client's
// description of itself is replayed, and the server answers the rest.
func bypassClient(l *lab.Lab, node *lab.Client) {
	l.Helper()
	var self json.RawMessage
	_, err := node.API.Raw().Query("/v1/agent/self", &self, nil)
	l.Must(err)
	server, err := url.Parse(l.Servers[0].Addr)
	l.Must(err)
	toServer := httputil.NewSingleHostReverseProxy(server)
	toServer.ErrorHandler = func(w http.ResponseWriter, r *http.Request, _ error) { lab.Drop(w, r, nil) }

	proxy := node.Proxy()
	proxy.On("GET /v1/agent/self", lab.Reply(http.StatusOK, string(self)))
	proxy.On("", func(w http.ResponseWriter, r *http.Request, _ http.Handler) { toServer.ServeHTTP(w, r) })
}

func stopAlloc(l *lab.Lab, alloc *nomad.Allocation) error {
	_, err := l.Nomad.Raw().Write("/v1/allocation/"+alloc.ID+"/stop", struct{}{}, nil, nil)
	return err
}
