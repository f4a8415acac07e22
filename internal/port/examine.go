package port

import (
	"context"
	"time"
)

// Units is what an examination reads of systemd and logind.
type Units interface {
	Placements(ctx context.Context, units ...string) (map[string]Placement, error)
	// States gives only each ActiveState, and costs far less.
	States(ctx context.Context, units ...string) (map[string]string, error)
	UnitOf(ctx context.Context, pid int) (string, error)
	// DelayCap is how long logind lets a delay lock hold a shutdown.
	DelayCap(context.Context) (time.Duration, error)
	// InForce reads what bears on the next shutdown and boot of these units.
	InForce(ctx context.Context, units ...string) InForce
}

// Placement is a unit's state and its place in the order of starts.
type Placement struct {
	// Name is the unit's own, even if it was asked for by an alias.
	Name string
	// Loaded is false if there is no such unit, or it is masked or broken.
	Loaded bool
	// State is its ActiveState, and FileState says whether it is "enabled".
	State, FileState string
	// After and Before name only direct neighbours.
	After, Before []string
	// StopsAtShutdown is set if it conflicts with shutdown.target, as a unit does by default.
	StopsAtShutdown bool
}

// Grants is what a token's policies allow.
type Grants interface {
	Allows(capability, namespace string) bool
	AllowsVariable(namespace, variable string) bool
	Unreadable() (rule string, found bool)
}

// Settings are those that an examination judges. They hold no secret.
type Settings struct {
	// Timeout is the shutdown's, and LongestTimeout the most that it can be set to.
	Timeout, LongestTimeout                           time.Duration
	NomadUnit, DockerHost, FleetNamespace, FleetGroup string
	// TokenInFile is set if no token in the settings overrides TokenFile.
	NodeMeta, TokenInFile, AllowDowntime                bool
	TokenFile, NomadCert, NomadCA, ConsulCert, ConsulCA string
	Cloud                                               CloudSettings
}

// PluginState has why a plugin does not answer, or nil.
type PluginState struct {
	Name     string
	Advisory bool
	Err      error
}
