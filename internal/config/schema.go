package config

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
)

const (
	day                 = 24 * time.Hour
	defaultCheckTimeout = 10 * time.Second
)

func rootSection(c *Config) section {
	nomad := endpointSettings(&c.Nomad.Endpoint)
	nomad["address"] = text(&c.Nomad.Address, func(address string) error {
		_, err := NomadAddress(address, false)
		return err
	})
	nomad["region"] = text(&c.Nomad.Region)
	nomad["data_dir"] = text(&c.Nomad.DataDir, absolute)
	nomad["unit"] = text(new(string), func(unit string) error {
		if unit == "" {
			return errors.New(`is empty; name Nomad's unit, such as "nomad.service"`)
		}
		c.Nomad.Unit = strings.TrimSuffix(unit, ".service") + ".service"
		return nil
	})

	return section{
		settings: map[string]setter{
			"log_level":    text(&c.LogLevel, oneOf("trace", "debug", "info", "warn", "error")),
			"http_addr":    text(&c.HTTPAddr, checkHTTPAddr),
			"metrics_addr": text(&c.MetricsAddr, checkMetricsAddr),
			"node_meta":    truth(&c.NodeMeta),
		},
		blocks: map[string]section{
			"nomad":  {settings: nomad},
			"consul": {settings: endpointSettings(&c.Consul.Endpoint)},
			"docker": {settings: map[string]setter{
				"host":      text(&c.Docker.Host),
				"cert_path": text(&c.Docker.CertPath, absolute),
			}},
			"drain": {settings: map[string]setter{
				"wait_replacements": truth(&c.Drain.WaitReplacements),
				"capacity_wait":     span(&c.Drain.CapacityWait, 0, day),
			}},
			"shutdown": {settings: map[string]setter{
				"timeout":        span(&c.Shutdown.Timeout, 5*time.Second, MaxShutdownTimeout),
				"server_wait":    span(&c.Shutdown.ServerWait, time.Second, MaxShutdownTimeout),
				"rerun_batch":    truth(&c.Shutdown.RerunBatch),
				"keep_unmovable": truth(&c.Shutdown.KeepUnmovable),
			}},
			"boot": {
				settings: map[string]setter{"resume": truth(&c.Boot.Resume)},
				named:    map[string]func(string) section{"check": func(name string) section { return checkSection(c, name) }},
			},
			"fleet": fleetSection(&c.Fleet),
			"cloud": cloudSection(&c.Cloud),
			"webhook": {settings: map[string]setter{
				"url":        text(&c.Webhook.URL, webURL),
				"token_file": text(&c.Webhook.TokenFile, absolute),
			}},
		},
		named: map[string]func(string) section{
			"plugin": func(name string) section { return pluginSection(c, name) },
			"step":   func(name string) section { return stepSection(c, name) },
		},
	}
}

func endpointSettings(e *Endpoint) map[string]setter {
	return map[string]setter{
		"address":         text(&e.Address),
		"token_file":      text(&e.TokenFile, absolute),
		"ca_file":         text(&e.CAFile, absolute),
		"ca_path":         text(&e.CAPath, absolute),
		"cert_file":       text(&e.CertFile, absolute),
		"key_file":        text(&e.KeyFile, absolute),
		"tls_server_name": text(&e.TLSServerName),
		"tls_skip_verify": truth(&e.TLSSkipVerify),
	}
}

func checkSection(c *Config, name string) section {
	check := Check{Name: name, Timeout: defaultCheckTimeout}
	return section{
		settings: map[string]setter{
			"http":    text(&check.HTTP, webURL),
			"command": words(&check.Command),
			"timeout": span(&check.Timeout, 100*time.Millisecond, 10*time.Minute),
		},
		finish: func() error {
			if (check.HTTP == "") == (len(check.Command) == 0) {
				return errors.New("needs either http or command")
			}
			c.Boot.Checks = append(slices.DeleteFunc(c.Boot.Checks, func(old Check) bool { return old.Name == name }), check)
			return nil
		},
	}
}

var (
	pluginName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$`)
	builtIn    = []string{"nomad", "directories", "registry", "csi", "disk", "replacements", "docker", "nomad-docker", "consul", "processes"}
)

func pluginSection(c *Config, name string) section {
	plugin := Plugin{Name: name}
	return section{
		settings: map[string]setter{
			"path":     text(&plugin.Path, absolute),
			"args":     words(&plugin.Args),
			"advisory": truth(&plugin.Advisory),
			"settings": typed(&plugin.Settings, cty.Map(cty.String), `a map of text, such as { key = "value" }`),
		},
		finish: func() error {
			switch {
			case !pluginName.MatchString(name):
				return errors.New("needs a name of at most 32 letters, digits, dashes and underscores")
			case slices.Contains(builtIn, name):
				return errors.New("has the name of a built-in witness; choose another")
			case plugin.Path == "":
				return errors.New("needs a path")
			}
			c.Plugins = append(slices.DeleteFunc(c.Plugins, func(old Plugin) bool { return old.Name == name }), plugin)
			return nil
		},
	}
}

// absolute is required because the agent and the commands have different working directories.
func absolute(path string) error {
	if path != "" && !filepath.IsAbs(path) {
		return fmt.Errorf("is %q; give an absolute path", path)
	}
	return nil
}

func oneOf(choices ...string) func(string) error {
	return func(value string) error {
		if !slices.Contains(choices, strings.ToLower(value)) {
			return fmt.Errorf("is %q; choose one of %s", value, strings.Join(choices, ", "))
		}
		return nil
	}
}

// webURL does not quote the value, because a webhook's URL is often its secret.
func webURL(address string) error {
	parsed, err := url.Parse(address)
	if address != "" && (err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https")) {
		return errors.New("must be a URL that starts with http:// or https://")
	}
	return nil
}
