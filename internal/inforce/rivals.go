package inforce

import (
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/port"
)

var (
	comment = regexp.MustCompile(`(?m)(^|\s)#.*$`)
	// words are the rest of one shell command.
	words = `[^\n;&|]*`

	deeds = map[port.Deed]*regexp.Regexp{
		port.Drains: anyOf(
			`\bnode[ -]drain\b`+words+`-enable\b`,
			`\bnode eligibility\b`+words+`-disable\b`,
			`/v1/node/\S+/(drain|eligibility)\b`,
		),
		port.StopsTasks: anyOf(
			`\b(docker|podman)( container)? (stop|kill|rm)\b`+words+"[(`]"+words+`\b(ps|ls)( +-[aq]+| +--all| +--quiet)* *`+"[)`]",
			`\b(docker|podman)( container)? (ps|ls)( +-[aq]+| +--all| +--quiet)* *\| *xargs\b`+words+`\b(stop|kill|rm)\b`,
			`(?m:\bpodman( container)? (stop|kill|rm) +(-a|--all) *$)`,
			`\b(pkill|killall)\b`+words+`\b(nomad|dockerd|containerd)\b`,
			`\balloc stop\b`,
		),
		port.Returns: anyOf(
			`\bnode[ -]drain\b`+words+`-disable\b`,
			`\bnode eligibility\b`+words+`-enable\b`,
		),
	}
	// An operator's drain keeps the node out after boot, unless it is told otherwise.
	ownDrain = regexp.MustCompile(`\bdrainhold drain\b` + words)
)

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

// does goes by the text alone: a compiled program, or a script that another calls, is not seen.
func does(text string, deed port.Deed) bool {
	text = strings.ReplaceAll(comment.ReplaceAllString(text, ""), "\\\n", " ")
	return deeds[deed].MatchString(text) || (deed == port.Drains && slices.ContainsFunc(ownDrain.FindAllString(text, -1), func(line string) bool {
		return !strings.Contains(line, "-resume-after-boot") && !strings.Contains(line, "-dry-run") && !strings.Contains(line, "-monitor")
	}))
}

// rivals looks at what runs as a service stops, as a shutdown starts one, and as a boot does.
func (m *manager) rivals() []port.Rival {
	services, err := m.conn.ListUnitsByPatternsContext(m.ctx, nil, []string{"*.service"})
	if err != nil {
		m.fail("the services", err)
	}
	services = slices.DeleteFunc(services, func(s dbus.UnitStatus) bool { return s.LoadState == "not-found" || isOwn(s.Name) })
	slices.SortFunc(services, func(a, b dbus.UnitStatus) int { return strings.Compare(a.Name, b.Name) })
	starts, stops := []string{"ExecStartPre", "ExecStart", "ExecStartPost"}, []string{"ExecStop", "ExecStopPost"}
	found := each(services, func(s dbus.UnitStatus) []port.Rival {
		rivals := m.rivalsIn(s.Name, starts[1:], port.Returns)
		if len(rivals) > 0 && !m.inBoot(s.Name) {
			rivals = nil
		}
		if running(s.ActiveState) {
			rivals = append(rivals, m.rivalsIn(s.Name, stops, port.Drains, port.StopsTasks)...)
		}
		return rivals
	})

	last := slices.Concat(each(shutdownTargets, func(target string) []string { return m.related(target, "Wants", "Requires") })...)
	slices.Sort(last)
	for _, unit := range slices.Compact(last) {
		if isService(unit) {
			found = append(found, m.rivalsIn(unit, starts, port.Drains, port.StopsTasks))
		}
	}
	return slices.Concat(found...)
}

// rivalsIn gives at most one for each deed.
func (m *manager) rivalsIn(unit string, settings []string, deeds ...port.Deed) (rivals []port.Rival) {
	for _, name := range settings {
		for _, c := range m.commands(unit, name) {
			for _, deed := range deeds {
				if does(c.text, deed) && !slices.ContainsFunc(rivals, func(r port.Rival) bool { return r.Deed == deed }) {
					rivals = append(rivals, port.Rival{Deed: deed, Unit: unit, Setting: name, File: m.fileOf(unit, name, c, deed), Script: c.script})
				}
			}
		}
	}
	return rivals
}

// fileOf prefers the file with that very command to the last that has the setting.
func (m *manager) fileOf(unit, name string, c command, deed port.Deed) (file string) {
	for _, s := range slices.Backward(m.settings(unit)) {
		if s.name != name {
			continue
		} else if does(s.value, deed) || (c.script != "" && strings.Contains(s.value, c.script)) {
			return s.file
		} else if file == "" {
			file = s.file
		}
	}
	return file
}
