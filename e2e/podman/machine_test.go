//go:build slow

package podman

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func execJob(l *lab.Lab, task lab.Task) lab.Job {
	exec := job("exec", lab.Service, task)
	exec.Driver, exec.Edit = "exec", func(spec *nomad.Job) {
		group := spec.TaskGroups[0]
		group.Volumes = map[string]*nomad.VolumeRequest{lab.SharedVolume: {Type: "host", Source: lab.SharedVolume}}
		group.Tasks[0].VolumeMounts = []*nomad.VolumeMount{{Volume: new(lab.SharedVolume), Destination: new(l.Path("shared"))}}
	}
	return exec
}

func TestPoweroffReturnAndSweepWithCgroupV2Alone(t *testing.T) {
	opts := oneGuest
	// An emulated machine can stall for most of a minute, which must not make a stop overdue.
	opts.Timeout, opts.ClientHCL = 45*time.Minute, `client { max_kill_timeout = "2m" }`
	lab.Run(t, opts, func(l *lab.Lab) {
		m := l.AddMachine()
		lab.WantText(t, m.Sh("cat /sys/fs/cgroup/cgroup.controllers"), "cpuset cpu io memory", "pids")
		m.Sh(`mkdir /etc/drainhold; echo '` + lab.Emptying + `shutdown { timeout = "20m" }' > /etc/drainhold/drainhold.hcl`)
		m.Sh("dpkg --force-confold --force-unsafe-io --install " + l.Package("deb", lab.PackageVersion))

		const delay = 2 * time.Second
		task := lab.Task{Image: lab.QuitImage, ShutdownDelay: delay, StopTakes: time.Second, KillTimeout: 2 * time.Minute}
		inDocker := job("docker", lab.Service, task)
		inDocker.Driver = lab.DockerDriver
		jobs := []lab.Job{inDocker, job("podman", lab.Service, task), execJob(l, task), job("logs", lab.System, task)}
		signals := map[string]string{"docker": "quit", "podman": "quit", "exec": "interrupt", "logs": "quit"}
		awaitRunning := func(name string) {
			l.Within(lab.MachinePatience, name+" to run", func() bool {
				return slices.ContainsFunc(m.LiveAllocs(), func(a *nomad.Allocation) bool {
					return a.JobID == name && a.ClientStatus == nomad.AllocClientStatusRunning && len(l.Events().Alloc(a.ID)) > 0
				})
			})
		}
		// Emulated, Nomad's helpers start so slowly that it gives up on them if there are several.
		for _, job := range jobs {
			spec := l.Spec(job)
			spec.TaskGroups[0].Tasks[0].LogConfig.Disabled = new(true)
			_, _, err := l.Nomad.Jobs().Register(spec, nil)
			l.Must(err)
			awaitRunning(job.Name)
		}
		// stopAll waits until every job runs, shuts the machine down, and returns its log and the allocations' IDs.
		stopAll := func(script string) (log string, allocs []string) {
			for _, job := range jobs {
				awaitRunning(job.Name)
			}
			l.Within(lab.MachinePatience, "the agent to know the allocations", func() bool {
				return strings.Contains(m.Sh("systemctl show -p StatusText drainhold"), fmt.Sprintf("in service with %d allocation(s)", len(jobs)))
			})
			before := len(l.Events())
			log = m.Shutdown(script)
			events := l.Events()[before:]
			for name, signal := range signals {
				if own := events.Job(name); len(own) != 2 || own[0].Detail != signal || own[1].Kind != lab.Exited {
					t.Fatalf("%s: want the signal %q and a clean exit, got %v", name, signal, own)
				}
				allocs = append(allocs, events.Job(name)[0].Alloc)
			}
			if len(events[len(events)-2:].Job("logs")) != 2 {
				t.Errorf("the system job was not stopped last: %v", events)
			}
			return log, allocs
		}

		log, allocs := stopAll("systemctl start --no-block --job-mode=replace-irreversibly poweroff.target")
		lab.WantText(t, log, "the agent's verdict: clear")
		for _, id := range allocs {
			if alloc := l.Alloc(id); alloc.ClientStatus != nomad.AllocClientStatusComplete {
				t.Errorf("the servers show %s as %s", alloc.Name, alloc.ClientStatus)
			}
		}

		m.Boot()
		l.Within(lab.MachinePatience, "the node to return", m.Eligible)

		log, _ = stopAll("systemctl stop nomad; systemctl poweroff")
		lab.WantText(t, log, "the sweep dealt with 4 allocation(s)")
	})
}
