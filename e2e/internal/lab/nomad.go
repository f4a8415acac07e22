package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
)

// Server is a Nomad server.
type Server struct {
	*Process
	Name string
	// Addr is the URL of its API, and API a client for it with the management token.
	Addr string
	API  *nomad.Client
}

// Client is a Nomad client that runs as a plain process, with no systemd above it.
type Client struct {
	*Node
	*Process
	// Consul is this client's Consul agent, in a lab that has Consul.
	Consul *ConsulAgent
	// Env is drainhold's environment for this client; later entries win.
	Env []string
	// StateDir, Socket, HTTPAddr and ConfigFile are where Env sends drainhold.
	StateDir, Socket, HTTPAddr, ConfigFile string
}

func (l *Lab) startNomad() {
	l.Helper()
	if l.opts.TLS {
		l.Cert = l.IssueCert("cli", "cli.global.nomad")
	}
	l.shareWithNobody()
	servers := l.serverConfigs()
	var combined *Client
	for i, config := range servers {
		server := &Server{Name: config.Name, Addr: l.nomadURL(config)}
		if i == 0 && l.opts.Combined {
			l.awaitDocker()
			combined = l.newClient(0, config, l.opts.ServerHCL)
			server.Process = combined.Process
		} else {
			server.Process = l.nomadProcess(config, l.opts.ServerHCL)
		}
		server.spawn()
		l.Servers = append(l.Servers, server)
	}

	// A client that comes before the leader is ready waits up to 30 s before it tries again.
	l.awaitLeader()
	if combined != nil {
		if strings.Contains(combined.Stdout(), "error registering") {
			combined.Restart()
		}
		l.Clients = append(l.Clients, combined)
	} else {
		l.awaitDocker()
	}
	for i := len(l.Clients); i < l.opts.Clients; i++ {
		client := l.newClient(i, l.newAgentConfig(fmt.Sprintf("client-%d", i+1), clientIP(i)))
		client.spawn()
		l.Clients = append(l.Clients, client)
	}
	for _, client := range l.Clients {
		client.join()
	}
}

func clientIP(index int) string { return fmt.Sprintf("127.0.0.%d", index+1) }

func (l *Lab) awaitDocker() {
	l.Helper()
	if l.Docker != nil {
		l.Docker.awaitReady()
		l.loadImages(l.Docker.API)
	}
}

func (l *Lab) serverConfigs() []*agentConfig {
	l.Helper()
	var configs []*agentConfig
	var peers []string
	for i := range l.opts.Servers {
		name := fmt.Sprintf("server-%d", i+1)
		if i == 0 && l.opts.Combined {
			name = "client-1"
		}
		config := l.newAgentConfig(name, l.claimIP(firstServerHost+i))
		config.Server = &serverConfig{Expect: l.opts.Servers, Peers: slices.Clone(peers)}
		peers = append(peers, hostPort(config.IP, config.Serf))
		l.serverRPC = append(l.serverRPC, hostPort(config.IP, config.RPC))
		configs = append(configs, config)
	}
	return configs
}

func (l *Lab) awaitLeader() {
	l.Helper()
	for _, server := range l.Servers {
		api := l.nomadClient(server.Addr)
		server.await("to know a leader", func() error {
			leader, err := api.Status().Leader()
			if err == nil && leader == "" {
				return errors.New("there is none")
			}
			return err
		})
	}
	if l.opts.ACL {
		api := l.nomadClient(l.Servers[0].Addr)
		l.Retry("the ACL bootstrap", func() error {
			token, _, err := api.ACLTokens().Bootstrap(nil)
			if err == nil {
				l.Token = token.SecretID
			}
			return err
		})
	}
	for _, server := range l.Servers {
		server.API = l.nomadClient(server.Addr)
		if l.opts.ACL {
			// A follower checks a token against its own copy of the state.
			server.await("to know the management token", func() error {
				_, _, err := server.API.ACLPolicies().List(&nomad.QueryOptions{AllowStale: true})
				return err
			})
		}
	}
	l.Nomad = l.Servers[0].API
	if l.NomadAtLeast("1.11") {
		l.Retry("the key that signs node identities", func() error {
			keys, _, err := l.Nomad.Keyring().List(nil)
			if err == nil && len(keys) == 0 {
				return errors.New("the keyring is empty")
			}
			return err
		})
	}
}

// Leader waits until one of the running servers leads, and returns it.
func (l *Lab) Leader() (leader *Server) {
	l.Helper()
	l.Eventually("a leader", func() bool {
		for _, leader = range l.Servers {
			self, err := l.impatientClient(leader.Addr).Agent().Self()
			if err == nil && self.Stats["nomad"]["leader"] == "true" {
				return true
			}
		}
		return false
	})
	return leader
}

func (l *Lab) newClient(index int, config *agentConfig, extraHCL ...string) *Client {
	l.Helper()
	client := &Client{Node: l.newNode(config)}
	dockerHost := ""
	if l.Docker != nil {
		dockerHost, client.Docker = l.Docker.Host, l.Docker.API
	}
	config.Client = l.newClientConfig(index, dockerHost)
	if l.Podman != nil && !l.opts.RootlessPodman {
		config.Client.PodmanSocket = l.Podman.Socket
	}
	if l.opts.Consul {
		client.Consul = l.startConsulAgent(index)
		config.Consul = &client.Consul.access
	}
	client.Process = l.nomadProcess(config, append(extraHCL, l.opts.ClientHCL)...)
	client.prepareDrainhold(config, clientIP(index))
	return client
}

// join waits for a client's first start.
func (c *Client) join() {
	c.Node.lab.Helper()
	c.awaitReady()
	c.connect()
	if token := c.Node.lab.Token; token != "" {
		c.Setenv("NOMAD_TOKEN", token)
	}
}

func (l *Lab) nomadProcess(config *agentConfig, extraHCL ...string) *Process {
	l.Helper()
	l.WriteFile(config.Name+"/config/00-lab.hcl", l.render(nomadTemplate, config))
	for i, text := range extraHCL {
		l.WriteFile(fmt.Sprintf("%s/config/%02d-extra.hcl", config.Name, i+1), text+"\n")
	}
	p := l.daemon("nomad-"+config.Name, func() error {
		_, err := l.impatientClient(l.nomadURL(config)).Agent().Health()
		return err
	}, l.nomadBin, "agent", "-config", l.Path(config.Name, "config"))
	if l.isPowerlessRoot() || l.opts.RootlessPodman {
		p.user = &syscall.Credential{Uid: sandbox.Nobody, Gid: sandbox.Nobody}
		l.Must(filepath.WalkDir(l.Path(config.Name), func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chown(path, sandbox.Nobody, sandbox.Nobody))
		}))
	}
	return p
}

// isPowerlessRoot is true in most containers. Nomad run as root would try to mount, and fail.
func (l *Lab) isPowerlessRoot() bool { return l.box.Mode == sandbox.Shared && os.Geteuid() == 0 }

// shareWithNobody copies Nomad out of root's cache, where only root can reach it.
func (l *Lab) shareWithNobody() {
	l.Helper()
	if l.isPowerlessRoot() || l.opts.RootlessPodman {
		l.sh("cp", l.nomadBin, l.Path("bin", "nomad"))
		l.nomadBin = l.Path("bin", "nomad")
	}
}

func (l *Lab) nomadURL(config *agentConfig) string {
	return scheme(l.opts.TLS) + hostPort(config.IP, config.HTTP)
}

func scheme(tls bool) string {
	if tls {
		return "https://"
	}
	return "http://"
}

// nomadTransport trusts the lab's CA and presents its certificate.
func (l *Lab) nomadTransport() *http.Transport {
	l.Helper()
	// Without keep-alives no connection outlives a restart or a cut link.
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	if l.opts.TLS {
		transport.TLSClientConfig = l.tlsConfig(l.Cert)
	}
	return transport
}

func (l *Lab) nomadClient(addr string) *nomad.Client {
	l.Helper()
	return l.nomadClientOver(addr, &http.Client{Transport: l.nomadTransport(), Timeout: patience})
}

// impatientClient is for probing an agent that may be frozen or off.
func (l *Lab) impatientClient(addr string) *nomad.Client {
	l.Helper()
	return l.nomadClientOver(addr, &http.Client{Transport: l.nomadTransport(), Timeout: probeTimeout})
}

func (l *Lab) nomadClientOver(addr string, over *http.Client) *nomad.Client {
	l.Helper()
	client, err := nomad.NewClient(&nomad.Config{Address: addr, SecretID: l.Token, HttpClient: over})
	l.Must(err)
	return client
}

// anyServer is Nomad for reads that must work while the first server is dead.
func (l *Lab) anyServer() *nomad.Client {
	for _, server := range l.Servers {
		if server.Running() {
			return server.API
		}
	}
	return l.Nomad
}

// NewToken creates a policy from its text, and a token that has only that policy.
func (l *Lab) NewToken(policy string) *nomad.ACLToken {
	l.Helper()
	name := "policy-" + rand.Text()[:8]
	_, err := l.anyServer().ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: policy}, nil)
	l.Must(err)
	token, _, err := l.anyServer().ACLTokens().Create(&nomad.ACLToken{Name: name, Type: "client", Policies: []string{name}}, nil)
	l.Must(err)
	return token
}

// NomadCLI starts the `nomad` command against this client.
func (c *Client) NomadCLI(args ...string) *Process {
	l := c.Node.lab
	l.Helper()
	return c.startWithEnv(append([]string{l.nomadBin}, args...))
}

// remoteHost runs its arguments on a host with another name, boot and disk.
const remoteHost = `set -e
echo "$1" > /proc/sys/kernel/hostname
mount --bind "$2/boot_id" /proc/sys/kernel/random/boot_id
mount --bind "$2/disk" "$2/host"
shift 2
exec "$@"`

// AddRemoteClient starts a raw_exec client on another host. Its Drainhold runs on the lab's host,
// with the remote address.
func (l *Lab) AddRemoteClient() *Client {
	l.Helper()
	l.NeedRoot("a client on another host", "ip", "nsenter", "unshare")
	cable := l.newCable("remote")
	cable.plug()
	l.WriteFile(cable.name+"/boot_id", readText("/proc/sys/kernel/random/uuid"))
	l.Must(errors.Join(os.Mkdir(l.Path(cable.name, "disk"), 0o755), os.Mkdir(l.Path(cable.name, "host"), 0o755)))

	config := l.newAgentConfig(cable.name, lanIP(cable.host))
	config.DataDir = l.Path(cable.name, "host", "data")
	config.Client = l.newClientConfig(len(l.Clients)+l.otherHosts, "")
	config.Client.Interface = "eth0"
	client := &Client{Node: l.newNode(config), Process: l.nomadProcess(config, l.opts.ClientHCL)}
	client.Args = append([]string{
		"nsenter", "--net=" + cable.namespace(), "unshare", "--mount", "--uts",
		"sh", "-c", remoteHost, "sh", cable.name, l.Path(cable.name),
	}, client.Args...)
	client.prepareDrainhold(config, clientIP(cable.host))
	client.spawn()
	client.join()
	return client
}
