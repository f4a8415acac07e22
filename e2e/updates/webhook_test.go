package updates

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

func down(http.ResponseWriter, *http.Request)      { panic(http.ErrAbortHandler) }
func hang(_ http.ResponseWriter, r *http.Request)  { <-r.Context().Done() }
func moved(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.Path, http.StatusFound) }

// moment is far below the 10 s that one delivery may take.
const moment = 4 * time.Second

func TestTheWebhookGetsEveryEventInOrderAndHoldsNoExitUp(t *testing.T) {
	lab.Run(t, plain, func(l *lab.Lab) {
		node, webhook := l.Clients[0], observer.NewWebhook(l, "127.0.0.1")
		node.Configure(fmt.Sprintf("webhook {\n  url = %q\n  token_file = %q\n}\n", webhook.URL, l.WriteFile("webhook-token", "s3cret\n")))
		drainOnce := func(job string) observer.Timeline {
			node.Drainhold("resume").WantExit(0)
			node.Place(slowJob(job, 0))
			result := node.Drainhold("drain", "-json", "-force").WantExit(0)
			shown := observer.ParseTimeline(l, result.Stdout)
			if late := result.Ended.Sub(shown.Last().Time); late > moment {
				l.Errorf("%s: the command ended %s after its verdict", job, late)
			}
			return shown
		}
		wantDelivered := func(shown observer.Timeline) {
			l.Helper()
			id := shown.Last().Drain
			if got := webhook.Await(1, observer.VerdictOf(id)).Of(id); !got.Equal(shown) {
				l.Errorf("the webhook got\n%sand the follower\n%s", got, shown)
			}
		}

		// With no agent, a command leaves to the next process what it could not deliver.
		webhook.SetFault(hang)
		waiting := drainOnce("hanging")
		agent := startAgent(node)
		agent.Stop()
		webhook.SetFault(hang)
		agent.Start()
		agent.WaitLine("has started")
		l.Eventually("a delivery to hang", func() bool { return webhook.Refused() > 0 })
		stopping := time.Now()
		if took := agent.Stop().WantExit(0).Ended.Sub(stopping); took > moment {
			l.Errorf("a hanging webhook held the agent's exit for %s", took)
		}
		webhook.SetFault(moved)
		agent.Start()
		l.Eventually("a redirect to be tried again", func() bool { return webhook.Refused() > 1 })
		webhook.SetFault(nil)
		wantDelivered(waiting)

		webhook.SetFault(down)
		waiting = drainOnce("down")
		webhook.SetFault(nil)
		wantDelivered(waiting)

		webhook.SetFault(down)
		waiting = drainOnce("killed")
		agent.Kill()
		webhook.SetFault(nil)
		agent.Start()
		wantDelivered(waiting)

		for _, delivery := range webhook.Deliveries() {
			if delivery.NodeID != node.ID || delivery.Header.Get("Authorization") != "Bearer s3cret" {
				l.Fatalf("a delivery lacks the node or the token: %+v", delivery)
			}
		}
	})
}

func TestAShutdownsEventsReachTheWebhookAfterTheReboot(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		server, err := url.Parse(l.Servers[0].Addr)
		l.Must(err)
		webhook := observer.NewWebhook(l, server.Hostname())
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{"/etc/drainhold/drainhold.hcl": lab.Emptying + webhook.HCL()}})
		guest.InstallDrainhold()
		job := slowJob("web", time.Second)
		job.Driver = lab.RawExec
		web := guest.Place(job)[0]
		webhook.Await(1, func(e drain.Event) bool { return e.Code == "in_service" })

		webhook.SetFault(hang)
		guest.Poweroff()
		off := guest.WaitOff()
		webhook.SetFault(nil)
		guest.Boot()

		events := webhook.Await(1, func(e drain.Event) bool { return e.Code == "returned" })
		verdict := events.Code("clear").Last()
		if flaws := events.Of(verdict.Drain).Flaws(web.ID); verdict.Verdict == nil || verdict.Time.After(off) || len(flaws) > 0 {
			l.Errorf("want the whole drain of the shutdown, but got %q in\n%s", flaws, events)
		}
		l.Logf("the guest was off %s after the verdict", off.Sub(verdict.Time))
	})
}
