package port

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

var (
	// ErrNoAgent is matched when nothing listens at the address.
	ErrNoAgent = errors.New("no Nomad agent is listening")
	// ErrWrongAgent is matched when the agent is not a client on this host.
	ErrWrongAgent = errors.New("not this host's Nomad client")
	// ErrNoNode is matched when the servers do not know the node.
	ErrNoNode = errors.New("unknown node")
	// ErrSetup is matched when a setting is wrong, so that a retry is useless.
	ErrSetup = errors.New("a setting is wrong")
	// ErrUnsupported is matched when this version of Nomad lacks a feature.
	ErrUnsupported = errors.New("not in this version of Nomad")
)

// Nomad is the local Nomad agent.
type Nomad interface {
	Identify(context.Context) (Host, error)
	// Listening reports whether anything accepts connections at its address.
	Listening(context.Context) (bool, error)
}

// Node is this node, as Nomad's servers have it.
type Node interface {
	Facts() Facts
	ReadNode(context.Context) (drain.Node, error)
	Read(ctx context.Context, askedAt drain.Instant, prove bool) (drain.View, error)
	// ReadScope and Watch read single allocations, where the whole list is heavy.
	ReadScope(ctx context.Context, askedAt drain.Instant, prove bool, scope drain.Scope) (drain.View, error)
	Watch(ctx context.Context, askedAt drain.Instant, alloc drain.Alloc, wait time.Duration) (drain.View, error)
	// Follow delivers each change of the node or its allocations until the context ends.
	Follow(ctx context.Context, now func() drain.Instant, deliver func(drain.View, error))
	Inquire(context.Context, drain.Alloc) (drain.Group, error)
	// Foresee is Inquire, with the group's room on other nodes.
	Foresee(context.Context, drain.Alloc) (drain.Group, error)
	// Outdated reports whether an allocation runs an older version of its job.
	Outdated(context.Context, drain.Ref) (bool, error)

	StartDrain(context.Context, drain.Order) error
	EndDrain(ctx context.Context, eligible bool, meta map[string]string) error
	MakeEligible(context.Context) error
	MakeIneligible(context.Context) error
	Stop(context.Context, drain.Alloc) error
	StopWithoutDelay(context.Context, drain.Alloc) error
	KillTask(ctx context.Context, alloc drain.Alloc, task string) error
	Evaluate(ctx context.Context, job drain.Ref) error
	SetMeta(context.Context, map[string]string) error
	// WithdrawMeta takes back what has yet to reach the servers, and reports whether there was any.
	WithdrawMeta(ctx context.Context, prefix string) (bool, error)
}

// Store is a replicated store with check-and-set, as Nomad's Variables are.
type Store interface {
	Read(ctx context.Context, path string, past uint64, wait time.Duration) (map[string]string, uint64, error)
	Swap(ctx context.Context, path string, index uint64, items map[string]string) (bool, error)
}

// Facts are what the node's fingerprint says.
type Facts struct {
	// Drivers are the task drivers that are detected and healthy.
	Drivers []string
	// Loaded are all that the client has, and Detected those whose runtime it has found.
	Loaded, Detected []string
	Consul           bool
}

// Host is what the local Nomad client says of itself. It holds no secret.
type Host struct {
	NodeID  string `json:"node_id"`
	Version string `json:"version"`
	// Pool is the node pool, empty before Nomad 1.6.
	Pool string `json:"pool,omitempty"`
	// AllocDir is empty for an agent in dev mode.
	AllocDir string `json:"alloc_dir,omitempty"`
	// StateDir holds the client's own records and its CSI mounts. It too is empty in dev mode.
	StateDir       string        `json:"state_dir,omitempty"`
	CgroupParent   string        `json:"cgroup_parent,omitempty"`
	MaxKillTimeout time.Duration `json:"max_kill_timeout"`
	// DockerEndpoint is empty if Nomad's driver uses its default.
	DockerEndpoint string `json:"docker_endpoint,omitempty"`
	// KeepsContainers is set if the driver's gc.container is off.
	KeepsContainers bool   `json:"keeps_containers,omitempty"`
	ConsulAddress   string `json:"consul_address,omitempty"`
	ConsulTLS       bool   `json:"consul_tls,omitempty"`
	// PodmanEndpoints has a line for each socket of the podman driver, and is empty for root's default.
	PodmanEndpoints string `json:"podman_endpoints,omitempty"`
	// PodmanKeepsContainers is set if that driver's gc.container is off.
	PodmanKeepsContainers bool `json:"podman_keeps_containers,omitempty"`
	// ConsulNamespace is where services go whose job names none (Consul Enterprise).
	ConsulNamespace string `json:"consul_namespace,omitempty"`
	// OtherConsuls maps the name of each further Consul cluster to "ADDRESS" and
	// "NAMESPACE". It is in the form of a URL's query, so that a Host can be compared.
	OtherConsuls    string `json:"other_consuls,omitempty"`
	DrainOnShutdown bool   `json:"drain_on_shutdown,omitempty"`

	// Unverified is set if the client was found outside Nomad's unit. No token goes to an address that it names.
	Unverified bool `json:"unverified,omitempty"`

	// Past one of these the client deletes the directories of ended allocations.
	GCDiskPercent  float64 `json:"gc_disk_percent,omitempty"`
	GCInodePercent float64 `json:"gc_inode_percent,omitempty"`
	GCMaxAllocs    int     `json:"gc_max_allocs,omitempty"`
}

// AtLeast reports whether the client's version is major.minor or later. A
// version that cannot be read counts as new.
func (h Host) AtLeast(major, minor int) bool {
	parts := strings.Split(strings.TrimPrefix(h.Version, "v"), ".")
	if len(parts) < 2 {
		return true
	}
	gotMajor, errMajor := strconv.Atoi(parts[0])
	gotMinor, errMinor := strconv.Atoi(parts[1])
	return errMajor != nil || errMinor != nil || gotMajor > major || (gotMajor == major && gotMinor >= minor)
}
