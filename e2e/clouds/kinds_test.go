package clouds

import (
	"fmt"
	"maps"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

type notice struct {
	kind, action string
	give         func(*fake)
}

func key(key, value string) func(*fake) { return func(f *fake) { f.set(key, value) } }

func azure(kind string) func(*fake) { return func(f *fake) { f.azure(kind, 5*time.Minute, vm) } }

func scheduled(code string) func(*fake) { return func(f *fake) { f.scheduled(code, 5*time.Minute) } }

func TestEachKindOfNoticeGivesItsActionUntilItIsWithdrawn(t *testing.T) {
	const target = ec2 + "autoscaling/target-lifecycle-state"
	for provider, notices := range map[string][]notice{
		"aws": lab.Matrix(
			[]notice{{"standby", "ineligible", key(target, "Standby")}},
			notice{"preemption", "drain", func(f *fake) { f.spot(2 * time.Minute) }},
			notice{"warm_pool", "drain", key(target, "Warmed:Stopped")},
			notice{"scale_in", "drain", key(target, "Terminated")},
			notice{"detach", "report", key(target, "Detached")},
			notice{"retirement", "drain", scheduled("instance-retirement")},
			notice{"reboot", "drain", scheduled("system-reboot")},
			notice{"freeze", "report", scheduled("system-maintenance")},
			notice{"rebalance", "report", key(ec2+"events/recommendations/rebalance", `{"noticeTime":"2026-01-01T00:00:00Z"}`)},
		),
		"gcp": lab.Matrix(
			[]notice{{"preemption", "drain", key(gce+"preempted", "TRUE")}},
			notice{"migration", "report", key(gce+"maintenance-event", "MIGRATE_ON_HOST_MAINTENANCE")},
			notice{"maintenance", "drain", key(gce+"maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")},
			notice{"maintenance", "drain", func(f *fake) {
				f.set(gce+"upcoming-maintenance", fmt.Sprintf(`{"windowStartTime":%q}`, in(5*time.Minute, time.RFC3339)))
			}},
			notice{"stop", "drain", func(f *fake) {
				f.set(gce+"shutdown-details/", fmt.Sprintf(`{"stopState":"PENDING_STOP","requestTimestamp":%q,"maxDuration":"600"}`, in(0, time.RFC3339)))
			}},
		),
		"azure": lab.Matrix(
			[]notice{{"freeze", "report", azure("Freeze")}, {"reboot", "drain", azure("Reboot")}},
			notice{"preemption", "drain", azure("Preempt")}, notice{"scale_in", "drain", azure("Terminate")}, notice{"redeploy", "drain", azure("Redeploy")},
		),
	} {
		t.Run(provider, func(t *testing.T) {
			lab.Run(t, twoClients, func(l *lab.Lab) {
				node := l.Clients[0]
				l.Submit(logs)
				f, _ := watch(l, node, provider, "")
				for i, n := range notices {
					node.Place(web(fmt.Sprint("web", i)))
					before := len(l.Events().Kind(lab.Signalled))
					switch n.give(f); n.action {
					case "drain":
						awaitEmpty(l, node.Node)
						l.Eventually("a clear verdict", func() bool { return statusOf(l, node).Clear })
					case "ineligible":
						awaitNotice(l, node, n.kind, "acted_on")
					default:
						awaitNotice(l, node, n.kind, "noted")
					}
					if listed := statusOf(l, node).Notices; len(listed) != 1 || listed[0].Kind != n.kind || listed[0].Action != n.action {
						l.Errorf("want %s with the action %s, got %+v", n.kind, n.action, listed)
					}
					if n.action != "drain" {
						l.Consistently(settle, n.kind+" to stop nothing", func() bool {
							return node.Eligible() == (n.action == "report") && len(l.Events().Kind(lab.Signalled)) == before
						})
					}
					f.reset()
					awaitBack(l, node)
				}
			})
		})
	}
}

func TestAmazonsMockGivesEveryNoticeAndTheSpotOneBinds(t *testing.T) {
	lab.Run(t, twoClients, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(web("web"), logs)
		url, _ := l.StartEC2Mock("--asg-termination-delay-sec", "0")
		node.Configure(settings("aws", url, l.Serve(newFake()), ""))
		startAgent(l, node)

		awaitEmpty(l, node.Node)
		awaitNotice(l, node, "preemption", "acted_on")
		awaitNotice(l, node, "rebalance", "noted")
		l.Eventually("a scheduled event too", func() bool { return len(statusOf(l, node).Notices) >= 3 })
		status := statusOf(l, node)
		if len(status.Problems) > 1 || !doctorOf(l, node.Drainhold("doctor", "-json")).Cloud.Working {
			l.Errorf("the watch does not work: %q", status.Problems)
		}
		l.Logf("%+v", status.Notices)
	})
}

func TestAWithdrawnNoticeGivesSomeoneElsesDrainItsTermsBack(t *testing.T) {
	lab.Run(t, twoClients, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "report", Type: lab.Batch}, logs)
		f, _ := watch(l, node, "azure", "")
		_, err := l.Nomad.Nodes().UpdateDrainOpts(node.ID, &nomad.DrainOptions{DrainSpec: &nomad.DrainSpec{}, Meta: map[string]string{"message": "bad disk"}}, nil)
		l.Must(err)
		before := node.Info()

		f.azure("Reboot", 5*time.Minute, vm)
		l.Eventually("the notice's deadline", func() bool { return node.Info().DrainStrategy.Deadline > 0 })
		f.reset()

		l.Eventually("the owner's terms", func() bool { return node.Info().DrainStrategy.DrainSpec == before.DrainStrategy.DrainSpec })
		after := node.Info()
		if !after.DrainStrategy.ForceDeadline.IsZero() || !maps.Equal(after.LastDrain.Meta, before.LastDrain.Meta) || len(l.Events().Kind(lab.Signalled)) > 0 {
			l.Errorf("the drain is now %+v, with %v, and the tasks recorded %v", after.DrainStrategy, after.LastDrain.Meta, l.Events())
		}
	})
}
