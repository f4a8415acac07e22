package stays

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func failDeployment(l *lab.Lab, job string) {
	l.Helper()
	deployment, _, err := l.Nomad.Jobs().LatestDeployment(job, nil)
	l.Must(err)
	_, _, err = l.Nomad.Deployments().Fail(deployment.ID, nil)
	l.Must(err)
	l.Eventually("the canary's stop", func() bool { return len(running(l, job)) == 1 })
}

func TestAServiceWhoseDeploymentHasFailedIsNotStoppedOnHope(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ACL: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.Env = []string{"NOMAD_TOKEN=" + tokenWith(l, "drainhold")}
		guest.InstallDrainhold()
		l.Clients[0].Place(shape("ballast", lab.Service, 1, memory(overHalf)))
		web := guest.Place(shape("web", lab.Service, 1, memory(overHalf)))
		// The new version would fit on the other node. The one that Nomad would move does not.
		addCanary(l, guest.Node, shape("web", lab.Service, 1, memory(10_000)), 1)
		failDeployment(l, "web")
		lab.WantText(l, guest.Exec("drainhold", "reboot", "-timeout", "40s").WantExit(1).Stderr, "web.group", "deployment has failed")

		guest.Env = []string{"NOMAD_TOKEN=" + planningToken(l)}
		guest.WriteFile("/etc/drainhold/drainhold.env", guest.Env[0]+"\n")
		guest.Sh("systemctl restart drainhold")
		guest.WaitArmed()
		lab.WantText(l, guest.Exec("drainhold", "reboot", "-timeout", "40s").WantExit(1).Stderr, "web.group", "memory")
		guest.Reboot()
		wantStayed(l, web...)
	})
}

func TestARunningPrestartTaskIsLeftToFinish(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node, job := l.Clients[0], shape("web", lab.Service, 1)
		job.Tasks = []lab.Task{{}, {Hook: lab.Prestart, FinishAfter: time.Hour}}
		setEligible(l, l.Clients[1].Node, false)
		_, _, err := l.Nomad.Jobs().Register(l.Spec(job), nil)
		l.Must(err)
		l.Eventually("the prestart task", func() bool { return len(starts(l, "web")) == 1 })
		setEligible(l, l.Clients[1].Node, true)

		l.ReadStory(node.Drainhold("drain", "-json", "-no-deadline", "-timeout", "15s").WantExit(1)).Want(drain.KindStall, "never_started", "prestart")
		if len(l.Events().Kind(lab.Signalled)) > 0 {
			l.Errorf("the prestart task was interrupted: %v", l.Events())
		}
	})
}
