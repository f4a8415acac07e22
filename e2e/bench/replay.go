package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// reportEvery is how often a Nomad client sends its statuses.
const reportEvery = 200 * time.Millisecond

// recordedMark stands where the drain's ID goes.
const recordedMark = "recorded-mark"

// replay serves one real allocation's recorded states under many IDs. Each stop
// is answered at once, and reported complete with the client's next batch.
type replay struct {
	self, recordedID  []byte
	running, complete []byte
	eligible, drained []byte

	requests atomic.Int64
	mu       sync.Mutex
	index    uint64
	changed  chan struct{}
	ids      []string
	stopped  map[string]bool
	done     map[string]bool
	ordered  bool
	mark     string
}

func (b *bench) record(path string) []byte {
	body, err := b.node.API.Raw().Response(path, nil)
	b.Must(err)
	defer body.Close()
	data, err := io.ReadAll(body)
	b.Must(err)
	return bytes.TrimSpace(data)
}

func (b *bench) replayed() {
	nodePath := "/v1/node/" + b.node.ID
	b.place(true, lab.Job{Driver: lab.RawExec, Register: lab.InNomad})
	one := func() []byte { return bytes.Trim(b.record(nodePath+"/allocations"), "[]") }
	id, self, eligible, running := b.node.Allocs()[0].ID, b.record("/v1/agent/self"), b.record(nodePath), one()
	b.stock("-force", "-meta", "drainhold="+recordedMark)
	drained, complete := b.record(nodePath), one()
	b.reset()

	env := slices.Clone(b.node.Env)
	defer func() { b.node.Env = env }()
	for _, count := range []int{100, 1000} {
		r := &replay{
			self: self, recordedID: []byte(id), running: running, complete: complete, eligible: eligible, drained: drained,
			index: 1, changed: make(chan struct{}), stopped: map[string]bool{}, done: map[string]bool{},
		}
		dataDir := b.Path(fmt.Sprint("replay", count))
		b.Must(os.MkdirAll(filepath.Join(dataDir, "client"), 0o700))
		b.Must(os.WriteFile(filepath.Join(dataDir, "client", "client-id"), []byte(b.node.ID), 0o600))
		for i := range count {
			r.ids = append(r.ids, fmt.Sprintf("%08x%s", i, id[8:]))
			b.Must(os.MkdirAll(filepath.Join(dataDir, "alloc", r.ids[i]), 0o700))
		}
		r.self = bytes.ReplaceAll(r.self, []byte(b.node.DataDir), []byte(dataDir))
		server := httptest.NewServer(r.routes(nodePath))
		b.node.Setenv("NOMAD_ADDR", server.URL)
		remove := b.newJournal()

		used := b.weighDrain(fmt.Sprintf("replayed at %.1f kB each", float64(len(running))/1000), count, func() int { return int(r.requests.Load()) })
		server.Close()
		remove()
		if len(r.done) != count {
			b.Fatalf("the verdict came with %d of %d allocations complete", len(r.done), count)
		} else if count == 1000 {
			fmt.Printf("target 80 MiB at 1,000 %s\n", met(used.peakMiB <= 80))
		}
	}
}

// change must be called with the lock held.
func (r *replay) change() {
	r.index++
	close(r.changed)
	r.changed = make(chan struct{})
}

// answer serves a body, after waiting like a blocking query.
func (r *replay) answer(body func(*http.Request) [][]byte) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		past, _ := strconv.ParseUint(request.URL.Query().Get("index"), 10, 64)
		r.mu.Lock()
		// The recorded allocations keep their own indexes, so a watch of one waits for its end.
		for id := request.PathValue("id"); (id == "" && r.index <= past) || (id != "" && past != 0 && !r.done[id]); {
			changed := r.changed
			r.mu.Unlock()
			select {
			case <-changed:
			case <-request.Context().Done():
				return
			}
			r.mu.Lock()
		}
		pieces := body(request)
		w.Header().Set("X-Nomad-Index", fmt.Sprint(r.index))
		w.Header().Set("X-Nomad-LastContact", "0")
		r.mu.Unlock()
		for _, piece := range pieces {
			_, _ = w.Write(piece)
		}
	}
}

func (r *replay) routes(nodePath string) http.Handler {
	fixed := func(body string) http.HandlerFunc {
		return r.answer(func(*http.Request) [][]byte { return [][]byte{[]byte(body)} })
	}
	states := map[bool]map[string][]byte{false: {}, true: {}}
	for _, id := range r.ids {
		states[false][id] = bytes.ReplaceAll(r.running, r.recordedID, []byte(id))
		states[true][id] = bytes.ReplaceAll(r.complete, r.recordedID, []byte(id))
	}
	mux := http.NewServeMux()
	mux.Handle("GET /v1/agent/self", fixed(string(r.self)))
	mux.Handle("GET /v1/acl/token/self", fixed(`{"AccessorID": "acls-disabled"}`))
	mux.Handle("GET /v1/services", fixed("[]"))
	mux.Handle("GET /v1/allocation/{id}/services", fixed("[]"))
	mux.Handle("/v1/client/metadata", fixed(`{"Meta": {"key": "value"}}`))
	mux.Handle("GET "+nodePath, r.nodeRoute())
	mux.Handle("GET "+nodePath+"/allocations", r.answer(func(*http.Request) [][]byte {
		pieces := [][]byte{[]byte("[")}
		for _, id := range r.ids {
			pieces = append(pieces, states[r.done[id]][id], []byte(","))
		}
		pieces[len(pieces)-1] = []byte("]")
		return pieces
	}))
	mux.Handle("GET /v1/allocations", fixed(fmt.Sprintf(`[{"ID": %q, "NodeID": %q}]`, r.ids[0], path.Base(nodePath))))
	mux.Handle("GET /v1/allocation/{id}", r.answer(func(request *http.Request) [][]byte {
		id := request.PathValue("id")
		return [][]byte{states[r.done[id]][id]}
	}))
	mux.Handle("GET /v1/job/{id}/services", fixed("[]"))
	mux.Handle("PUT "+nodePath+"/drain", r.answer(func(request *http.Request) [][]byte {
		var order struct{ Meta map[string]string }
		_ = json.NewDecoder(request.Body).Decode(&order)
		r.ordered, r.mark = true, cmp.Or(order.Meta["drainhold"], r.mark)
		r.change()
		return [][]byte{[]byte("{}")}
	}))
	mux.Handle("PUT /v1/allocation/{id}/stop", r.answer(func(request *http.Request) [][]byte {
		if len(r.stopped) == 0 {
			time.AfterFunc(reportEvery, r.report)
		}
		r.stopped[request.PathValue("id")] = true
		r.change()
		return [][]byte{[]byte("{}")}
	}))
	return mux
}

// nodeRoute blocks on the node's own index, which the stops do not move.
func (r *replay) nodeRoute() http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		for {
			r.mu.Lock()
			index, body, changed := "1", r.eligible, r.changed
			if r.ordered {
				index, body = "2", bytes.Replace(r.drained, []byte(recordedMark), []byte(r.mark), 1)
			}
			r.mu.Unlock()
			if request.URL.Query().Get("index") != index {
				w.Header().Set("X-Nomad-Index", index)
				w.Header().Set("X-Nomad-LastContact", "0")
				_, _ = w.Write(body)
				return
			}
			select {
			case <-changed:
			case <-request.Context().Done():
				return
			}
		}
	}
}

func (r *replay) report() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.stopped {
		r.done[id] = true
	}
	clear(r.stopped)
	r.change()
}
