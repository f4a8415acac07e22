package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
)

// Overrides holds values from flags, under the names of the environment
// variables that they win over.
type Overrides map[string]string

// Get returns a flag's value or else the environment's. Empty means unset.
func (o Overrides) Get(name string) string {
	if value := strings.TrimSpace(o[name]); value != "" {
		return value
	}
	return strings.TrimSpace(os.Getenv(name))
}

// Apply lays flags and the environment over the file's settings. It applies
// every good value, even when it returns an error for another.
func (o Overrides) Apply(c Config) (Config, error) {
	var errs []error
	for name, target := range map[string]*string{
		"NOMAD_ADDR": &c.Nomad.Address, "NOMAD_TOKEN": &c.Nomad.Token, "NOMAD_REGION": &c.Nomad.Region,
		"NOMAD_HTTP_AUTH": &c.Nomad.HTTPAuth, "NOMAD_CACERT": &c.Nomad.CAFile, "NOMAD_CAPATH": &c.Nomad.CAPath,
		"NOMAD_CLIENT_CERT": &c.Nomad.CertFile, "NOMAD_CLIENT_KEY": &c.Nomad.KeyFile,
		"NOMAD_TLS_SERVER_NAME": &c.Nomad.TLSServerName,

		"CONSUL_HTTP_ADDR": &c.Consul.Address, "CONSUL_HTTP_TOKEN": &c.Consul.Token,
		"CONSUL_HTTP_TOKEN_FILE": &c.Consul.TokenFile, "CONSUL_CACERT": &c.Consul.CAFile, "CONSUL_CAPATH": &c.Consul.CAPath,
		"CONSUL_CLIENT_CERT": &c.Consul.CertFile, "CONSUL_CLIENT_KEY": &c.Consul.KeyFile,
		"CONSUL_TLS_SERVER_NAME": &c.Consul.TLSServerName,

		"DOCKER_HOST": &c.Docker.Host,
	} {
		if value := o.Get(name); value != "" {
			*target = value
		}
	}
	if o.Get("CONSUL_HTTP_TOKEN") != "" && o.Get("CONSUL_HTTP_TOKEN_FILE") == "" {
		c.Consul.TokenFile = ""
	}
	if o.Get("DOCKER_TLS_VERIFY") != "" {
		c.Docker.CertPath = dockerCertPath(o.Get("DOCKER_CERT_PATH"))
	}
	truth := func(name string, set func(bool)) {
		value := o.Get(name)
		if parsed, err := strconv.ParseBool(value); err == nil {
			set(parsed)
		} else if value != "" {
			errs = append(errs, fmt.Errorf("%s is %q; set it to true or false", name, value))
		}
	}
	truth("NOMAD_SKIP_VERIFY", func(on bool) { c.Nomad.TLSSkipVerify = on })
	truth("CONSUL_HTTP_SSL", func(on bool) { c.Consul.TLS = on })
	truth("CONSUL_HTTP_SSL_VERIFY", func(on bool) { c.Consul.TLSSkipVerify = !on })

	if value := o.Get("DRAINHOLD_HTTP_ADDR"); value != "" {
		if err := checkHTTPAddr(value); err != nil {
			errs = append(errs, fmt.Errorf("DRAINHOLD_HTTP_ADDR %w", err))
		} else {
			c.HTTPAddr = value
		}
	}
	secure := c.Nomad.CAFile != "" || c.Nomad.CAPath != "" || c.Nomad.CertFile != ""
	address, err := NomadAddress(c.Nomad.Address, secure)
	c.Nomad.AddressUnset = c.Nomad.Address == "" || err != nil
	if err != nil {
		errs = append(errs, fmt.Errorf("the Nomad address %w", err))
		address, _ = NomadAddress("", secure)
	}
	c.Nomad.Address = address
	// The address appears in messages, so a password in it moves out.
	if parsed, err := url.Parse(address); err == nil && parsed.User != nil {
		password, _ := parsed.User.Password()
		c.Nomad.HTTPAuth, parsed.User = parsed.User.Username()+":"+password, nil
		c.Nomad.Address = parsed.String()
	}
	if strings.HasPrefix(c.Docker.Host, "/") {
		c.Docker.Host = "unix://" + c.Docker.Host
	}
	return c, errors.Join(errs...)
}

func dockerCertPath(set string) string {
	if home, err := os.UserHomeDir(); set == "" && err == nil {
		return home + "/.docker"
	}
	return set
}

// NomadAddress completes an address as people type it. Without a scheme it gets
// Nomad's default port if it has none, and https if secure is set.
func NomadAddress(address string, secure bool) (string, error) {
	typed := address
	if address == "" {
		address = "127.0.0.1"
	}
	if strings.HasPrefix(address, "/") {
		address = "unix://" + address
	}
	if !strings.Contains(address, "://") {
		address = strings.TrimSuffix(address, "/")
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), "4646")
		}
		scheme := "http://"
		if secure {
			scheme = "https://"
		}
		address = scheme + address
	}
	parsed, err := url.Parse(address)
	switch {
	case err != nil:
	case parsed.Scheme == "unix" && parsed.Path != "":
		return address, nil
	case (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Hostname() != "":
		return (&url.URL{Scheme: parsed.Scheme, User: parsed.User, Host: parsed.Host}).String(), nil
	}
	return "", fmt.Errorf("%q is not valid; write it like http://127.0.0.1:4646", typed)
}

// SameNomad reports whether two addresses name the same agent.
func SameNomad(a, b string) bool {
	place := func(address string) string {
		complete, _ := NomadAddress(address, false)
		parsed, err := url.Parse(complete)
		if err != nil {
			return address
		}
		return strings.Replace(strings.ToLower(parsed.Host), "localhost:", "127.0.0.1:", 1) + parsed.Path
	}
	return place(a) == place(b)
}

// checkHTTPAddr keeps the unauthenticated endpoints on loopback.
func checkHTTPAddr(address string) error {
	if address == "off" {
		return nil
	}
	host, port, err := net.SplitHostPort(strings.TrimPrefix(address, "http://"))
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("is %q; write it like 127.0.0.1:4656, or off", address)
	}
	if ip := net.ParseIP(host); host != "localhost" && (ip == nil || !ip.IsLoopback()) {
		return fmt.Errorf("is %q, but the endpoints have no authentication; use a loopback address such as 127.0.0.1:4656, and metrics_addr for Prometheus", address)
	}
	return nil
}

// checkMetricsAddr takes any IP address, or none for all of the host's.
func checkMetricsAddr(address string) error {
	if address == "off" {
		return nil
	}
	host, port, err := net.SplitHostPort(strings.TrimPrefix(address, "http://"))
	number, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || number == 0 || (host != "" && host != "localhost" && net.ParseIP(host) == nil) {
		return fmt.Errorf("is %q; write an IP address and a port, like 10.0.0.5:4657 or 0.0.0.0:4657, or off", address)
	}
	return nil
}
