// Package doctor judges whether the next shutdown will be held and drained. An
// Examiner gathers the facts, and Examine, which does no I/O, turns them into findings.
package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

// examination collects the findings about one set of facts.
type examination struct {
	Facts
	findings     []api.Finding
	capabilities []api.Capability
}

// Report is the outcome of an examination.
type Report = api.DoctorReport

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
		e.reboots()
		e.roll()
		if e.NomadErr == nil {
			e.token()
		}
	}
	e.witnesses()
	e.podman()
	cloud := e.cloud()

	report := api.NewDoctorReport(e.findings...)
	report.Cloud = cloud
	report.Agent, report.Capabilities = e.Service, append(report.Capabilities, e.capabilities...)
	report.Timeout, report.DelayCap = e.Settings.Timeout.Seconds(), e.System.DelayCap.Seconds()
	if e.Host != nil {
		report.NomadVersion = e.Host.Version
	}
	return report
}

func (e *examination) find(code api.Code, severity api.Severity, message, cure string) {
	e.findings = append(e.findings, api.Finding{Code: code, Severity: severity, Message: message, Cure: cure})
}

// fail makes a finding of an error. The cure given serves if it has none of its own.
func (e *examination) fail(code api.Code, severity api.Severity, err error, cure string) {
	p := api.ProblemOf(err)
	e.find(code, severity, strings.ReplaceAll(p.Cause, "\n", "; "), cmp.Or(p.Cure, cure))
}

const seeLog = "see `journalctl -u drainhold`"

func (e *examination) ownProblems() {
	for _, part := range slices.Sorted(maps.Keys(e.Problems)) {
		switch err := e.Problems[part]; part {
		case "config":
			e.findings = append(e.findings, api.BrokenConfig(api.Warning, err))
		case "journal":
			e.fail(api.JournalFailing, api.Warning, err, "make the state directory writable, and free some space there; until then the node does not return to service after a reboot")
		case "socket":
			e.fail(api.SocketFailing, api.Warning, err, "set DRAINHOLD_SOCKET to a path that the agent can write, and restart it")
		case "http", "metrics":
			e.fail(api.HTTPFailing, api.Warning, err, `set http_addr to a free port, or to "off"`)
		case "webhook":
			e.fail(api.WebhookFailing, api.Warning, err, "check webhook.url and its receiver")
		case "cloud":
			e.fail(api.CloudUnreachable, api.Warning, err, seeLog)
		case "node_meta":
			// Nomad's absence, or a token that may not write, has a finding of its own.
			if e.NomadErr == nil && !errors.Is(err, drain.ErrRefused) {
				e.fail(api.NodeMetaFailing, api.Warning, err, "check Nomad's log, or set node_meta = false")
			}
		default:
			e.fail(api.OtherProblem, api.Warning, err, seeLog)
		}
	}
}

func (e *examination) nomadTrouble() {
	if errors.Is(e.NomadErr, drain.ErrRefused) {
		e.fail(api.TokenRefused, api.Critical, e.NomadErr, "set a valid token in NOMAD_TOKEN or nomad.token_file")
		return
	}
	e.fail(api.NomadUnreachable, api.Critical, e.NomadErr, "check that Nomad's client runs and can reach its servers")
}

func (e *examination) client() {
	switch {
	case !e.Host.AtLeast(1, 3):
		e.find(api.NomadVersion, api.Critical, "Nomad "+e.Host.Version+" is older than 1.3, the oldest that drainhold can confirm a drain with", "upgrade Nomad")
	case !e.Host.AtLeast(1, 5) && e.Settings.NodeMeta:
		e.find(api.NomadVersion, api.Info, "Nomad "+e.Host.Version+" has no dynamic node metadata, so the node's state is not published there",
			"upgrade Nomad to 1.5 or later, or set node_meta = false")
	}
	if e.Host.DrainOnShutdown {
		e.find(api.DrainOnShutdown, api.Warning, "Nomad's drain_on_shutdown is also set, so a mere restart of Nomad can drain the node and leave it ineligible, "+
			"and work with nowhere to go cannot stay through a reboot",
			"remove the drain_on_shutdown block from the client's configuration, and restart Nomad")
	}
}

func (e *examination) jobs() {
	if s := e.Shortfall; s != nil {
		const shorten = ", or shorten those jobs' shutdown_delay and kill_timeout"
		limit := e.Settings.Cloud.ShutdownLimit
		longest := cmp.Or(limit, e.Settings.LongestTimeout)
		cure := fmt.Sprintf("set shutdown { timeout = %q }", brief(min(s.Enough, longest))) + shorten
		if tooLong := s.Need*4/3 > longest; limit > 0 && (tooLong || limit == e.Settings.Timeout) {
			cure = "the cloud gives a shutdown no more than " + brief(limit) + ": run `drainhold drain` before the instance is stopped" + shorten
		} else if tooLong {
			cure = "no timeout is long enough: run `drainhold drain` before each shutdown" + shorten
		}
		e.find(api.TimeoutTooShort, api.Warning, fmt.Sprintf("the shutdown's timeout of %s is too short: the jobs now here may take %s to stop, "+
			"and the sweep needs its share; the slowest is %s, with %s", brief(e.Settings.Timeout), brief(s.Need), s.Slowest, brief(s.SlowestStop)), cure)
	}

	var plugins []string
	for _, alloc := range e.Allocs {
		if alloc.Plugin && alloc.Type != drain.System {
			plugins = append(plugins, alloc.Ref().String())
		}
	}
	if len(plugins) > 0 && e.usesVolumes() {
		e.find(api.CSIPluginService, api.Warning, "Nomad stops a CSI plugin that is not a system job as soon as the workloads end, "+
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
		e.fail(api.DockerUnreachable, e.criticalIf(func(a drain.Alloc) bool { return a.UsesDriver("docker") }), w.Docker, "start Docker, or "+nomadsDocker)
	case w.TwoDockers && e.Host != nil:
		e.find(api.DockerNotNomads, api.Warning, fmt.Sprintf("drainhold is set to use Docker at %s, but Nomad uses %s; a drain and the sweep ask both",
			e.Settings.DockerHost, e.Host.DockerEndpoint), nomadsDocker)
	case w.NoContainers != nil:
		e.fail(api.DockerNotNomads, api.Critical, w.NoContainers, nomadsDocker)
	}

	switch consul, _ := errors.AsType[api.Problem](w.Consul); {
	case consul.Code == api.ConsulCannotClear:
		e.fail(api.ConsulCannotClear, api.Warning, w.Consul, `grant Consul's token service_prefix "" { policy = "write" }`)
	case w.Consul != nil:
		// Nomad finds any Consul agent on the host, whether jobs use it or not.
		severity := api.Info
		if slices.ContainsFunc(e.Allocs, func(a drain.Alloc) bool { return a.ConsulServices }) {
			severity = api.Critical
		}
		e.fail(api.ConsulUnreachable, severity, w.Consul, "check that Consul's agent runs, and CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN")
	}

	for _, plugin := range w.Plugins {
		severity := api.Critical
		if plugin.Advisory {
			severity = api.Warning
		}
		if plugin.Err != nil {
			e.fail(api.PluginFailing, severity, api.Within(fmt.Sprintf("plugin %q does not answer", plugin.Name), plugin.Err), "mend its path and settings, or remove its block; "+seeLog)
		}
	}
}

// criticalIf ranks a fault by whether it would hold up an allocation that is here now.
func (e *examination) criticalIf(affected func(drain.Alloc) bool) api.Severity {
	if slices.ContainsFunc(e.Allocs, affected) {
		return api.Critical
	}
	return api.Warning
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
