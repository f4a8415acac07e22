package proofs

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestACommandWithoutRootWaitsAndSaysWhatItCannotSee(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		const nobody = 65534
		l.NeedRoot("another user", "setpriv")
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Register: lab.InNomad, Tasks: []lab.Task{{StopTakes: 3 * time.Second}}})
		l.Must(os.Chown(node.StateDir, nobody, nobody))
		l.Must(os.Chown(filepath.Dir(node.Socket), nobody, nobody))

		asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-i"}
		result := l.Exec(slices.Concat(asNobody, node.Env, []string{l.Build("cmd/drainhold"), "drain", "-json"})...).WantExit(0)
		node.WantVacated()
		node.WantCleanExits(result)
		l.ReadStory(result).Want(drain.KindNotice, "limited_evidence", "permission denied")
	})
}
