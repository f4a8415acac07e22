package doctor

import (
	"fmt"

	"github.com/drainhold/drainhold/internal/api"
)

// cloud judges the setting against the host's DMI data, and returns what is watched, if anything.
func (e *examination) cloud() *api.CloudWatch {
	c := e.Settings.Cloud
	set := fmt.Sprintf("set cloud { provider = %q } in /etc/drainhold/drainhold.hcl", c.Found)
	switch {
	case c.Watched == "" && c.Found != "":
		e.find(api.CloudNotWatched, api.Info, "this host runs on "+c.Found+", whose notices are not watched", set)
	case c.Watched == "" && c.Provider == "auto":
		e.find(api.CloudNotWatched, api.Info, `cloud.provider is "auto", but the host's DMI data names no cloud that drainhold knows, so none is watched`,
			"name the provider, if this host is on AWS, Google Cloud or Azure")
	case c.Found != "" && c.Found != c.Watched:
		e.find(api.CloudNotWatched, api.Warning, "this host runs on "+c.Found+", but cloud.provider is "+c.Watched, set)
	}
	if c.Watched == "" {
		return nil
	}
	return &api.CloudWatch{Provider: c.Watched, Working: e.Problems["cloud"] == nil, ShutdownLimit: c.ShutdownLimit.Seconds()}
}
