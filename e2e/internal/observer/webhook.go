package observer

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// Webhook receives drainhold's events.
type Webhook struct {
	// URL is the value for webhook.url.
	URL string

	lab        *lab.Lab
	mu         sync.Mutex
	fault      http.HandlerFunc
	refused    int
	deliveries []Delivery
}

// Delivery is one request that the webhook accepted.
type Delivery struct {
	ID     string `json:"id"`
	NodeID string `json:"node_id"`
	drain.Event
	Header http.Header `json:"-"`
}

// NewWebhook listens on one of the lab's own addresses.
func NewWebhook(l *lab.Lab, ip string) *Webhook {
	l.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	l.Must(err)
	w := &Webhook{URL: "http://" + listener.Addr().String() + "/events", lab: l}
	go func() { _ = http.Serve(listener, http.HandlerFunc(w.receive)) }()
	return w
}

func (w *Webhook) receive(reply http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	delivery := Delivery{Header: request.Header}
	if err != nil || json.Unmarshal(body, &delivery) != nil {
		reply.WriteHeader(http.StatusBadRequest)
		return
	}
	w.mu.Lock()
	fault := w.fault
	if fault == nil {
		w.deliveries = append(w.deliveries, delivery)
	} else {
		w.refused++
	}
	w.mu.Unlock()
	if fault != nil {
		fault(reply, request)
	}
}

// HCL is the setting that sends events here.
func (w *Webhook) HCL() string { return fmt.Sprintf("webhook {\n  url = %q\n}\n", w.URL) }

// SetFault has a handler answer in the webhook's place, which then accepts nothing. Nil mends it.
func (w *Webhook) SetFault(fault http.HandlerFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault, w.refused = fault, 0
}

// Refused counts the requests that the current fault has met.
func (w *Webhook) Refused() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refused
}

// Deliveries lists what was accepted, repeats included.
func (w *Webhook) Deliveries() []Delivery {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.deliveries)
}

// Timeline is what a receiver has that drops the IDs that it knows. It ends the
// scenario if an ID is missing or stands for two events.
func (w *Webhook) Timeline() (events Timeline) {
	w.lab.Helper()
	known := map[string]drain.Event{}
	for _, delivery := range w.Deliveries() {
		earlier, repeat := known[delivery.ID]
		if delivery.ID == "" || delivery.Header.Get("Idempotency-Key") != delivery.ID || (repeat && !reflect.DeepEqual(earlier, delivery.Event)) {
			w.lab.Fatalf("a delivery has a wrong ID: %+v", delivery)
		}
		if !repeat {
			known[delivery.ID], events = delivery.Event, append(events, delivery.Event)
		}
	}
	return events
}

// Await waits for an event, and returns the timeline. It fails the scenario on
// a gap or a change of order since the event numbered from.
func (w *Webhook) Await(from uint64, match func(drain.Event) bool) Timeline {
	l := w.lab
	l.Helper()
	l.Eventually("the webhook to get an event", func() bool { return slices.ContainsFunc(w.Timeline(), match) })
	events := w.Timeline().Keep(func(e drain.Event) bool { return e.Seq >= from })
	for i, event := range events {
		if event.Seq != from+uint64(i) {
			l.Errorf("the webhook got event %d in place of %d:\n%s", event.Seq, from+uint64(i), events)
			break
		}
	}
	return events
}

// VerdictOf matches the last event of a drain.
func VerdictOf(id string) func(drain.Event) bool {
	return func(e drain.Event) bool { return e.Drain == id && e.Verdict != nil }
}
