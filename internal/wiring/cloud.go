package wiring

import (
	"cmp"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/drainhold/drainhold/internal/aws"
	"github.com/drainhold/drainhold/internal/azure"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/gcp"
	"github.com/drainhold/drainhold/internal/port"
)

var clouds = map[string]struct {
	runs func(port.DMI) bool
	open func(config.Cloud) port.Cloud
	// shutdownLimit is zero if the cloud names none.
	shutdownLimit time.Duration
}{
	"aws": {aws.Runs, func(c config.Cloud) port.Cloud {
		return aws.New(aws.Config{Endpoint: c.Endpoint, Hook: c.LifecycleHook, AutoScalingEndpoint: c.AutoScalingEndpoint})
	}, 0},
	"gcp":   {gcp.Runs, func(c config.Cloud) port.Cloud { return gcp.New(c.Endpoint, c.PreemptionNotice) }, gcp.ShutdownLimit},
	"azure": {azure.Runs, func(c config.Cloud) port.Cloud { return azure.New(c.Endpoint) }, 0},
}

// hostsCloud makes no request.
var hostsCloud = sync.OnceValue(func() string {
	return cloudIn(func(field string) string {
		value, _ := os.ReadFile("/sys/class/dmi/id/" + field)
		return strings.TrimSpace(string(value))
	})
})

func cloudIn(dmi port.DMI) string {
	for name, cloud := range clouds {
		if cloud.runs(dmi) {
			return name
		}
	}
	return ""
}

// CloudSettings says which cloud the settings mean, if any.
func CloudSettings(c config.Cloud) port.CloudSettings {
	s := port.CloudSettings{Provider: c.Provider, Found: hostsCloud()}
	name := c.Provider
	if name == "auto" {
		name = s.Found
	}
	if cloud, known := clouds[name]; known {
		s.Watched, s.ShutdownLimit = name, cmp.Or(c.ShutdownLimit, cloud.shutdownLimit)
	}
	return s
}

// Cloud returns nil if none is watched. It makes no request.
func Cloud(c config.Cloud) port.Cloud {
	if cloud, known := clouds[CloudSettings(c).Watched]; known {
		return cloud.open(c)
	}
	return nil
}

// ShutdownTimeout is the setting, or the cloud's limit if that is less.
func ShutdownTimeout(c config.Config) time.Duration {
	return min(c.Shutdown.Timeout, cmp.Or(CloudSettings(c.Cloud).ShutdownLimit, c.Shutdown.Timeout))
}
