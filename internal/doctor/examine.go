package doctor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
)

// examination collects the findings about one set of facts.
type examination struct {
	Facts
	findings     []Finding
	capabilities []Capability
}

// Examine gives one finding for each cause: what merely follows from another
// finding is left out.
func Examine(facts Facts) Report {
	e := &examination{Facts: facts}
	e.units()
	e.ownProblems()
	lapsed := e.expiry()
	if e.NomadErr != nil && !lapsed {
		e.nomadTrouble()
	}
	if e.Host != nil {
		e.client()
		e.jobs()
		if e.NomadErr == nil {
			e.token()
		}
	}
	e.witnesses()

	report := NewReport(e.findings...)
	report.Agent, report.Capabilities = e.Service, append(report.Capabilities, e.capabilities...)
	report.Timeout, report.DelayCap = e.Config.Shutdown.Timeout.Seconds(), e.System.DelayCap.Seconds()
	if e.Host != nil {
		report.NomadVersion = e.Host.Version
	}
	return report
}

func (e *examination) find(code Code, severity Severity, message, cure string) {
	e.findings = append(e.findings, Finding{code, severity, message, cure})
}

// FromError makes a finding of an error. The adapters' errors end in their cure,
// after a semicolon, and the one given serves for the others.
func FromError(code Code, severity Severity, err error, cure string) Finding {
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	for _, verb := range []string{"set", "check", "start", "point", "use", "grant", "run"} {
		if cause, rest, found := strings.Cut(message, "; "+verb+" "); found {
			return Finding{code, severity, cause, verb + " " + rest}
		}
	}
	return Finding{code, severity, message, cure}
}

func (e *examination) fail(code Code, severity Severity, err error, cure string) {
	e.findings = append(e.findings, FromError(code, severity, err, cure))
}

const seeLog = "see `journalctl -u drainhold`"

// BrokenConfig is the finding for settings that cannot be loaded.
func BrokenConfig(severity Severity, err error) Finding {
	return Finding{
		ConfigBroken, severity, strings.ReplaceAll(err.Error(), "\n", "; "),
		"mend it until `drainhold config validate` passes, then run `systemctl reload drainhold`",
	}
}

func (e *examination) ownProblems() {
	for _, part := range slices.Sorted(maps.Keys(e.Problems)) {
		switch err := e.Problems[part]; part {
		case "config":
			e.findings = append(e.findings, BrokenConfig(Warning, err))
		case "journal":
			e.fail(JournalFailing, Warning, err, "make the state directory writable, and free some space there; until then the node does not return to service after a reboot")
		case "socket":
			e.fail(SocketFailing, Warning, err, "set DRAINHOLD_SOCKET to a path that the agent can write, and restart it")
		case "http":
			e.fail(HTTPFailing, Warning, err, `set http_addr to a free port, or to "off"`)
		case "webhook":
			e.fail(WebhookFailing, Warning, err, "check webhook.url and its receiver")
		case "node_meta":
			// Nomad's absence, or a token that may not write, has a finding of its own.
			if e.NomadErr == nil && !errors.Is(err, drain.ErrRefused) {
				e.fail(NodeMetaFailing, Warning, err, "check Nomad's log, or set node_meta = false")
			}
		default:
			e.fail(OtherProblem, Warning, err, seeLog)
		}
	}
}

func (e *examination) nomadTrouble() {
	if errors.Is(e.NomadErr, drain.ErrRefused) {
		e.fail(TokenRefused, Critical, e.NomadErr, "set a valid token in NOMAD_TOKEN or nomad.token_file")
		return
	}
	e.fail(NomadUnreachable, Critical, e.NomadErr, "check that Nomad's client runs and can reach its servers")
}

func (e *examination) client() {
	switch {
	case !e.Host.AtLeast(1, 3):
		e.find(NomadVersion, Critical, "Nomad "+e.Host.Version+" is older than 1.3, the oldest that drainhold can confirm a drain with", "upgrade Nomad")
	case !e.Host.AtLeast(1, 5) && e.Config.NodeMeta:
		e.find(NomadVersion, Info, "Nomad "+e.Host.Version+" has no dynamic node metadata, so the node's state is not published there",
			"upgrade Nomad to 1.5 or later, or set node_meta = false")
	}
	if e.Host.DrainOnShutdown {
		e.find(DrainOnShutdown, Warning, "Nomad's drain_on_shutdown is also set, so a mere restart of Nomad can drain the node and leave it ineligible",
			"remove the drain_on_shutdown block from the client's configuration, and restart Nomad")
	}
}

func (e *examination) jobs() {
	if s := e.Shortfall; s != nil {
		cure := fmt.Sprintf("set shutdown { timeout = %q }, or shorten those jobs' shutdown_delay and kill_timeout", brief(min(s.Enough, config.MaxShutdownTimeout)))
		if s.Need*4/3 > config.MaxShutdownTimeout {
			cure = "no timeout is long enough: run `drainhold drain` before each shutdown, or shorten those jobs' shutdown_delay and kill_timeout"
		}
		e.find(TimeoutTooShort, Warning, fmt.Sprintf("the shutdown's timeout of %s is too short: the jobs now here may take %s to stop, "+
			"and the sweep needs its share; the slowest is %s, with %s", brief(e.Config.Shutdown.Timeout), brief(s.Need), s.Slowest, brief(s.SlowestStop)), cure)
	}

	var plugins []string
	for _, alloc := range e.Allocs {
		if alloc.Plugin && alloc.Type != drain.System {
			plugins = append(plugins, alloc.Ref().String())
		}
	}
	if len(plugins) > 0 && e.usesVolumes() {
		e.find(CSIPluginService, Warning, "Nomad stops a CSI plugin that is not a system job as soon as the workloads end, "+
			"which can strand a volume's claim: "+some(plugins), "run node plugins as system jobs, and keep a second controller on another node")
	}
}

func (e *examination) usesVolumes() bool {
	return slices.ContainsFunc(e.Allocs, func(a drain.Alloc) bool { return len(a.Volumes) > 0 })
}

func (e *examination) witnesses() {
	w := e.Witnesses
	const nomadsDocker = "point DOCKER_HOST or docker.host at the daemon that Nomad uses, or unset them"
	switch {
	case w.Docker != nil:
		e.fail(DockerUnreachable, e.criticalIf(func(a drain.Alloc) bool { return a.UsesDriver("docker") }), w.Docker, "start Docker, or "+nomadsDocker)
	case w.TwoDockers && e.Host != nil:
		e.find(DockerNotNomads, Warning, fmt.Sprintf("drainhold is set to use Docker at %s, but Nomad uses %s; a drain asks both, the sweep only the first",
			e.Config.Docker.Host, e.Host.DockerEndpoint), nomadsDocker)
	case w.NoContainers != nil:
		e.fail(DockerNotNomads, Critical, w.NoContainers, nomadsDocker)
	}

	switch {
	case errors.Is(w.Consul, consul.ErrCannotClear):
		e.fail(ConsulCannotClear, Warning, w.Consul, `grant Consul's token service_prefix "" { policy = "write" }`)
	case w.Consul != nil:
		// Nomad finds any Consul agent on the host, whether jobs use it or not.
		severity := Info
		if slices.ContainsFunc(e.Allocs, func(a drain.Alloc) bool { return a.ConsulServices }) {
			severity = Critical
		}
		e.fail(ConsulUnreachable, severity, w.Consul, "check that Consul's agent runs, and CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN")
	}

	for _, plugin := range e.Config.Plugins {
		if err := w.Plugins[plugin.Name]; err != nil {
			severity := Critical
			if plugin.Advisory {
				severity = Warning
			}
			e.fail(PluginFailing, severity, fmt.Errorf("plugin %q does not answer: %w", plugin.Name, err), "mend its path and settings, or remove its block; "+seeLog)
		}
	}
}

// criticalIf ranks a fault by whether it would hold up an allocation that is here now.
func (e *examination) criticalIf(affected func(drain.Alloc) bool) Severity {
	if slices.ContainsFunc(e.Allocs, affected) {
		return Critical
	}
	return Warning
}

// some names the first few of a list.
func some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// brief writes a duration as people do: "5m" and not "5m0s".
func brief(d time.Duration) string {
	s := d.Round(time.Second).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	return s
}
