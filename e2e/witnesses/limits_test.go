package witnesses

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/haproxy"
	"github.com/drainhold/drainhold/internal/probe"
	"github.com/drainhold/drainhold/witness"
)

// flood is a reply that no real program gives: a beginning, and then one piece over and over.
type flood struct {
	status           int
	beginning, piece string
	zipped           bool
}

// floodEnds keeps a reader without a limit from taking the machine's memory.
const floodEnds = 200 << 20

func (f flood) pour(w io.Writer, taken *atomic.Int64) {
	pieces := strings.Repeat(f.piece, 1<<16/len(f.piece))
	for _, err := io.WriteString(w, f.beginning); err == nil && taken.Add(int64(len(pieces))) < floodEnds; {
		_, err = io.WriteString(w, pieces)
	}
}

func (f flood) serve(t *testing.T, taken *atomic.Int64) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Nomad-Index", "7")
		switch {
		case r.URL.Path == "/v1/node/n":
			fmt.Fprint(w, theNode)
		case f.zipped:
			w.Header().Set("Content-Encoding", "gzip")
			zipper, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			defer zipper.Close()
			f.pour(zipper, taken)
		default:
			w.WriteHeader(f.status)
			f.pour(w, taken)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

const theNode = `{"ID": "n", "SchedulingEligibility": "eligible"}`

var someAlloc = witness.Query{Allocs: []witness.Alloc{{ID: "0a1b2c3d-0000-4000-8000-000000000000", ConsulServices: true}}}

func TestAReplyPastItsLimitIsAnErrorAndIsReadNoFurther(t *testing.T) {
	identify := func(ctx context.Context, url string) error {
		_, err := allocwatch.New(allocwatch.Config{Address: url}).Identify(ctx)
		return err
	}
	listAllocs := func(ctx context.Context, url string) error {
		_, err := allocwatch.New(allocwatch.Config{Address: url}).On(allocwatch.Host{NodeID: "n"}).Read(ctx, 0, false)
		return err
	}
	askConsul := func(ctx context.Context, url string) error {
		_, err := consul.New(consul.Config{Address: url}).List(ctx, someAlloc)
		return err
	}
	askDocker := func(ctx context.Context, url string) error {
		_, err := dockerstop.New(dockerstop.Config{Endpoint: url}).List(ctx, someAlloc)
		return err
	}
	check := func(ctx context.Context, url string) error {
		return probe.Check{HTTP: url, Timeout: time.Minute}.Run(ctx)
	}
	text, failure := flood{status: http.StatusOK, beginning: `[{"ID": "`, piece: "a"}, flood{status: http.StatusBadGateway, piece: "a"}
	zipped := flood{beginning: text.beginning, piece: "a", zipped: true}
	for name, c := range map[string]struct {
		ask   func(context.Context, string) error
		reply flood
		want  string
	}{
		"Nomad":                  {identify, text, "larger than 32 MiB"},
		"Nomad's error":          {identify, failure, "answered 502"},
		"Nomad, compressed":      {identify, zipped, "broken"},
		"one allocation":         {listAllocs, text, "larger than 32 MiB"},
		"allocations":            {listAllocs, flood{status: http.StatusOK, beginning: "[", piece: `{"ID": "a"},`}, "more than 100000 entries"},
		"Consul":                 {askConsul, text, "larger than 64 MiB"},
		"Consul's error":         {askConsul, failure, "502"},
		"Consul, compressed":     {askConsul, zipped, "larger than 64 MiB"},
		"Docker":                 {askDocker, text, "larger than 64 MiB"},
		"Docker's error":         {askDocker, failure, "502"},
		"a check or the webhook": {check, failure, "answered 502"},
	} {
		t.Run(name, func(t *testing.T) {
			var taken atomic.Int64
			err := c.ask(t.Context(), c.reply.serve(t, &taken))
			if err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 8<<10 {
				t.Errorf("got %.200v, want a short error with %q", err, c.want)
			}
			// Compressed, the whole flood fits into the socket's buffer.
			if !c.reply.zipped && taken.Load() >= floodEnds {
				t.Error("it was read to its end")
			}
		})
	}
}

func TestAListOfAllocationsMayBeFarLargerThanOneReply(t *testing.T) {
	const count = 100
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("X-Nomad-Index", "7"); r.URL.Path == "/v1/node/n" {
			fmt.Fprint(w, theNode)
			return
		}
		payload, separator := strings.Repeat("a", 1<<20), "["
		for i := range count {
			fmt.Fprintf(w, `%s{"ID": "%d", "Job": {"Payload": "%s"}}`, separator, i, payload)
			separator = ","
		}
		fmt.Fprint(w, "]")
	}))
	defer server.Close()
	view, err := allocwatch.New(allocwatch.Config{Address: server.URL}).On(allocwatch.Host{NodeID: "n"}).Read(t.Context(), 0, false)
	if err != nil || len(view.List.Allocs) != count {
		t.Errorf("got %v, want %d allocations", err, count)
	}
}

// Cut off at the limit, this reply would end as a whole one does.
func TestAnHAProxyReplyPastItsLimitIsAnError(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			flood{beginning: "1\n", piece: "\n"}.pour(conn, new(atomic.Int64))
			conn.Close()
		}
	}()
	w, err := haproxy.Open(map[string]string{"socket": socket})
	if err == nil {
		_, err = w.List(t.Context(), witness.Query{Allocs: []witness.Alloc{{ID: "a", Addresses: []string{"127.0.0.1:1"}}}})
	}
	if err == nil || !strings.Contains(err.Error(), "larger than 64 MiB") {
		t.Errorf("got %.200v, want the limit named", err)
	}
}
