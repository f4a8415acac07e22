package versions

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func tokenThroughRole(l *lab.Lab) *nomad.ACLToken {
	_, err := l.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "drainhold", Rules: l.ShippedPolicy("nomad-drainhold.hcl")}, nil)
	l.Must(err)
	role, _, err := l.Nomad.ACLRoles().Create(&nomad.ACLRole{Name: "drainers", Policies: []*nomad.ACLRolePolicyLink{{Name: "drainhold"}}}, nil)
	l.Must(err)
	token, _, err := l.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Roles: []*nomad.ACLTokenRoleLink{{ID: role.ID}}}, nil)
	l.Must(err)
	return token
}

func TestTheAgentReadsARotatedTokenAndCertificateUnderMutualTLS(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.11.3"}, "1.6.3") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, ACL: true, TLS: true, NoDocker: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				first := l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl"))
				cert := l.IssueCert("drainhold", "cli.global.nomad")
				node.Setenv("NOMAD_TOKEN", "")
				node.Setenv("NOMAD_CLIENT_CERT", cert.Cert)
				node.Setenv("NOMAD_CLIENT_KEY", cert.Key)
				node.Configure(fmt.Sprintf("nomad {\n  token_file = %q\n}\n", l.WriteFile("token", first.SecretID+"\n")))
				allocs := node.Place(
					lab.Job{Name: "web", Namespace: "red", Register: lab.InNomad, Tasks: slow()},
					lab.Job{Name: "logs", Type: lab.System, Register: lab.InNomad})
				agent := node.StartDrainhold("agent")
				agent.WaitLine("is in service")
				wantClear(l, node, node.StartDrainhold("drain", "-json", "-force"), allocs)

				// Nomad revokes no certificates, so a stranger's shows that the files are read again.
				writeStrangersCert(l, cert)
				wantRefusal(l, node, "refused the TLS connection")
				l.IssueCert("drainhold", "cli.global.nomad")
				resume(l, node)

				_, err := l.Nomad.ACLTokens().Delete(first.AccessorID, nil)
				l.Must(err)
				wantRefusal(l, node, "refused the token")
				l.Must(os.Rename(l.WriteFile("token.new", tokenThroughRole(l).SecretID), l.Path("token")))
				system := resume(l, node)
				allocs = append(node.Place(lab.Job{Name: "api", Namespace: "blue", Register: lab.InNomad, Tasks: slow()}), system)
				shown := wantClear(l, node, node.StartDrainhold("drain", "-json", "-force"), allocs)
				wantStoppedLast(l, node, "logs")
				l.Eventually("the verdict in the node's metadata", func() bool {
					return node.Info().Meta["unique.drainhold.drain"] == shown.Last().Drain
				})

				// Only a token that provably reads every namespace can call an allocation dropped.
				resume(l, node)
				stranger := "0f0f0f0f-0000-4000-8000-000000000000"
				l.Must(os.Mkdir(node.DataDir+"/alloc/"+stranger, 0o755))
				wantClear(l, node, node.StartDrainhold("drain", "-json", "-force", "-timeout", "1m"), nil)
				if !agent.Running() {
					l.Errorf("the agent has ended")
				}
			})
		})
	}
}

func wantRefusal(l *lab.Lab, node *lab.Client, text string) {
	l.Helper()
	l.Retry("a refusal", func() error {
		if result := node.Drainhold("resume", "-keep-ineligible"); result.ExitCode != 2 || !strings.Contains(result.Stderr, text) {
			return fmt.Errorf("resume exited with %d: %s", result.ExitCode, result.Stderr)
		}
		return nil
	})
}

// writeStrangersCert replaces a certificate with one that the lab's CA did not sign.
func writeStrangersCert(l *lab.Lab, files lab.Cert) {
	public, private, err := ed25519.GenerateKey(nil)
	l.Must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "lab CA"}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	l.Must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	l.Must(err)
	l.Must(os.WriteFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	l.Must(os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}
