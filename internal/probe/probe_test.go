package probe

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestABootCheckPassesOnlyOnSuccessWithinItsTime(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/hangs":
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	t.Setenv("NOMAD_TOKEN", "hunter2")
	const ample, short = time.Minute, 50 * time.Millisecond
	for _, c := range []struct {
		check Check
		want  string
	}{
		{Check{HTTP: server.URL + "/up", Timeout: ample}, ""},
		{Check{HTTP: server.URL + "/down", Timeout: ample}, "it answered 503"},
		{Check{HTTP: server.URL + "/hangs", Timeout: short}, "deadline exceeded"},
		{Check{Command: []string{"sh", "-c", `test -z "$NOMAD_TOKEN"`}, Timeout: ample}, ""},
		{Check{Command: []string{"false"}, Timeout: ample}, "exit status 1"},
		{Check{Command: []string{"sleep", "600"}, Timeout: short}, "longer than 50ms"},
	} {
		err := c.check.Run(context.Background())
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v gave %v, want %q", c.check, err, c.want)
		}
	}
}
