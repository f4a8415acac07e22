package aws

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/metadata"
)

func serve(t *testing.T, handler http.HandlerFunc) *Cloud {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return New(Config{Endpoint: server.URL + "/", AutoScalingEndpoint: server.URL, Hook: "drain"})
}

func giveToken(w http.ResponseWriter, token string) {
	w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
	_, _ = io.WriteString(w, token)
}

func TestRepliesBecomeNoticesOrErrors(t *testing.T) {
	const spot, state, events, rebalance = 0, 1, 2, 3
	const event = `[{"Code":"instance-stop","EventId":"e","NotBefore":"5 Jan 2027 09:00:43 GMT",`
	for _, c := range []struct {
		feed        int
		reply, want string
	}{
		{spot, `{"action":"hibernate","time":"2027-01-05T09:00:43Z"}`, "preemption"},
		{spot, `{}`, "error"}, {spot, ``, "error"}, {spot, `{"action":"terminate","time":"soon"}`, "error"},
		{spot, `{"action":"none","time":"2027-01-05T09:00:43Z"}`, "error"},
		{state, "InService\n", ""}, {state, "Warmed:Hibernated", "warm_pool"}, {state, "Warmed:Terminated", "scale_in"}, {state, "<html>", "error"},
		{events, `[]`, ""}, {events, `null`, "error"}, {events, `[{}]`, "error"},
		{events, event + `"State":"active"}]`, "retirement"}, {events, event + `"State":"canceled"}]`, ""},
		{events, event + `"State":"active","Description":"[Completed] done"}]`, ""},
		{events, strings.Replace(event, "instance-stop", "new", 1) + `"State":"active"}]`, "other"},
		{rebalance, `{"noticeTime":"2027-01-05T09:00:43Z"}`, "rebalance"}, {rebalance, `[]`, "error"},
		{spot, strings.Repeat(" ", 2<<20) + `{"action":"stop","time":"2027-01-05T09:00:43Z"}`, "error"},
	} {
		cloud := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				giveToken(w, "token")
			} else {
				_, _ = io.WriteString(w, c.reply)
			}
		})
		notices, err := cloud.Feeds()[c.feed].Read(t.Context())
		got := ""
		if err != nil {
			got = "error"
		}
		for _, n := range notices {
			if got += string(n.Kind); !n.At.IsZero() && !n.At.Equal(time.Date(2027, 1, 5, 9, 0, 43, 0, time.UTC)) {
				t.Errorf("%.80s: its time is %s", c.reply, n.At)
			}
		}
		if got != c.want {
			t.Errorf("%.80s: got %q (%v), want %q", c.reply, got, err, c.want)
		}
	}
}

func TestOnlyAKeysOwn404MeansThatThereIsNoNotice(t *testing.T) {
	var token atomic.Pointer[string]
	feed := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch valid := token.Load(); {
		case valid != nil && r.Method == http.MethodPut:
			giveToken(w, *valid)
		case valid != nil && r.Header.Get("X-Aws-Ec2-Metadata-Token") != *valid:
			w.WriteHeader(http.StatusUnauthorized)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}).Feeds()[0]
	if _, err := feed.Read(t.Context()); err == nil {
		t.Error("a service with no tokens passes for one with no notice")
	}
	// The second is as after a hibernation, which voids the token.
	for _, valid := range []string{"first", "second"} {
		token.Store(&valid)
		_, _ = feed.Read(t.Context())
		if notices, err := feed.Read(t.Context()); err != nil || notices != nil {
			t.Errorf("with the %s token: got %v, %v", valid, notices, err)
		}
	}
}

func TestAReadEndsOnTimeWhileAnotherWaitsForTheToken(t *testing.T) {
	asked := make(chan struct{}, 2)
	feeds := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		<-r.Context().Done()
	}).Feeds()
	go func() { _, _ = feeds[0].Read(t.Context()) }()
	<-asked
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	began := time.Now()
	if _, err := feeds[1].Read(ctx); err == nil || time.Since(began) > metadata.Timeout/2 {
		t.Errorf("got %v after %s", err, time.Since(began))
	}
}

func TestAutoScalingsRefusalHasACure(t *testing.T) {
	err := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPut:
			giveToken(w, "token")
		case r.Method == http.MethodPost:
			http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>", http.StatusForbidden)
		case strings.HasSuffix(r.URL.Path, "/role"):
			_, _ = io.WriteString(w, `{"Code":"Success","AccessKeyId":"a","SecretAccessKey":"b","Token":"c","Expiration":"2099-01-01T00:00:00Z"}`)
		default:
			_, _ = io.WriteString(w, "role")
		}
	}).Release(t.Context(), life.Notice{})
	if err == nil || !strings.Contains(err.Error(), "AccessDenied: no; check cloud.lifecycle_hook") {
		t.Errorf("got %v", err)
	}
}

func TestEachPartitionHasItsEndpoint(t *testing.T) {
	for region, want := range map[string]string{"eu-west-1": "https://autoscaling.eu-west-1.amazonaws.com/", "cn-north-1": "https://autoscaling.cn-north-1.amazonaws.com.cn/"} {
		if got := regionsEndpoint(region); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
