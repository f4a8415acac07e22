package witnesses

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestHoldLastsUntilTheReplacementHasTheDisk(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ServerHCL: patientServers}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		cache := node.Place(lab.Job{Name: "cache", Edit: migrateDisk})[0]
		file := func(node *lab.Client, id string) string {
			return filepath.Join(node.DataDir, "alloc", id, "alloc", "data", "cache.db")
		}
		data := make([]byte, 32<<20)
		_, _ = rand.Read(data)
		l.Must(os.WriteFile(file(node, cache.ID), data, 0o644))
		other.Freeze()

		drain := node.StartDrainhold("drain", "-deadline", "1m")
		wantHeld(l, drain, cache.ID, 2*time.Second)
		other.Thaw()
		result := drain.Wait()
		node.Kill()

		wantClear(l, result)
		if copied, err := os.ReadFile(file(other, replacementOf(l, cache.ID))); !bytes.Equal(copied, data) {
			l.Errorf("the replacement has %d of %d bytes: %v", len(copied), len(data), err)
		}
	})
}

func TestDrainWaitsForHealthyReplacementsOnlyOnRequest(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ServerHCL: patientServers}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		for _, round := range []struct {
			job, config string
			flags       []string
			waits       bool
		}{
			{job: "default"},
			{job: "flag", flags: []string{"-wait-replacements"}, waits: true},
			{job: "setting", config: "drain {\n wait_replacements = true\n}\n", waits: true},
		} {
			setEligible(l, node, true)
			old := node.Place(lab.Job{Name: round.job, MinHealthy: time.Second})[0]
			node.Configure(round.config)
			other.Freeze()
			drain := node.StartDrainhold(append([]string{"drain", "-deadline", "1m"}, round.flags...)...)
			if round.waits {
				wantHeld(l, drain, old.ID, 2*time.Second)
				other.Thaw()
			}

			wantClear(l, drain.Wait())
			status := l.Alloc(replacementOf(l, old.ID)).DeploymentStatus
			if healthy := status != nil && status.Healthy != nil && *status.Healthy; healthy != round.waits {
				l.Errorf("%s: at the verdict the replacement's health was %t", round.job, healthy)
			}
			other.Thaw()
		}
	})
}
