package azure

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/drainhold/drainhold/internal/life"
)

func TestOnlyThisVMsEventsCountAndOnlyItsOwnAreAcknowledged(t *testing.T) {
	listing := func(status, notBefore, vms string) string {
		return fmt.Sprintf(`{"Events":[{"EventId":"e","EventType":"Reboot","EventStatus":%q,"NotBefore":%q,"Resources":[%s]}]}`, status, notBefore, vms)
	}
	const at = "Tue, 05 Jan 2027 09:00:00 GMT"
	for reply, want := range map[string]string{
		`{"Events":[]}`: "", `{}`: "error", `<html>`: "error",
		listing("Scheduled", at, `"SET_1"`):         "reboot 09:00 acknowledged",
		listing("Scheduled", at, `"set_1","set_2"`): "reboot 09:00",
		listing("Scheduled", at, `"set_10"`):        "",
		listing("Scheduled", "soon", `"set_2"`):     "",
		listing("Scheduled", "", `"set_1"`):         "error",
		listing("Started", "", `"set_1"`):           "reboot 00:00",
	} {
		var posted atomic.Bool
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				posted.Store(true)
			} else if strings.HasSuffix(r.URL.Path, "/name") {
				_, _ = io.WriteString(w, "set_1")
			} else {
				_, _ = io.WriteString(w, reply)
			}
		}))
		cloud, got := New(server.URL), ""
		notices, err := cloud.Feeds()[0].Read(t.Context())
		if err != nil {
			got = "error"
		}
		for _, n := range notices {
			got += fmt.Sprint(n.Kind, " ", n.At.Format("15:04"))
		}
		if _ = cloud.Release(t.Context(), life.Notice{ID: "e", Waits: true}); posted.Load() {
			got += " acknowledged"
		}
		if server.Close(); got != want {
			t.Errorf("%s: got %q (%v), want %q", reply, got, err, want)
		}
	}
}
