//go:build slow

package surges

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestASpotInterruptionStartsTheReplacementFirst(t *testing.T) {
	run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		place(l, node.Node, service("web"))
		var at atomic.Pointer[string]
		url := l.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case strings.HasSuffix(r.URL.Path, "/api/token"):
				w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
				fmt.Fprint(w, "token")
			case strings.HasSuffix(r.URL.Path, "/spot/instance-action") && at.Load() != nil:
				fmt.Fprintf(w, `{"action": "terminate", "time": %q}`, *at.Load())
			default:
				http.NotFound(w, r)
			}
		}))
		node.Configure(fmt.Sprintf("cloud {\n provider = \"aws\"\n endpoint = %q\n autoscaling_endpoint = %[1]q\n}\n", url))
		agent, caller := startAgent(node), l.Call("default", "web")
		at.Store(new(time.Now().Add(2 * time.Minute).UTC().Format(time.RFC3339)))
		agent.WaitLine("confirmed gone")
		node.WantVacated()
		wantJob(l, "web", 1, 2)
		wantNoMiss(l, caller, 2)
	})
}

func TestAGuestRebootsAndPowersOffWithNoDowntime(t *testing.T) {
	run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		capped := service("capped", func(job *nomad.Job) {
			job.TaskGroups[0].Scaling = &nomad.ScalingPolicy{Min: new(int64(1)), Max: new(int64(1))}
		})
		guest.InstallDrainhold()
		inService := func() {
			l.Eventually("the node to be back", guest.Eligible)
			guest.WaitArmed()
		}
		place(l, guest.Node, service("web"), capped)
		caller, boot := l.Call("default", "web"), guest.BootID()
		lab.WantText(l, guest.Exec("drainhold", "reboot").WantExit(1).Stderr, "capped.group", "max = 1", "-allow-downtime")
		if !guest.Eligible() || len(l.Events().Kind(lab.Signalled)) > 0 {
			l.Fatalf("the refusal has changed something: %s, %v", guest.Standing(), l.Events())
		}
		wantJob(l, "web", 1, 0)

		guest.Start("drainhold", "reboot", "-allow-downtime")
		guest.WaitRebooted(boot)
		wantJob(l, "web", 1, 2)
		wantNoMiss(l, caller, 2)
		if moved := l.Clients[0].LiveAllocs(); len(moved) != 2 {
			l.Errorf("want both services on the other node, got %v", moved)
		}
		inService()
		lab.WantText(l, strings.Join(strings.Fields(guest.Sh("drainhold report")), " "), "stopped before its replacement had started")

		place(l, guest.Node, service("shop"))
		caller = l.Call("default", "shop")
		guest.Poweroff()
		guest.WaitOff()
		wantJob(l, "shop", 1, 2)
		wantNoMiss(l, caller, 2)
	})
}
