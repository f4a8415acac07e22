package allocwatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// Nomad's defaults.
const (
	defaultMaxKillTimeout = 30 * time.Second
	defaultCluster        = "default"
)

// Host is what the local Nomad client says of itself. It holds no secret.
type Host = port.Host

type wireConsul struct {
	Name, Addr, Namespace string
	EnableSSL             bool
}

func readConsuls(h *Host, consuls []wireConsul) {
	others := url.Values{}
	for _, c := range consuls {
		if cmp.Or(c.Name, defaultCluster) == defaultCluster {
			h.ConsulAddress, h.ConsulTLS, h.ConsulNamespace = c.Addr, c.EnableSSL, c.Namespace
			continue
		}
		if plain := strings.TrimPrefix(c.Addr, "http://"); c.EnableSSL && !strings.Contains(plain, "://") {
			c.Addr = "https://" + plain
		}
		others[c.Name] = []string{c.Addr, c.Namespace}
	}
	h.OtherConsuls = others.Encode()
}

type wireSelf struct {
	Config struct {
		DataDir string
		DevMode bool
		Version struct{ Version string }
		Client  struct {
			AllocDir, StateDir, CgroupParent, MaxKillTimeout, NodePool string
			GCDiskUsageThreshold, GCInodeUsageThreshold                float64
			GCMaxAllocs                                                int
			Drain                                                      *struct{}
			Options                                                    map[string]string
		}
		Consul  *wireConsul
		Consuls []wireConsul
		Plugins []struct {
			Name   string
			Config json.RawMessage
		}
	}
	Stats map[string]map[string]string
}

func (c *Client) identify(ctx context.Context) (Host, error) {
	if err := c.checkAddressIsLocal(ctx); err != nil {
		return Host{}, err
	}
	self, _, err := getLocal[wireSelf](ctx, c, need{"read the agent's settings", "agent:read"}, "/v1/agent/self", api.QueryOptions{})
	switch {
	case errors.Is(err, drain.ErrRefused) && c.onlyServer(ctx), err == nil && self.Stats["client"] == nil && self.Stats["nomad"] != nil:
		return Host{}, explainf(ErrWrongAgent, "the Nomad agent at %s is only a server and has no node to drain", c.Address()).WithCure("point NOMAD_ADDR at this host's client")
	case notFound(err), err == nil && self.Stats["client"]["node_id"] == "":
		return Host{}, explainf(ErrSetup, "what answers at %s is not a Nomad client", c.Address()).WithCure("point NOMAD_ADDR at this host's client")
	case err != nil:
		return Host{}, err
	}

	config := self.Config
	host := Host{
		NodeID: self.Stats["client"]["node_id"], Version: config.Version.Version, Pool: config.Client.NodePool,
		CgroupParent: config.Client.CgroupParent, MaxKillTimeout: defaultMaxKillTimeout,
		DrainOnShutdown: config.Client.Drain != nil,
		DockerEndpoint:  config.Client.Options["docker.endpoint"],
		KeepsContainers: isOff(config.Client.Options["docker.cleanup.container"]),
		GCDiskPercent:   config.Client.GCDiskUsageThreshold, GCInodePercent: config.Client.GCInodeUsageThreshold,
		GCMaxAllocs: config.Client.GCMaxAllocs,
	}
	if limit, err := time.ParseDuration(config.Client.MaxKillTimeout); err == nil && limit > 0 {
		host.MaxKillTimeout = limit
	}
	if config.Consul != nil {
		config.Consuls = append(config.Consuls, *config.Consul)
	}
	for i, consul := range config.Consuls {
		config.Consuls[i].Addr = c.resolve(consul.Addr)
	}
	readConsuls(&host, config.Consuls)
	for _, plugin := range config.Plugins {
		if plugin.Name == "docker" {
			readDockerConfig(&host, plugin.Config)
		} else if strings.Contains(plugin.Name, "podman") {
			readPodmanConfig(&host, plugin.Config)
		}
	}

	host.StateDir, host.AllocDir = config.Client.StateDir, config.Client.AllocDir
	if dataDir := cmp.Or(c.config.DataDir, config.DataDir); dataDir != "" {
		host.StateDir = cmp.Or(host.StateDir, filepath.Join(dataDir, "client"))
		host.AllocDir = cmp.Or(host.AllocDir, filepath.Join(dataDir, "alloc"))
	}
	if config.DevMode {
		host.StateDir = ""
	}
	host.Unverified = c.where().stranger()
	return host, c.checkSameHost(ctx, host)
}

// readDockerConfig takes the driver's settings. HCL gives a block as a list,
// and JSON may give it as an object.
func readDockerConfig(h *Host, raw json.RawMessage) {
	type gc struct{ Container *truth }
	var config struct {
		Endpoint string
		GC       json.RawMessage
	}
	if string(raw) == "null" || json.Unmarshal(raw, &config) != nil {
		return
	}
	// The block replaces all of the client's docker.* options.
	h.DockerEndpoint, h.KeepsContainers = config.Endpoint, false
	var blocks []gc
	if json.Unmarshal(config.GC, &blocks) != nil {
		blocks = make([]gc, 1)
		_ = json.Unmarshal(config.GC, &blocks[0])
	}
	for _, block := range blocks {
		if block.Container != nil {
			h.KeepsContainers = !bool(*block.Container)
		}
	}
}

// onlyServer asks the one endpoint that needs no token.
func (c *Client) onlyServer(ctx context.Context) bool {
	health, _, err := getLocal[struct{ Client, Server *struct{} }](ctx, c, need{}, "/v1/agent/health", api.QueryOptions{})
	return err == nil && health.Client == nil && health.Server != nil
}

func (c *Client) accepts(ctx context.Context) (bool, error) {
	if err := c.checkAddressIsLocal(ctx); err != nil {
		return false, err
	}
	address, _ := url.Parse(c.Address())
	network, target := "tcp", net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), address.Scheme))
	if address.Scheme == "unix" {
		network, target = "unix", address.Path
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, target)
	if err == nil {
		return true, conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return false, err
}

func (c *Client) elsewhere(why string) error {
	return explainf(ErrWrongAgent, "the Nomad agent at %s is on another host (%s), and drainhold can confirm only this one", c.Address(), why).
		WithCure("run it there, or point NOMAD_ADDR at this host's client")
}

// checkAddressIsLocal keeps the token from being sent to another host at all.
func (c *Client) checkAddressIsLocal(ctx context.Context) error {
	address, err := url.Parse(c.Address())
	if err != nil {
		return explainf(ErrWrongAgent, "the Nomad address is not a URL").WithCure("set NOMAD_ADDR like http://127.0.0.1:4646")
	}
	if address.Scheme == "unix" {
		return nil
	}
	targets, err := net.DefaultResolver.LookupNetIP(ctx, "ip", address.Hostname())
	if err != nil {
		return explainf(ErrSetup, "cannot resolve Nomad's address (%v)", err).WithCure("check NOMAD_ADDR")
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil //nolint:nilerr // The client's ID is checked either way.
	}
	for _, target := range targets {
		target = target.Unmap().WithZone("")
		if target.IsLoopback() || target.IsUnspecified() || slices.ContainsFunc(own, func(a net.Addr) bool {
			prefix, err := netip.ParsePrefix(a.String())
			return err == nil && prefix.Addr().Unmap() == target
		}) {
			return nil
		}
	}
	return c.elsewhere(address.Hostname() + " is no address of this host")
}

// checkSameHost sees through a tunnel or a proxy on a local address.
func (c *Client) checkSameHost(ctx context.Context, host Host) error {
	if host.StateDir != "" {
		path := filepath.Join(host.StateDir, "client-id")
		id, err := bounded.Get(path, diskWait, func() ([]byte, error) { return textfile.Read(path) })
		switch {
		case err == nil && strings.EqualFold(strings.TrimSpace(string(id)), host.NodeID):
			return nil
		case err == nil:
			return c.elsewhere(path + " names another node")
		case errors.Is(err, fs.ErrNotExist):
			return c.elsewhere(path + " does not exist here; if Nomad runs in a container on this host, set nomad.data_dir")
		}
	}
	node, _, err := c.On(host).readNode(ctx, api.QueryOptions{})
	if err != nil {
		return err
	}
	if name, err := os.Hostname(); err == nil && node.Attributes.Hostname != name {
		return c.elsewhere("its host name is " + node.Attributes.Hostname)
	}
	return nil
}
