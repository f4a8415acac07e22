package lab

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// Caller is a client of a service, which follows its registrations in Nomad.
type Caller struct {
	// End stops it, and returns what it saw.
	End func() Calls
}

// Calls is a [Caller]'s account.
type Calls struct {
	// Missed is how many of the rounds found no live instance, and Down is the longest run of those.
	Rounds, Missed int
	Down           time.Duration
	// Instances is how many different ones answered.
	Instances int
}

// Call waits for a service to answer, and then tries its registered instances every 50 ms.
func (l *Lab) Call(namespace, service string) Caller {
	l.Helper()
	client := &http.Client{Timeout: probeTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	answered := map[string]bool{}
	try := func() (live bool, err error) {
		found, _, err := l.Nomad.Services().Get(service, &nomad.QueryOptions{Namespace: namespace})
		for _, instance := range found {
			request, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+hostPort(instance.Address, instance.Port), nil)
			if reply, err := client.Do(request); err == nil {
				_, _ = io.Copy(io.Discard, reply.Body)
				_ = reply.Body.Close()
				live, answered[instance.AllocID] = true, true
			}
		}
		return live, err
	}
	l.Eventually(service+" to answer", func() bool { live, _ := try(); return live })

	var calls Calls
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	running.Go(func() {
		ticker := time.NewTicker(50 * time.Millisecond)
		defer ticker.Stop()
		for lastLive := time.Now(); ctx.Err() == nil; <-ticker.C {
			switch live, err := try(); {
			case err != nil:
			case live:
				calls.Rounds, lastLive = calls.Rounds+1, time.Now()
			default:
				calls.Rounds, calls.Missed, calls.Down = calls.Rounds+1, calls.Missed+1, max(calls.Down, time.Since(lastLive))
			}
		}
	})
	return Caller{End: func() Calls {
		stop()
		running.Wait()
		calls.Instances = len(answered)
		return calls
	}}
}

// Surging is a [Job.Edit] that has the job's replacements started first.
func Surging(job *nomad.Job) { job.SetMeta("drainhold_surge", "true") }
