package inforce

import (
	"regexp"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/port"
)

var hookCommand = regexp.MustCompile(`\bhook (stop|sweep)\b`)

func (m *manager) terms(units []string) map[string]port.Terms {
	all := slices.Concat(units, shutdownTargets)
	terms := make(map[string]port.Terms, len(all))
	for i, t := range each(all, m.termsOf) {
		terms[all[i]] = t
	}
	return terms
}

func (m *manager) termsOf(unit string) (t port.Terms) {
	if t.Loaded = m.loaded(unit); !t.Loaded {
		return t
	}
	t.JobTimeout, t.RunningTimeout = m.limit(unit, "Unit", "JobTimeoutUSec"), m.limit(unit, "Unit", "JobRunningTimeoutUSec")
	t.JobAction, t.Files = m.text(unit, "JobTimeoutAction"), map[string]string{}
	for _, s := range m.settings(unit) {
		t.Files[s.name] = s.file
	}
	if !isService(unit) {
		return t
	}
	t.AtBoot = m.text(unit, "UnitFileState") != "enabled-runtime" && m.pulledIn(unit, "WantedBy", "RequiredBy", "BoundBy", "UpheldBy", "TriggeredBy")
	t.Stale = property[bool](m, unit, "Unit", "NeedDaemonReload")
	t.StopTimeout = m.limit(unit, "Service", "TimeoutStopUSec")
	t.NotifyAccess, t.KillMode = property[string](m, unit, "Service", "NotifyAccess"), property[string](m, unit, "Service", "KillMode")
	t.StopsWith = slices.DeleteFunc(m.related(unit, "Requires", "Requisite", "BindsTo", "PartOf"), func(other string) bool { return !isService(other) })
	for _, c := range m.commands(unit, "ExecStop") {
		for _, match := range hookCommand.FindAllStringSubmatch(c.text, -1) {
			t.Hooks = append(t.Hooks, match[1])
		}
	}
	return t
}

func isService(unit string) bool { return strings.HasSuffix(unit, ".service") }
