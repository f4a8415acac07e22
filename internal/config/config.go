// Package config resolves drainhold's settings: flags win over the environment,
// and that over the configuration file.
package config

import (
	"time"

	"github.com/drainhold/drainhold/internal/life"
)

// MaxShutdownTimeout stays under the 30 minutes after which systemd forces a poweroff.
const MaxShutdownTimeout = 25 * time.Minute

// UsualUnit is the unit of Nomad's own packages. Where the settings name no other, Nomad's is looked for.
const UsualUnit = "nomad.service"

// Config holds every setting. Tokens come only from the environment, a flag or a
// file of their own, and are left out when settings are saved.
type Config struct {
	LogLevel string `json:"log_level"`
	// HTTPAddr is where the agent serves health checks and metrics, or "off".
	HTTPAddr string `json:"http_addr"`
	// MetricsAddr, unless it is "off", is where the metrics alone are served too.
	MetricsAddr string `json:"metrics_addr"`
	// NodeMeta has the node's state published as dynamic node metadata.
	NodeMeta bool `json:"node_meta"`

	Nomad    Nomad    `json:"nomad"`
	Consul   Consul   `json:"consul"`
	Docker   Docker   `json:"docker"`
	Drain    Drain    `json:"drain"`
	Shutdown Shutdown `json:"shutdown"`
	Boot     Boot     `json:"boot"`
	Webhook  Webhook  `json:"webhook"`
	Fleet    Fleet    `json:"fleet"`
	Cloud    Cloud    `json:"cloud"`
	Plugins  []Plugin `json:"plugins"`
	Steps    []Step   `json:"steps,omitempty"`
}

// Endpoint is how to reach a HashiCorp agent.
type Endpoint struct {
	Address       string `json:"address"`
	Token         string `json:"-"`
	TokenFile     string `json:"token_file"`
	CAFile        string `json:"ca_file"`
	CAPath        string `json:"ca_path"`
	CertFile      string `json:"cert_file"`
	KeyFile       string `json:"key_file"`
	TLSServerName string `json:"tls_server_name"`
	TLSSkipVerify bool   `json:"tls_skip_verify"`
}

// Nomad is the local Nomad client.
type Nomad struct {
	Endpoint
	Region   string `json:"region"`
	HTTPAuth string `json:"-"`
	DataDir  string `json:"data_dir"`
	// Unit is its systemd unit.
	Unit string `json:"unit"`
	// AddressUnset says that Address is only the default, so that the client may be elsewhere.
	AddressUnset bool `json:"-"`
}

// Consul is the local Consul agent.
type Consul struct {
	Endpoint
	TLS bool `json:"tls"`
}

// Docker is the daemon that Nomad's driver uses.
type Docker struct {
	Host     string `json:"host"`
	CertPath string `json:"cert_path"`
}

// Drain applies to every drain.
type Drain struct {
	WaitReplacements bool          `json:"wait_replacements"`
	CapacityWait     time.Duration `json:"capacity_wait"`
}

// Shutdown applies to the drain of a host that is going down.
type Shutdown struct {
	Timeout    time.Duration `json:"timeout"`
	ServerWait time.Duration `json:"server_wait"`
	RerunBatch bool          `json:"rerun_batch"`
	// KeepUnmovable has work with nowhere to go stay for the next boot.
	KeepUnmovable bool `json:"keep_unmovable"`
}

// Boot applies to the node's return to service.
type Boot struct {
	Resume bool    `json:"resume"`
	Checks []Check `json:"checks"`
}

// Check must pass before the node returns. It has a URL or a command.
type Check struct {
	Name    string        `json:"name"`
	HTTP    string        `json:"http"`
	Command []string      `json:"command"`
	Timeout time.Duration `json:"timeout"`
}

// Webhook receives every event.
type Webhook struct {
	URL       string `json:"url"`
	TokenFile string `json:"token_file"`
}

// Plugin is an outside witness.
type Plugin struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Args     []string          `json:"args"`
	Advisory bool              `json:"advisory"`
	Settings map[string]string `json:"settings"`
}

// Default returns the settings of a host with no configuration.
func Default() Config {
	return Config{
		LogLevel:    "info",
		HTTPAddr:    "127.0.0.1:4656",
		MetricsAddr: "off",
		NodeMeta:    true,
		Nomad:       Nomad{Unit: UsualUnit},
		Shutdown:    Shutdown{Timeout: 5 * time.Minute, ServerWait: 30 * time.Second, RerunBatch: true, KeepUnmovable: true},
		Boot:        Boot{Resume: true},
		Fleet:       Fleet{MaxConcurrent: 1, Namespace: "default", SlotWait: day},
		Cloud:       Cloud{Provider: "off", DrainAhead: time.Hour, DrainTimeout: 30 * time.Minute, Actions: life.DefaultResponses()},
	}
}
