package lab

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

// agentConfig fills nomadTemplate.
type agentConfig struct {
	Name, DataDir   string
	BindIP, IP      string
	HTTP, RPC, Serf int
	ACL             bool
	Cert            Cert
	Consul          *consulAccess
	NoConsul        string // an address where no Consul can be
	Server          *serverConfig
	Client          *clientConfig
}

type serverConfig struct {
	Expect int
	Peers  []string
}

type clientConfig struct {
	Servers          []string
	Interface        string
	MinPort, MaxPort int
	Drivers          string
	CgroupParent     string
	Docker           string
	KeepContainers   bool
	// PluginDir has Podman's driver, and PodmanSocket is empty for its default.
	PluginDir, PodmanSocket string
}

// The fingerprints of clouds would ask their metadata addresses.
var nomadTemplate = template.Must(template.New("nomad").Parse(`
name                 = "{{.Name}}"
data_dir             = "{{.DataDir}}"
bind_addr            = "{{.BindIP}}"
disable_update_check = true

ports {
  http = {{.HTTP}}
  rpc  = {{.RPC}}
  serf = {{.Serf}}
}
advertise {
  http = "{{.IP}}"
  rpc  = "{{.IP}}"
  serf = "{{.IP}}"
}
acl {
  enabled = {{.ACL}}
}
{{- if .Cert.CA}}
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = "{{.Cert.CA}}"
  cert_file              = "{{.Cert.Cert}}"
  key_file               = "{{.Cert.Key}}"
}
{{- end}}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
{{- with .Consul}}
  address = "{{.Address}}"
  token   = "{{.Token}}"
  {{- if .Cert.CA}}
  ssl       = true
  ca_file   = "{{.Cert.CA}}"
  cert_file = "{{.Cert.Cert}}"
  key_file  = "{{.Cert.Key}}"
  {{- end}}
{{- else}}
  address = "{{.NoConsul}}"
{{- end}}
}
{{- with .Server}}
server {
  enabled          = true
  bootstrap_expect = {{.Expect}}
  {{- if .Peers}}
  server_join {
    retry_join     = [{{range .Peers}}"{{.}}", {{end}}]
    retry_interval = "1s"
  }
  {{- end}}
}
{{- end}}
{{- with .Client}}
client {
  enabled                  = true
  servers                  = [{{range .Servers}}"{{.}}", {{end}}]
  network_interface        = "{{.Interface}}"
  min_dynamic_port         = {{.MinPort}}
  max_dynamic_port         = {{.MaxPort}}
  cpu_total_compute        = 100000
  memory_total_mb          = 100000
  gc_max_allocs            = 5000
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  cni_path                 = "` + cniPlugins + `"
  {{- if .CgroupParent}}
  cgroup_parent = "{{.CgroupParent}}"
  {{- end}}
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
    "driver.allowlist"     = "{{.Drivers}}"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
{{- if .Docker}}
plugin "docker" {
  config {
    endpoint         = "{{.Docker}}"
    infra_image      = "` + PauseImage + `"
    allow_privileged = true
    volumes {
      enabled = true
    }
    gc {
      image     = false
      container = {{not .KeepContainers}}
      dangling_containers {
        enabled = false
      }
    }
  }
}
{{- end}}
{{- if .PluginDir}}
plugin_dir = "{{.PluginDir}}"
plugin "nomad-driver-podman" {
  config {
    {{- if .PodmanSocket}}
    socket_path = "unix://{{.PodmanSocket}}"
    {{- end}}
    gc {
      container = {{not .KeepContainers}}
    }
  }
}
{{- end}}
{{- end}}
`))

func (l *Lab) render(text *template.Template, data any) string {
	l.Helper()
	var out strings.Builder
	l.Must(text.Execute(&out, data))
	return out.String()
}

// newAgentConfig describes an agent that listens on one address.
func (l *Lab) newAgentConfig(name, ip string) *agentConfig {
	l.Helper()
	config := &agentConfig{
		Name: name, DataDir: l.Path(name, "data"), BindIP: ip, IP: ip,
		HTTP: l.port(4646), RPC: l.port(4647), Serf: l.port(4648),
		ACL: l.opts.ACL, NoConsul: l.noConsul(),
	}
	if l.opts.TLS {
		config.Cert = l.IssueCert(name, ip, "127.0.0.1", "localhost", "server.global.nomad", "client.global.nomad")
	}
	return config
}

// newClientConfig gives each client on one host dynamic ports of its own.
func (l *Lab) newClientConfig(index int, dockerHost string) *clientConfig {
	const ports = 1000
	config := &clientConfig{
		Servers: l.serverRPC, Interface: "lo", MinPort: 20000 + index*ports, MaxPort: 20000 + (index+1)*ports - 1,
		Drivers: "raw_exec,exec", Docker: dockerHost, KeepContainers: l.opts.KeepContainers,
	}
	if dockerHost != "" {
		config.Drivers += ",docker"
	}
	if l.opts.Podman {
		config.Drivers, config.PluginDir = config.Drivers+",podman", l.Path("bin", "plugins")
	}
	// Older clients remove the cgroups of tasks that they do not know.
	if index > 0 && !l.NomadAtLeast("1.7") {
		config.CgroupParent = fmt.Sprintf("nomad%d.slice", index)
	}
	return config
}

// NomadAtLeast compares the lab's Nomad with a version such as "1.7".
func (l *Lab) NomadAtLeast(version string) bool {
	numbers := func(version string) (parts []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(part)
			parts = append(parts, n)
		}
		return parts
	}
	return slices.Compare(numbers(l.NomadVersion), numbers(version)) >= 0
}
