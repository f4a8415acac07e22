package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"text/template"

	consul "github.com/hashicorp/consul/api"
)

// ConsulAgent is Consul's server, or the agent beside a Nomad client.
type ConsulAgent struct {
	// Process is nil for a guest's agent, which is its consul.service.
	*Process
	// NodeName is its name in the catalog.
	NodeName string
	// Addr is the URL of its API, and API a client for it with the management token.
	Addr string
	API  *consul.Client
	// NomadToken is the token that the Nomad client uses, with ACLs. Delete it to have Nomad refused.
	NomadToken *consul.ACLToken

	access consulAccess
}

// consulAccess is how Nomad reaches the agent on its host.
type consulAccess struct {
	Address, Token string
	Cert           Cert
}

type consulConfig struct {
	Name, DataDir   string
	IP, APIIP       string
	API, Serf, RPC  int
	Join            string // empty for the server
	ManagementToken string
	Cert            Cert
}

var consulTemplate = template.Must(template.New("consul").Parse(`
node_name            = "{{.Name}}"
data_dir             = "{{.DataDir}}"
bind_addr            = "{{.IP}}"
client_addr          = "{{.APIIP}}"
disable_update_check = true
{{- if .Join}}
retry_join     = ["{{.Join}}"]
retry_interval = "1s"
{{- else}}
server           = true
bootstrap_expect = 1
performance {
  raft_multiplier = 1
}
{{- end}}
ports {
  dns      = -1
  serf_wan = -1
  serf_lan = {{.Serf}}
  server   = {{.RPC}}
  {{- if .Cert.CA}}
  http  = -1
  https = {{.API}}
  {{- else}}
  http = {{.API}}
  {{- end}}
}
{{- if .Cert.CA}}
verify_incoming        = true
verify_outgoing        = true
verify_server_hostname = true
ca_file                = "{{.Cert.CA}}"
cert_file              = "{{.Cert.Cert}}"
key_file               = "{{.Cert.Key}}"
{{- end}}
{{- with .ManagementToken}}
primary_datacenter = "dc1"
acl {
  enabled        = true
  default_policy = "deny"
  token_ttl      = "1ms"
  policy_ttl     = "1ms"
  tokens {
    master = "{{.}}"
    agent  = "{{.}}"
  }
}
{{- end}}
`))

const nomadConsulPolicy = `
agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "write" }
`

func (l *Lab) noConsul() string { return "unix://" + l.Path("no-consul.sock") }

func (l *Lab) newConsulConfig(name, ip, apiIP string) *consulConfig {
	l.Helper()
	config := &consulConfig{
		Name: name, DataDir: l.Path("consul-"+name, "data"), IP: ip, APIIP: apiIP,
		API: l.port(8500), Serf: l.port(8301), RPC: l.port(8300),
		Join: l.consulJoin, ManagementToken: l.ConsulToken,
	}
	if l.opts.ConsulACLOnServerOnly && config.Join != "" {
		config.ManagementToken = ""
	}
	if l.opts.ConsulTLS {
		config.Cert = l.IssueCert("consul-"+name, ip, apiIP, "127.0.0.1", "localhost", "server.dc1.consul")
	}
	return config
}

func (l *Lab) startConsulServer() {
	l.Helper()
	if l.opts.ConsulACL {
		l.ConsulToken = strings.TrimSpace(readText("/proc/sys/kernel/random/uuid"))
	}
	ip := l.claimIP(consulServerHost)
	config := l.newConsulConfig("server", ip, ip)
	l.ConsulServer = l.newConsulAgent(config)
	l.ConsulServer.launch(l, config)
	l.Consul, l.consulJoin = l.ConsulServer.API, hostPort(ip, config.Serf)
}

func (l *Lab) startConsulAgent(index int) *ConsulAgent {
	l.Helper()
	config := l.newConsulConfig(fmt.Sprintf("client-%d", index+1), l.claimIP(firstClientHost+index), clientIP(index))
	agent := l.newConsulAgent(config)
	agent.launch(l, config)
	return agent
}

func (l *Lab) newConsulAgent(config *consulConfig) *ConsulAgent {
	l.Helper()
	agent := &ConsulAgent{
		NodeName: config.Name,
		Addr:     scheme(l.opts.ConsulTLS) + hostPort(config.APIIP, config.API),
		access:   consulAccess{Address: hostPort(config.APIIP, config.API), Cert: config.Cert},
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if l.opts.ConsulTLS {
		transport.TLSClientConfig = l.tlsConfig(config.Cert)
	}
	var err error
	agent.API, err = consul.NewClient(&consul.Config{
		Address: agent.Addr, Token: l.ConsulToken, HttpClient: &http.Client{Transport: transport, Timeout: patience},
	})
	l.Must(err)
	if l.opts.ConsulACL && config.Join != "" {
		policy := nomadConsulPolicy
		if l.opts.ConsulACLOnServerOnly {
			// An agent with no token of its own updates its node with each service's.
			policy += fmt.Sprintf("node %q { policy = \"write\" }\n", config.Name)
		}
		agent.NomadToken = l.NewConsulToken(policy)
		agent.access.Token = agent.NomadToken.SecretID
	}
	return agent
}

func (a *ConsulAgent) launch(l *Lab, config *consulConfig) {
	l.Helper()
	file := l.WriteFile("consul-"+config.Name+"/consul.hcl", l.render(consulTemplate, config))
	a.Process = l.daemon("consul-"+config.Name, a.inCatalog, l.consulBin, "agent", "-config-file", file)
	// With ACLs, Consul 1.7.3 now and then uses its router before it has made one.
	a.knownCrash = "router.(*Manager).checkServers(0x0"
	a.stopSignal = syscall.SIGTERM
	a.Start()
}

func (a *ConsulAgent) inCatalog() error {
	node, _, err := a.API.Catalog().Node(a.NodeName, nil)
	if err == nil && node == nil {
		return errors.New("the catalog does not list it")
	}
	return err
}

// NewConsulToken creates a Consul policy from its text, and a token that has only that policy.
func (l *Lab) NewConsulToken(rules string) (token *consul.ACLToken) {
	l.Helper()
	var policy *consul.ACLPolicy
	// A new server refuses this for a moment, while it leaves its legacy ACL mode.
	l.Retry("Consul to take a policy", func() (err error) {
		policy, _, err = l.Consul.ACL().PolicyCreate(&consul.ACLPolicy{Name: "policy-" + rand.Text()[:8], Rules: rules}, nil)
		return err
	})
	token, _, err := l.Consul.ACL().TokenCreate(&consul.ACLToken{Policies: []*consul.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	l.Must(err)
	return token
}
