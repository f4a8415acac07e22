//go:build slow

package clouds

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

func slotHeld(l *lab.Lab, node *lab.Client) bool {
	l.Helper()
	variable, _, err := l.Nomad.Variables().Peek(api.FleetPrefix+"default", nil)
	l.Must(err)
	return variable != nil && variable.Items["node_"+node.Info().ID] != ""
}

func TestAFarNoticeWaitsForItsTimeAndASlotAndKeepsNone(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 3, NoDocker: true}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		node.Place(web("web"))
		other.Drainhold("drain", "-fleet").WantExit(0)
		f, agent := watch(l, node, "aws", "")

		f.scheduled("instance-retirement", 72*time.Hour)
		awaitNotice(l, node, "retirement", "noted")
		l.Consistently(settle, "the node to stay in service", func() bool { return node.Eligible() && statusOf(l, node).Fleet == nil })
		f.scheduled("instance-retirement", 50*time.Minute)
		agent.WaitLine("waiting for a fleet slot")
		l.Consistently(settle, "the node to wait in service", node.Eligible)

		other.Drainhold("resume").WantExit(0)
		agent.WaitLine("took a fleet slot")
		awaitEmpty(l, node.Node)
		l.Eventually("the slot to be free", func() bool { return !slotHeld(l, node) })
	})
}

func TestTheHookWaitsUntilASurgesCountIsBack(t *testing.T) {
	lab.Run(t, twoClients, func(l *lab.Lab) {
		node, job := l.Clients[0], web("web")
		job.Edit = func(job *nomad.Job) {
			lab.Surging(job)
			// The drain is forced while the extra instance is still being watched.
			job.TaskGroups[0].Update.MinHealthyTime = new(15 * time.Second)
		}
		node.Place(job)
		l.Eventually("the deployment to succeed", func() bool {
			d, _, err := l.Nomad.Jobs().LatestDeployment(job.Name, nil)
			return err == nil && d != nil && d.Status == nomad.DeploymentStatusSuccessful
		})
		f, _ := watch(l, node, "aws", `lifecycle_hook = "drain"`)
		f.with(func() {
			f.onRelease = func() {
				if now, _, err := l.Nomad.Jobs().Info(job.Name, nil); err != nil || *now.TaskGroups[0].Count != 1 {
					l.Errorf("the hook was completed before the count was back (%v)", err)
				}
			}
		})
		f.set(ec2+"autoscaling/target-lifecycle-state", "Terminated")
		l.Eventually("the count to be raised", func() bool {
			now, _, err := l.Nomad.Jobs().Info(job.Name, nil)
			return err == nil && *now.TaskGroups[0].Count == 2
		})
		node.Drainhold("drain", "-force")
		awaitNotice(l, node, "scale_in", "told")
	})
}

func TestAutoFindsTheCloudInTheDMIDataAndTheDoctorSuggestsIt(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		l.NeedRoot("DMI data of its own")
		l.Must(syscall.Mount("tmpfs", "/sys/class", "tmpfs", 0, ""))
		l.Must(os.MkdirAll("/sys/class/dmi/id", 0o755))
		l.Must(os.WriteFile("/sys/class/dmi/id/product_name", []byte("Google Compute Engine\n"), 0o644))
		node := l.Clients[0]
		lab.WantText(l, node.Drainhold("doctor").Stdout, "info cloud_not_watched", `provider = "gcp"`)

		f, _ := watch(l, node, "auto", "")
		f.set(gce+"preempted", "TRUE")
		awaitEmpty(l, node.Node)
	})
}

func cpuTime(l *lab.Lab, pid int) (total time.Duration) {
	l.Helper()
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	l.Must(err)
	for _, thread := range threads {
		if stat, err := os.ReadFile(thread); err == nil {
			nanoseconds, err := strconv.ParseInt(strings.Fields(string(stat))[0], 10, 64)
			l.Must(err)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

func TestAnIdleWatchStaysUnder25MiBAndAThirdOfAPercent(t *testing.T) {
	const warmUp, window = 20 * time.Second, 3 * time.Minute
	providers := []string{"aws", "gcp", "azure", "off"}
	lab.Run(t, lab.Options{Clients: len(providers), NoDocker: true}, func(l *lab.Lab) {
		var pids []int
		for i, provider := range providers {
			l.Clients[i].Place(lab.Job{Name: provider, Count: 5, Register: lab.InNomad})
			_, agent := watch(l, l.Clients[i], provider, "")
			pids = append(pids, agent.PID())
		}
		time.Sleep(warmUp)
		var before []time.Duration
		for _, pid := range pids {
			before = append(before, cpuTime(l, pid))
		}
		time.Sleep(window)
		for i, pid := range pids {
			process, err := procfs.NewProc(pid)
			l.Must(err)
			status, err := process.NewStatus()
			l.Must(err)
			resident, share := float64(status.VmRSS)/(1<<20), 100*(cpuTime(l, pid)-before[i]).Seconds()/window.Seconds()
			l.Logf("%s: %.1f MiB resident, %.1f of them anonymous; %.3f%% of a core", providers[i], resident, float64(status.RssAnon)/(1<<20), share)
			if resident > 25 || share > 0.3 {
				l.Errorf("the agent that watches %s is over its budget", providers[i])
			}
		}
	})
}
