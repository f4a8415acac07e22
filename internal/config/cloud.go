package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/life"
)

// Cloud says whose notices are watched for, and how they are answered.
type Cloud struct {
	// Provider is "off", "auto" or a cloud's name.
	Provider string `json:"provider"`
	// Endpoint replaces the metadata service's base URL.
	Endpoint     string        `json:"endpoint"`
	DrainAhead   time.Duration `json:"drain_ahead"`
	DrainTimeout time.Duration `json:"drain_timeout"`
	// ShutdownLimit is zero for the provider's own.
	ShutdownLimit       time.Duration `json:"shutdown_limit"`
	PreemptionNotice    time.Duration `json:"preemption_notice"`
	LifecycleHook       string        `json:"lifecycle_hook"`
	AutoScalingEndpoint string        `json:"autoscaling_endpoint"`

	Actions map[life.NoticeKind]life.Response `json:"actions"`
}

var hookName = regexp.MustCompile(`^[A-Za-z0-9_/-]*$`)

func cloudSection(c *Cloud) section {
	actions := map[string]setter{}
	for kind := range life.DefaultResponses() {
		actions[string(kind)] = choice(func(action string) { c.Actions[kind] = life.Response(action) }, string(life.Drain), string(life.Ineligible), string(life.Report))
	}
	return section{
		settings: map[string]setter{
			"provider":             choice(func(name string) { c.Provider = name }, "aws", "gcp", "azure", "auto", "off"),
			"endpoint":             text(&c.Endpoint, baseURL),
			"drain_ahead":          span(&c.DrainAhead, time.Minute, 30*day),
			"drain_timeout":        span(&c.DrainTimeout, 10*time.Second, 2*day),
			"shutdown_limit":       spanOrZero(&c.ShutdownLimit, 10*time.Second, MaxShutdownTimeout),
			"preemption_notice":    span(&c.PreemptionNotice, 0, time.Hour),
			"autoscaling_endpoint": text(&c.AutoScalingEndpoint, baseURL),
			"lifecycle_hook": text(&c.LifecycleHook, func(name string) error {
				if !hookName.MatchString(name) {
					return fmt.Errorf("is %q; give the hook's name, of letters, digits, dashes, underscores and slashes, and not its ARN", name)
				}
				return nil
			}),
		},
		blocks: map[string]section{"actions": {settings: actions}},
	}
}

// choice stores one of some words, in lower case.
func choice(store func(string), choices ...string) setter {
	return text(new(string), oneOf(choices...), func(word string) error {
		store(strings.ToLower(word))
		return nil
	})
}

func baseURL(address string) error {
	parsed, err := url.Parse(address)
	if address != "" && (err != nil || webURL(address) != nil || strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "" || parsed.Fragment != "" || parsed.User != nil) {
		return errors.New(`must be a URL with no path, such as "http://127.0.0.1:1338"`)
	}
	return nil
}
