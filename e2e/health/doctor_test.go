package health

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
	"github.com/drainhold/drainhold/internal/api"
)

func TestDoctorJudgesTheTokenWithoutWriting(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		h, proxy := onClient(l, node), node.Proxy()
		node.Place(lab.Job{Name: "web"}, lab.Job{Name: "api", Namespace: "team-a"})
		whole := l.ShippedPolicy("nomad-drainhold.hcl")
		use := func(policy string) *nomad.ACLToken {
			token := l.NewToken(policy)
			node.Setenv("NOMAD_TOKEN", token.SecretID)
			return token
		}
		h.wantFindings(noSystemd)

		base := use(whole)
		report := h.wantFindings(noSystemd, optional)
		if !slices.Contains(report.Capabilities, api.Capability{Name: "alloc-lifecycle", Namespace: "team-a", State: api.Granted}) || report.NomadVersion != l.NomadVersion {
			l.Errorf("the report is %+v", report)
		}
		mend := proxy.On("GET /v1/acl/policy/", lab.Reply(http.StatusForbidden, "Permission denied"))
		h.wantFindings(noSystemd, "warning token_not_verified node:write, alloc-lifecycle")
		mend()

		use(strings.Replace(whole, `policy = "write"`, `policy = "read"`, 1))
		h.wantFindings(noSystemd, optional, "critical capability_missing node:write")
		use(strings.Replace(whole, "drainhold/fleet/", "other/", 1))
		h.wantFindings(noSystemd, optional, "info capability_optional fleet slot")
		// Only the closest rule counts.
		use(whole + `namespace "team-*" { capabilities = ["read-job"] }`)
		h.wantFindings(noSystemd, optional, `warning capability_missing alloc-lifecycle in namespace "team-a", so`)
		use(whole + `namespace "team-a" { policy = "deny" }`)
		h.wantFindings(noSystemd, optional, `critical namespaces_hidden "team-a"`)

		role, _, err := l.Nomad.ACLRoles().Create(&nomad.ACLRole{Name: "drainer", Policies: []*nomad.ACLRolePolicyLink{{Name: base.Policies[0]}}}, nil)
		l.Must(err)
		brief, _, err := l.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Roles: []*nomad.ACLTokenRoleLink{{ID: role.ID}}, ExpirationTTL: time.Hour}, nil)
		l.Must(err)
		node.Setenv("NOMAD_TOKEN", brief.SecretID)
		h.wantFindings(noSystemd, optional, "warning token_expiring")

		node.Setenv("NOMAD_TOKEN", "")
		h.wantFindings(noSystemd, "critical token_refused no token is set")
		if writes := proxy.Requests("^(PUT|POST|DELETE)"); len(writes) > 0 {
			l.Errorf("doctor wrote: %+v", writes)
		}

		// A running agent's token counts, and not the command's.
		node.Setenv("NOMAD_TOKEN", base.SecretID)
		startAgent(l, node)
		node.Setenv("NOMAD_TOKEN", l.Token)
		if report := h.wantFindings(noSystemd, optional); !report.Agent {
			l.Errorf("the report is not the agent's: %+v", report)
		}
	})
}

func TestDoctorFindsWhatWouldSpoilADrain(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, ConsulACL: true, ClientHCL: `client {
  drain_on_shutdown { deadline = "1s" }
}`}, func(l *lab.Lab) {
		node := l.Clients[0]
		h := onClient(l, node)
		node.Place(lab.Job{Name: "web", Register: lab.InConsul, Tasks: []lab.Task{{KillTimeout: 30 * time.Second}}})
		standing := []string{noSystemd, "warning drain_on_shutdown"}
		// with runs doctor under other settings, and puts the old ones back.
		with := func(env, hcl string, wanted ...string) {
			l.Helper()
			old := slices.Clone(node.Env)
			node.Env = append(node.Env, strings.Fields(env)...)
			node.Configure(hcl)
			h.wantFindings(append(wanted, standing...)...)
			node.Env = old
			node.Configure("")
		}
		with("", "")
		with("", `shutdown { timeout = "40s" }`, "warning timeout_too_short web.group")
		with("DOCKER_HOST=unix://"+l.Path("absent.sock"), "", "critical docker_unreachable absent.sock")
		// What has an address of its own, and no containers, is as good as another daemon.
		other := emptyDocker(l)
		with("DOCKER_HOST=unix://"+other, "", "warning docker_not_nomads "+other)
		with("CONSUL_HTTP_TOKEN=00000000-0000-0000-0000-000000000000", "", "critical consul_unreachable")
		reader := l.NewConsulToken(`agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "read" }`)
		with("CONSUL_HTTP_TOKEN="+reader.SecretID, "", "warning consul_cannot_clear")
		with("", fmt.Sprintf(`plugin "lb" { path = %q }`, l.Path("absent")), `critical plugin_failing "lb"`)
		with("CONSUL_CACERT="+expiringCertificate(l, 3), "", "warning certificate_expiring old.pem")
		with("CONSUL_CACERT="+expiringCertificate(l, -1), "", "critical certificate_expiring old.pem expired")

		direct := slices.Clone(node.Env)
		node.Proxy().On("GET /v1/agent/self", lab.Rewrite(func(_ http.Header, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(`"`+l.NomadVersion+`"`), []byte(`"1.2.6"`))
		}))
		with("", "", "critical nomad_version 1.2.6")
		node.Env = direct

		labcsi.Start(l, labcsi.Options{}).Register("data")
		with("", "")
		node.Place(labcsi.Claim(lab.Job{Name: "db"}, "data"))
		with("", "", "warning csi_plugin_is_service")
	})
}

func TestDoctorTellsOfTheAgentsOwnProblems(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		proxy := node.Proxy()
		proxy.On("/v1/client/metadata", lab.Reply(http.StatusInternalServerError, "no \x1b[31mroom"))
		proxy.On("/hook", lab.Reply(http.StatusBadGateway, ""))
		node.Configure(fmt.Sprintf("webhook { url = %q }", proxy.Addr+"/hook"))
		node.Setenv("DRAINHOLD_STATE_DIR", l.WriteFile("a-file", "")+"/state")
		agent := startAgent(l, node)
		agent.WaitLine("(webhook)")
		agent.WaitLine("(node_meta)")
		h := onClient(l, node)
		h.wantFindings(noSystemd, "warning journal_failing", "warning webhook_failing 502", "warning node_meta_failing room")
		if out := h.run("doctor").WantExit(2).Stdout; strings.Contains(out, "\x1b") || !strings.Contains(out, `no \x1b[31mroom`) {
			l.Errorf("doctor printed %q", out)
		}

		// With no socket, only HTTP can tell.
		agent.Stop()
		node.Setenv("DRAINHOLD_SOCKET", l.Path("a-file", "agent.sock"))
		node.StartDrainhold("agent")
		l.Eventually("the finding", func() bool {
			_, scrape := fetch(http.MethodGet, "http://"+node.HTTPAddr+"/metrics")
			return sample(scrape, `drainhold_doctor_findings{code="socket_failing",severity="warning"}`) == 1
		})
	})
}

func TestDoctorTellsOfASlotThatCannotBeFreed(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		h, proxy := onClient(l, node), node.Proxy()
		startAgent(l, node)
		node.Drainhold("drain", "-fleet").WantExit(0)
		mend := proxy.On("PUT /v1/var/drainhold/fleet/", lab.Reply(http.StatusInternalServerError, "no room"))
		node.Drainhold("resume").WantExit(0)
		l.Eventually("the finding", func() bool { return len(h.doctor().Findings) > 1 })
		h.wantFindings(noSystemd, "warning agent_problem fleet slot")

		mend()
		l.Eventually("the finding to go", func() bool { return len(h.doctor().Findings) == 1 })
	})
}

// emptyDocker returns the socket of a server that lists no containers.
func emptyDocker(l *lab.Lab) string {
	socket := l.Path("other.sock")
	listener, err := net.Listen("unix", socket)
	l.Must(err)
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[]") }))
	}()
	return socket
}

func expiringCertificate(l *lab.Lab, inDays int) string {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	l.Must(err)
	template := &x509.Certificate{NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(0, 0, inDays)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	l.Must(err)
	return l.WriteFile("old.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
}
