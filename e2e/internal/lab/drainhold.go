package lab

import (
	"os"
	"slices"
)

// drainholdPort is where the lab has drainhold serve HTTP, on its client's address.
const drainholdPort = 14646

func (c *Client) prepareDrainhold(config *agentConfig, ip string) {
	l := c.Node.lab
	l.Helper()
	c.ConfigFile = l.WriteFile(c.Name+"/drainhold/drainhold.hcl", "")
	c.StateDir = l.Path(c.Name, "drainhold", "state")
	c.Socket = l.Path(c.Name, "drainhold", "agent.sock")
	c.HTTPAddr = hostPort(ip, l.port(drainholdPort))
	l.Must(os.Mkdir(c.StateDir, 0o700))

	c.Env = append(l.accessEnv(config.Consul),
		"NOMAD_ADDR="+c.Addr,
		"DOCKER_HOST="+l.dockerHost(),
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path="+l.Path("no-bus.sock"),
		"DRAINHOLD_CONFIG="+c.ConfigFile,
		"DRAINHOLD_STATE_DIR="+c.StateDir,
		"DRAINHOLD_SOCKET="+c.Socket,
		"DRAINHOLD_HTTP_ADDR="+c.HTTPAddr,
	)
	if config.Consul == nil {
		c.Setenv("CONSUL_HTTP_ADDR", l.noConsul())
	}
}

// accessEnv holds the certificates for Nomad, and all that is needed to reach Consul.
func (l *Lab) accessEnv(consul *consulAccess) []string {
	var env []string
	if l.opts.TLS {
		env = append(env, "NOMAD_CACERT="+l.Cert.CA, "NOMAD_CLIENT_CERT="+l.Cert.Cert, "NOMAD_CLIENT_KEY="+l.Cert.Key)
	}
	if consul == nil {
		return env
	}
	env = append(env, "CONSUL_HTTP_ADDR="+scheme(l.opts.ConsulTLS)+consul.Address)
	if l.opts.ConsulACL {
		env = append(env, "CONSUL_HTTP_TOKEN="+l.ConsulToken)
	}
	if cert := consul.Cert; l.opts.ConsulTLS {
		env = append(env, "CONSUL_CACERT="+cert.CA, "CONSUL_CLIENT_CERT="+cert.Cert, "CONSUL_CLIENT_KEY="+cert.Key)
	}
	return env
}

// Setenv changes drainhold's environment for later runs against this client. With ACLs it starts
// out with the management tokens.
func (c *Client) Setenv(name, value string) { c.Env = append(c.Env, name+"="+value) }

// Configure replaces drainhold's configuration file for this client.
func (c *Client) Configure(hcl string) {
	c.Node.lab.Helper()
	c.Node.lab.Must(os.WriteFile(c.ConfigFile, []byte(hcl), 0o644))
}

// Drainhold runs drainhold against this client, to its end.
func (c *Client) Drainhold(args ...string) Result {
	c.Node.lab.Helper()
	return c.StartDrainhold(args...).Wait()
}

// StartDrainhold runs drainhold against this client, in the background.
func (c *Client) StartDrainhold(args ...string) *Process {
	l := c.Node.lab
	l.Helper()
	return c.startWithEnv(append([]string{l.Build(drainholdPkg)}, args...))
}

func (c *Client) startWithEnv(argv []string) *Process {
	l := c.Node.lab
	l.Helper()
	p := l.command(argv...)
	p.Env = slices.Clone(c.Env)
	p.Start()
	return p
}
