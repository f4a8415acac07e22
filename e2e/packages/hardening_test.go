package packages

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const hardenedSettings = `
boot {
  check "gate" { command = ["/bin/sh", "-c", "touch /run/checked"] }
}
plugin "targets" {
  path     = "/usr/local/bin/targets"
  settings = { dir = "/srv/targets" }
}
`

// leaveAnOrphan has the task start another user's process in a session of its own.
func leaveAnOrphan(job *nomad.Job) {
	task := job.TaskGroups[0].Tasks[0]
	const script = `(setsid setpriv --reuid nobody --regid nogroup --clear-groups sleep 600 &); exec "$0" "$@"`
	task.Config["args"] = append([]string{"-c", script, task.Config["command"].(string)}, task.Config["args"].([]string)...)
	task.Config["command"] = "/bin/sh"
}

func TestHardenedUnitsDoTheirJobWithTheShippedPolicies(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, ConsulACL: true}, func(l *lab.Lab) {
		l.Package("deb", lab.PackageVersion)
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{
			"/etc/drainhold/drainhold.env": "", "/etc/drainhold/drainhold.hcl": hardenedSettings,
		}})
		guest.CopyIn(l.Build("witness/example"), "/usr/local/bin/targets")
		web := guest.Place(lab.Job{Name: "web", Register: lab.InConsul})[0]
		worker := guest.Place(lab.Job{Name: "worker", Driver: lab.RawExec, Edit: leaveAnOrphan})[0]
		guest.WriteFile("/srv/targets/"+web.ID+".json", "")

		lab.WantText(l, guest.InstallDrainhold().Stdout, "ACLs are on and no token is set", "/etc/drainhold/drainhold.env")

		guest.WriteFile("/etc/drainhold/drainhold.env", strings.Join(append(guest.Env,
			"NOMAD_TOKEN="+l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID,
			"CONSUL_HTTP_TOKEN="+l.NewConsulToken(l.ShippedPolicy("consul-drainhold.hcl")).SecretID), "\n"))
		// Out of its task's cgroup, the orphan outlives Nomad's own clean-up.
		guest.Sh(`mkdir /sys/fs/cgroup/strays; pgrep --exact sleep >/sys/fs/cgroup/strays/cgroup.procs
			chown daemon /opt/nomad/data /opt/nomad/data/alloc; chmod 700 /opt/nomad/data
			systemctl restart drainhold.service`)
		guest.WaitArmed()
		lab.WantText(l, guest.Sh("setpriv --reuid nobody --regid drainhold --clear-groups drainhold status"), worker.ID[:8])

		// Only its environment gives the orphan away, so it is reported and not killed.
		drain := guest.Start("drainhold", "drain", "-deadline", "5m", "-resume-after-boot")
		drain.WaitLine("judging by NOMAD_ALLOC_ID")
		guest.Sh("kill $(cat /sys/fs/cgroup/strays/cgroup.procs)")
		drain.Wait().WantExit(0)
		guest.WantVacated()
		if left := guest.Sh("ls /srv/targets"); left != "" {
			l.Errorf("left behind: %s", left)
		}

		// A failure of the boot unit must not keep Nomad from starting.
		guest.WriteFile("/etc/systemd/system/drainhold-boot.service.d/fail.conf", "[Service]\nExecStartPost=/bin/false\n")
		guest.Reboot()
		guest.WaitArmed()
		l.Eventually("the node's return", guest.Eligible)
		lab.WantText(l, guest.Sh("ls /run/checked; systemctl is-failed drainhold-boot.service"), "/run/checked", "failed")
		if journal := guest.Journal(); strings.Contains(journal, "ordering cycle") {
			l.Errorf("systemd found a cycle:\n%s", journal)
		}
	})
}
