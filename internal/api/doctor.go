package api

import (
	"cmp"
	"slices"
	"strings"
)

// Severity ranks a finding.
type Severity string

// The severities.
const (
	// Info needs no action.
	Info Severity = "info"
	// Warning means that a shutdown may go less well than it could.
	Warning Severity = "warning"
	// Critical means that a shutdown would not be held, drained or confirmed.
	Critical Severity = "critical"
)

// ExitCode is 0, 1 or 2, as monitoring systems expect.
func (s Severity) ExitCode() int { return max(0, slices.Index([]Severity{Info, Warning, Critical}, s)) }

// Code names a kind of finding. Codes are stable: scripts and alerts use them.
type Code string

// The codes. docs/health.md describes each.
const (
	AgentNotRunning Code = "agent_not_running"
	AgentSilent     Code = "agent_silent"
	ConfigBroken    Code = "config_broken"
	JournalFailing  Code = "journal_failing"
	SocketFailing   Code = "socket_failing"
	HTTPFailing     Code = "http_failing"
	WebhookFailing  Code = "webhook_failing"
	NodeMetaFailing Code = "node_meta_failing"
	OtherProblem    Code = "agent_problem"

	NomadUnreachable Code = "nomad_unreachable"
	NomadVersion     Code = "nomad_version"
	DrainOnShutdown  Code = "drain_on_shutdown"
	TimeoutTooShort  Code = "timeout_too_short"
	CSIPluginService Code = "csi_plugin_is_service"
	LoneServer       Code = "lone_server"
	SlotOfGoneNode   Code = "slot_of_gone_node"
	RollPaused       Code = "roll_paused"

	CloudNotWatched  Code = "cloud_not_watched"
	CloudUnreachable Code = "cloud_unreachable"

	TokenRefused       Code = "token_refused"
	TokenExpiring      Code = "token_expiring"
	TokenNotVerified   Code = "token_not_verified"
	CapabilityMissing  Code = "capability_missing"
	CapabilityOptional Code = "capability_optional"
	NamespacesHidden   Code = "namespaces_hidden"
	CertExpiring       Code = "certificate_expiring"

	DockerUnreachable Code = "docker_unreachable"
	DockerNotNomads   Code = "docker_not_nomads"
	PodmanUnreachable Code = "podman_unreachable"
	PodmanNotNomads   Code = "podman_not_nomads"
	ConsulUnreachable Code = "consul_unreachable"
	ConsulCannotClear Code = "consul_cannot_clear"
	PluginFailing     Code = "plugin_failing"

	SystemdUnreachable Code = "systemd_unreachable"
	UnitsMissing       Code = "units_missing"
	UnitInactive       Code = "unit_inactive"
	UnitDisabled       Code = "unit_disabled"
	UnitOrder          Code = "unit_order"
	NomadUnitDiffers   Code = "nomad_unit_differs"
	NomadNotAService   Code = "nomad_not_a_service"
	LockNotHeld        Code = "lock_not_held"
	DelayCapShort      Code = "delay_cap_short"
	SliceStopsEarly    Code = "slice_stops_early"

	SystemdTooOld   Code = "systemd_too_old"
	OrderingCycle   Code = "ordering_cycle"
	TimeLimitShort  Code = "time_limit_short"
	UnitAltered     Code = "unit_altered"
	UnitsChanged    Code = "units_changed"
	OtherDrain      Code = "other_drain"
	OtherStop       Code = "other_stop"
	OtherReturn     Code = "other_return"
	JournalVolatile Code = "journal_volatile"
	EnvironmentLine Code = "environment_line"
)

// besideThePoint holds the findings that have no bearing on a shutdown.
var besideThePoint = []Code{HTTPFailing, WebhookFailing, NodeMetaFailing, OtherProblem, LoneServer, SlotOfGoneNode, CloudNotWatched, CloudUnreachable}

// Finding is one cause of trouble. Its texts may quote other programs.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Cure     string   `json:"cure"`
}

// Disarms reports whether the finding keeps the armed check from passing.
func (f Finding) Disarms() bool {
	return f.Severity != Info && !slices.Contains(besideThePoint, f.Code)
}

// DoctorReport is what `drainhold doctor -json` prints.
type DoctorReport struct {
	// Status is "ok", or the worst finding's severity.
	Status string `json:"status"`
	// Agent is set if the token and the settings are the running agent's.
	Agent        bool   `json:"agent"`
	NomadVersion string `json:"nomad_version,omitempty"`
	// The shutdown's timeout and logind's cap on the delay lock, in seconds.
	Timeout  float64 `json:"shutdown_timeout_seconds,omitempty"`
	DelayCap float64 `json:"delay_cap_seconds,omitempty"`
	// Cloud is set if one is watched.
	Cloud *CloudWatch `json:"cloud,omitempty"`
	// Findings has the worst first.
	Findings     []Finding    `json:"findings"`
	Capabilities []Capability `json:"capabilities"`
}

// NewDoctorReport ranks findings.
func NewDoctorReport(findings ...Finding) DoctorReport {
	r := DoctorReport{Status: "ok", Findings: append([]Finding{}, findings...), Capabilities: []Capability{}}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(b.Severity.ExitCode(), a.Severity.ExitCode()) })
	if r.ExitCode() > 0 {
		r.Status = string(r.Findings[0].Severity)
	}
	return r
}

// ExitCode is that of the worst finding.
func (r DoctorReport) ExitCode() int {
	if len(r.Findings) == 0 {
		return 0
	}
	return r.Findings[0].Severity.ExitCode()
}

// BrokenConfig is the finding for settings that cannot be loaded.
func BrokenConfig(severity Severity, err error) Finding {
	return Finding{
		ConfigBroken, severity, strings.ReplaceAll(err.Error(), "\n", "; "),
		"mend it until `drainhold config validate` passes, then run `systemctl reload drainhold`",
	}
}

// Capability is one right that drainhold uses.
type Capability struct {
	Name string `json:"name"`
	// Namespace is empty for a right that has none.
	Namespace string `json:"namespace,omitempty"`
	State     Proof  `json:"state"`
	Optional  bool   `json:"optional,omitempty"`
}

// Proof is what is known of a capability.
type Proof string

// The proofs. Nothing is ever written to get one.
const (
	Granted     Proof = "granted"
	Missing     Proof = "missing"
	NotVerified Proof = "not_verified"
)
