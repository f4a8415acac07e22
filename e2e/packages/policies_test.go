package packages

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestShippedPoliciesAllowADrain(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.3.14"}, "1.6.3", "1.9.7", "1.11.3") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, Clients: 1, ACL: true, NoDocker: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				node.Place(lab.Job{Name: "logs", Namespace: "other", Type: lab.System})
				base := l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl"))
				node.Setenv("NOMAD_TOKEN", base.SecretID)
				node.Drainhold("drain", "-deadline", "1m").WantExit(0)
				node.WantVacated()

				as := &nomad.WriteOptions{Namespace: "other", AuthToken: base.SecretID}
				job := l.Spec(lab.Job{Name: "extra", Namespace: "other"})
				if _, _, err := l.Nomad.Jobs().Register(job, as); err == nil || !strings.Contains(err.Error(), "Permission denied") {
					l.Errorf("submitting a job with the base policy gave %v", err)
				}
				optIn := l.NewToken(l.ShippedPolicy("nomad-drainhold-submit-job.hcl"))
				both, _, err := l.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: append(base.Policies, optIn.Policies...)}, nil)
				l.Must(err)
				as.AuthToken = both.SecretID
				_, _, err = l.Nomad.Jobs().Register(job, as)
				l.Must(err)
			})
		})
	}
}
