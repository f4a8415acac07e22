package stalls

import (
	"fmt"
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// useToken gives drainhold a token that may drain, and has only these rights in one namespace.
func useToken(l *lab.Lab, node *lab.Client, namespace, capabilities string) {
	l.Helper()
	node.Setenv("NOMAD_TOKEN", l.NewToken(fmt.Sprintf(`
		agent { policy = "read" }
		node { policy = "write" }
		namespace %q { capabilities = [%s] }`, namespace, capabilities)).SecretID)
}

func TestAllocationThatTheTokenCannotReadIsNeverClearAndNotTouched(t *testing.T) {
	for _, driver := range []lab.Driver{lab.DockerDriver, lab.RawExec} {
		t.Run(string(driver), func(t *testing.T) {
			inDocker := driver == lab.DockerDriver
			lab.Run(t, lab.Options{Clients: 1, ACL: true, NeedDocker: inDocker, NoDocker: !inDocker}, func(l *lab.Lab) {
				node := l.Clients[0]
				// Nomad's own drain would stop any other type of job.
				hidden := node.Place(lab.Job{Name: "agent", Namespace: "secret", Type: lab.System}, lab.Job{Name: "web"})[0]
				useToken(l, node, "default", `"read-job", "submit-job", "alloc-lifecycle"`)

				result := node.Drainhold("drain", "-timeout", "10s").WantExit(1)

				lab.WantText(l, result.Stdout, hidden.ID[:8], `lacks read-job in some namespaces; grant it in namespace "*"`)
				lab.WantText(l, result.LastLine(), "not clear")
				wantUntouched(l, hidden)
			})
		})
	}
}

func TestTokenWithoutTheRightToACureIsToldWhich(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		web := node.Place(lab.Job{Name: "web", Namespace: "blue"})[0]
		useToken(l, node, "*", `"read-job"`)
		proxy := node.Proxy()
		withholdDrains(l, node, proxy, nil).showMarked(l, proxy)
		showComplete(l, proxy)

		running := node.StartDrainhold("drain", "-json")
		running.WaitLine("stop_refused")
		wantUntouched(l, web)
		l.Must(stopAlloc(l, web))

		story := wantClear(l, node, running)
		story.Want(drain.KindWarning, "evaluate_refused", "submit-job", "blue")
		story.Want(drain.KindWarning, "stop_refused", "alloc-lifecycle", "blue")
	})
}

func TestSystemJobsAreLeftToNomadIfTheTokenMayNotStopThem(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "agent", Type: lab.System})
		useToken(l, node, "*", `"read-job"`)

		story := wantClear(l, node, node.StartDrainhold("drain", "-json"))

		story.Want(drain.KindWarning, "stop_refused", "alloc-lifecycle")
		story.Want(drain.KindWarning, "unordered")
	})
}
