//go:build slow

package limits

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

const patientClients = `client { max_kill_timeout = "10m" }`

// deaf outlasts every limit.
var deaf = lab.Task{IgnoreSignals: true, KillTimeout: 10 * time.Minute}

// preempt runs the agent until a spot interruption has emptied the node, and returns the limit and the report.
// The metadata service is a mock on the lab's own loopback.
func preempt(l *lab.Lab, node *lab.Client, notice time.Duration) (limit time.Time, report string) {
	l.Helper()
	var action atomic.Pointer[string]
	mock := l.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch reply := action.Load(); {
		case r.Method == http.MethodPut:
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "600")
			_, _ = io.WriteString(w, "token")
		case reply != nil && strings.HasSuffix(r.URL.Path, "/spot/instance-action"):
			_, _ = io.WriteString(w, *reply)
		default:
			http.NotFound(w, r)
		}
	}))
	node.Configure(fmt.Sprintf("cloud {\n provider = \"aws\"\n endpoint = %[1]q\n autoscaling_endpoint = %[1]q\n}", mock))
	agent := node.StartDrainhold("agent")
	agent.WaitLine("the agent has started")

	limit = time.Now().Add(notice).Truncate(time.Second)
	action.Store(new(fmt.Sprintf(`{"action":"terminate","time":%q}`, limit.UTC().Format(time.RFC3339))))
	l.Within(notice+time.Minute, "the node to be empty", func() bool { return len(node.LiveAllocs()) == 0 })
	l.Eventually("the verdict", func() bool { return strings.Contains(node.Drainhold("status").Stdout, "last drain: ") })
	report = node.Drainhold("report").Stdout
	l.Logf("%s", report)
	report = strings.Join(strings.Fields(report), " ")

	for _, alloc := range node.Allocs() {
		if ended := time.Unix(0, alloc.ModifyTime); alloc.ClientStatus != nomad.AllocClientStatusComplete || ended.After(limit) {
			l.Errorf("%s is %s since %s before the limit:\n%s", alloc.Name, alloc.ClientStatus, limit.Sub(ended), report)
		}
	}
	node.WantVacated()
	return limit, report
}

// wantKilledLate checks that a job's task heard its signal, and was left until shortly before the limit.
func wantKilledLate(l *lab.Lab, node *lab.Client, job string, limit time.Time, lead time.Duration) {
	l.Helper()
	if events := l.Events().Node(node.Name).Job(job).Task("task"); len(events.Kind(lab.Signalled)) == 0 || len(events.Kind(lab.Exited)) > 0 {
		l.Errorf("want %s signalled and killed, got %v", job, events)
	}
	for _, alloc := range node.Allocs() {
		if early := limit.Sub(alloc.TaskStates["task"].FinishedAt); alloc.JobID == job && early > lead+time.Second {
			l.Errorf("%s was killed %s before the limit", job, early)
		}
	}
}

func TestACloudsLimitFindsEveryStatusFinal(t *testing.T) {
	t.Parallel()
	for _, notice := range []time.Duration{30 * time.Second, 2 * time.Minute} {
		t.Run(notice.String(), func(t *testing.T) {
			lab.Run(t, lab.Options{NeedDocker: true, ClientHCL: patientClients, ACL: true}, func(l *lab.Lab) {
				l.NeedTaskCgroups()
				node := l.Clients[0]
				node.Setenv("NOMAD_TOKEN", l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID)
				node.Place(
					lab.Job{Name: "docker", Register: lab.InNomad, ShutdownDelay: 5 * time.Minute, Tasks: []lab.Task{deaf, {Hook: lab.Prestart, Sidecar: true}}},
					lab.Job{Name: "raw", Driver: lab.RawExec, Tasks: []lab.Task{deaf, {Hook: lab.Poststop, FinishAfter: time.Second}}},
					lab.Job{Name: "crunch", Type: lab.Batch, Driver: lab.RawExec, Tasks: []lab.Task{deaf}},
					lab.Job{Name: "slow", Driver: lab.RawExec, Tasks: []lab.Task{{StopTakes: 12 * time.Second, KillTimeout: longestKill}}},
					lab.Job{Name: "logs", Type: lab.System, Driver: lab.RawExec, Tasks: []lab.Task{deaf}})

				limit, report := preempt(l, node, notice)

				for job, lead := range map[string]time.Duration{"docker": 7 * time.Second, "raw": 15 * time.Second, "crunch": 5 * time.Second, "logs": 5 * time.Second} {
					wantKilledLate(l, node, job, limit, lead)
				}
				exits := l.Events().Node(node.Name).Kind(lab.Exited)
				if len(exits.Job("slow")) != 1 || len(exits.Task("task2")) != 2 {
					l.Errorf("want clean exits of the slow task, the sidecar and the poststop task, got %v", exits)
				}
				lab.WantText(l, report, "task task was killed: the cloud takes the host", "shutdown_delay of 5m0s was cut short")
				l.Eventually("the batch work to run again", func() bool { return len(l.Events().Job("crunch").Kind(lab.Started)) == 2 })
			})
		})
	}
}

func TestACloudsLimitLeavesTimeToReleaseAVolume(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, ClientHCL: patientClients}, func(l *lab.Lab) {
		node := l.Clients[0]
		plugin := labcsi.Start(l, labcsi.Options{Controller: lab.System})
		plugin.Register("data")
		node.Place(labcsi.Claim(lab.Job{Name: "db", Tasks: []lab.Task{deaf}}, "data"))

		limit, _ := preempt(l, node, 30*time.Second)

		wantKilledLate(l, node, "db", limit, 11*time.Second)
		if claims := plugin.Claims("data"); len(claims) > 0 || len(plugin.Log().Of(labcsi.NodeUnpublish, labcsi.Done)) == 0 {
			l.Errorf("the volume is claimed by %v, after %+v", claims, plugin.Log())
		}
	})
}

func TestACloudsLimitKillsOnEveryDriver(t *testing.T) {
	t.Parallel()
	t.Run("podman", func(t *testing.T) {
		lab.Run(t, lab.Options{Clients: 1, NoDocker: true, Podman: true, ClientHCL: patientClients}, func(l *lab.Lab) {
			node := l.Clients[0]
			node.Place(lab.Job{Name: "db", Driver: lab.PodmanDriver, Tasks: []lab.Task{deaf}})
			limit, _ := preempt(l, node, 30*time.Second)
			wantKilledLate(l, node, "db", limit, 9*time.Second)
		})
	})
	t.Run("exec", func(t *testing.T) {
		lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ClientHCL: patientClients}, func(l *lab.Lab) {
			l.NeedTaskCgroups()
			node := l.Clients[0]
			node.Stop()
			l.WriteFile(node.Name+"/config/chroot.hcl", fmt.Sprintf("client {\n chroot_env {\n %q = \"/labtask\"\n \"/etc/passwd\" = \"/etc/passwd\"\n }\n}", l.Path("bin", "labtask")))
			node.Start()
			node.WaitReady()
			l.Submit(lab.Job{Name: "db", Tasks: []lab.Task{deaf}, Edit: func(job *nomad.Job) {
				task := job.TaskGroups[0].Tasks[0]
				task.Driver = "exec"
				task.SetConfig("command", "/labtask").SetConfig("args", []string{"-ignore-signals"})
			}})
			_, report := preempt(l, node, 30*time.Second)
			lab.WantText(l, report, "was killed: the cloud takes the host")
		})
	})
	t.Run("a runtime that only Nomad reaches", func(t *testing.T) {
		lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, ClientHCL: patientClients, ACL: true}, func(l *lab.Lab) {
			node := l.Clients[0]
			node.Setenv("NOMAD_TOKEN", l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID)
			node.Place(lab.Job{Name: "db", Tasks: []lab.Task{deaf}})
			node.Setenv("DOCKER_HOST", "unix://"+l.Path("no-docker.sock"))
			limit, report := preempt(l, node, 30*time.Second)
			wantKilledLate(l, node, "db", limit, 5*time.Second)
			lab.WantText(l, report, "was killed: the cloud takes the host")
		})
	})
}
