package gcp

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestRepliesBecomeNoticesOrErrors(t *testing.T) {
	const preempted, event, stop, upcoming = 0, 1, 2, 3
	const pending = `{"stopState":"PENDING_STOP","requestTimestamp":"2027-01-05T08:50:00Z","maxDuration":`
	for _, c := range []struct {
		feed        int
		reply, want string
	}{
		{preempted, "FALSE", ""}, {preempted, "TRUE\n", "preemption 00:00 2m29s"}, {preempted, "", "error"}, {preempted, "404", "error"}, {preempted, "302", "error"},
		{event, "NONE", ""}, {event, "MIGRATE_ON_HOST_MAINTENANCE", "migration 00:00 1m0s"}, {event, "<html>", "error"},
		{stop, "404", ""}, {stop, `{"stopState":"UNSPECIFIED"}`, ""}, {stop, `{"stopState":"STOPPING"}`, "stop 00:00 0s"},
		{stop, pending + `"600"}`, "stop 09:00 10m0s"}, {stop, pending + `600}`, "stop 09:00 10m0s"}, {stop, pending + `"soon"}`, "error"},
		{upcoming, `"NONE"`, ""}, {upcoming, `{}`, ""}, {upcoming, `null`, "error"}, {upcoming, `{"type":"SCHEDULED"}`, "error"},
		{upcoming, `{"window_start_time":"2027-01-05T10:00:00+01:00","can_reschedule":"true"}`, "migration 09:00 0s"},
		{upcoming, `{"windowStartTime":"2027-01-05T09:00:00Z"}`, "migration 09:00 0s"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case strings.HasSuffix(r.URL.Path, "/on-host-maintenance"):
				_, _ = io.WriteString(w, "MIGRATE")
			case r.URL.Path == "/elsewhere":
				_, _ = io.WriteString(w, "TRUE")
			case c.reply == "302":
				http.Redirect(w, r, "/elsewhere", http.StatusFound)
			case c.reply == "404":
				http.NotFound(w, r)
			default:
				_, _ = io.WriteString(w, c.reply)
			}
		}))
		notices, err := New(server.URL, 2*time.Minute).Feeds()[c.feed].Read(t.Context())
		server.Close()
		got := ""
		if err != nil {
			got = "error"
		}
		for _, n := range notices {
			got += fmt.Sprint(n.Kind, " ", n.At.UTC().Format("15:04"), " ", n.Within)
		}
		if got != c.want {
			t.Errorf("%s: got %q (%v), want %q", c.reply, got, err, c.want)
		}
	}
}
