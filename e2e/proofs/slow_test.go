//go:build slow

package proofs

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestDrainEndsClearWithHundredsOfEndedAllocationsAndSlowAnswers(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ServerHCL: patientServers}, func(l *lab.Lab) {
		node := l.Clients[0]
		leaveEnded(l, node, 700)
		node.Place(lab.Job{Name: "web", Register: lab.InNomad, Tasks: brisk})
		node.Proxy().On("", lab.Delay(100*time.Millisecond))

		awaitClear(l, startDrain(node, "90s", "-force"))

		node.WantVacated()
	})
}
