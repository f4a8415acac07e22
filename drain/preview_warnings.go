package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (f *forecast) warn(code string, t *tracked, text string) {
	warning := Warning{Code: code, Message: text}
	if t != nil {
		warning.Alloc = t.ref()
	}
	f.warnings = append(f.warnings, warning)
}

func (f *forecast) warnOfNode(tiers []tier) {
	if f.onTheirTerms() {
		f.warn(codeAdopted, nil, "someone else is draining this node; that drain would be adopted on its own terms, and of the times given only -timeout applies")
	}
	if text := f.budget.warning(f.From, f.Request, tiers); text != "" {
		f.warn(codeBudget, nil, text)
	}
	for _, t := range f.earlyGroups(tiers[0].allocs) {
		f.warn(codeLatestStart, t, f.whyEarly(t))
	}
	if f.partial != "" {
		f.warn(codePartialForecast, nil, "the forecast is partial, so more may have nowhere to go: "+f.partial)
	}
	for _, item := range f.outstanding(f.Request) {
		if item.Alloc == nil && item.State == Unknown && item.What != unfinishedProof {
			f.warn(codeSourceUnknown, nil, item.Source+" is unknown, and the drain would wait for it: "+item.What)
		}
	}
}

func (f *forecast) warnOfHarms(tier tier) {
	groups := map[groupKey][]*tracked{}
	for _, t := range tier.allocs {
		if t.unmoved() && t.Type == Service && !t.Plugin && !t.Canary {
			groups[t.groupKey()] = append(groups[t.groupKey()], t)
		}
	}
	for _, t := range tier.allocs {
		f.warnOfDisk(t)
		group := groups[t.groupKey()]
		if len(group) > 0 {
			f.warnOfRoom(t, group)
		}
		switch {
		case t.hidden() && t.overAt == 0:
			f.warn(codeHidden, t, f.hiddenReason()+"; its stop cannot be planned or confirmed")
		case !t.unmoved():
		case t.Plugin:
			f.warnOfPlugin(t)
		case t.Canary:
			f.warn(codeCanary, t, "it is a canary of a deployment in progress, which the drain may delay or fail; promote or fail the deployment first")
		case t.batch():
			f.warnOfBatch(t)
		case len(group) > 0 && group[0] == t:
			f.warnOfService(group)
		}
		if t.unmoved() && t.Type == Service && t.Unstarted && !t.keepsData() && !t.preparing() {
			f.warn(codeNeverStarted, t, "it has never started, so Nomad's drainer would wait for it; drainhold would stop it")
		}
	}
}

func (f *forecast) warnOfDisk(t *tracked) {
	switch risk := f.diskRisk(t); {
	case !t.unmoved():
	case t.Type == System && risk != "":
		f.warn(codeDiskAtRisk, t, risk)
	case !t.keepsData():
	case f.courses[t.ID].loses != "":
		f.warn(codeDiskLost, t, f.courses[t.ID].loses)
	case !t.MigratesDisk:
		f.warn(codeDiskLost, t, stickyOnly)
	case risk != "":
		f.warn(codeDiskAtRisk, t, risk)
	}
}

func (f *forecast) warnOfBatch(t *tracked) {
	if f.budget.forceAt == Never || t.workDone() {
		return
	}
	text := "the batch job would be cut short if it is still running at the deadline (" + f.offset(f.deadlineOf(t)) + ")"
	if t.Type == Sysbatch || f.losesForced(t) || f.foresights[t.groupKey()].lack(0) != "" {
		f.warn(codeBatchLost, t, text+", and Nomad would not run it again; wait for it, or use -no-deadline")
		return
	}
	f.warn(codeBatchCutShort, t, text+", and would start over on another node")
}

func (f *forecast) warnOfPlugin(t *tracked) {
	claims := slices.ContainsFunc(f.sorted, func(other *tracked) bool { return len(other.Volumes) > 0 && !other.confirmed() })
	if t.Type != System && claims {
		f.warn(codePluginStrandsClaim, t, "this CSI plugin is not a system job, so Nomad stops it as soon as the workloads end, which can strand a volume's claim; run it as a system job")
	}
}

// warnOfService looks at a group's allocations on this node.
func (f *forecast) warnOfService(group []*tracked) {
	t, here := group[0], len(group)
	sight := cmp.Or(f.foresights[t.groupKey()], &foresight{failure: "none"})
	p, width, last := sight.pacing(t), f.width(t, sight), f.courses[group[here-1].ID]
	deadline := f.deadlineOf(t)
	forced := deadline <= f.now
	switch {
	case sight.Stopped:
		return
	case last.surged:
	case p.Count == 1 && (last.fate == FateNowhere || t.Surge):
		f.warn(codeSingleInstance, t, "it is the service's only instance, so the whole service is down")
	case p.Count == 1 && (t.keepsData() || len(t.Volumes)+len(t.HostVolumes) > 0):
		f.warn(codeSingleInstance, t, "it is the service's only instance, so the service is down until its replacement is up; it has state, so plan for that downtime")
	case p.Count == 1:
		f.warn(codeSingleInstance, t, "it is the service's only instance, so the service is down until its replacement is up; if two can safely run at once, set meta drainhold_surge")
	case here < p.Count:
	case forced || width >= here:
		f.warn(codeAllInstances, t, fmt.Sprintf("all %d instances of the service are on this node and would stop at once, so it is down until their replacements are up", here))
	case width > 0:
		f.warn(codeAllInstances, t, fmt.Sprintf("all %d instances of the service are on this node; they move %d at a time, and without room elsewhere the service is down from the deadline on", here, width))
	}
	if !forced && sight.canaries() > 0 && min(width, here) > p.MaxParallel {
		f.warn(codeCanaryCounted, t, fmt.Sprintf("Nomad's drainer counts a canary as an instance in service, so it would stop %d here at once; promote or fail the deployment first", min(width, here)))
	}
	switch {
	case forced || last.turn < deadline:
	case last.fate == FateNowhere && width > 0:
		f.warn(codePacing, t, "once a replacement has found no room, the job's migrate pacing holds the rest until the deadline")
	case p.MaxParallel == 0:
		f.warn(codePacing, t, neverMigrates)
	case width <= 0:
		f.warn(codePacing, t, fmt.Sprintf("the job asks for %d instances and has %d with a health verdict, so its migrate pacing lets none go before the deadline",
			p.Count, sight.countOf(Member.counts)))
	default:
		flag := "-deadline"
		if f.staggered() {
			flag = "-timeout"
		}
		f.warn(codePacing, t, fmt.Sprintf("migrate pacing needs longer for the %d instances here (%d at a time, min_healthy_time %s), so the deadline in %s would stop the rest at once; raise %s",
			here, width, brief(p.MinHealthy), brief(deadline.Sub(f.now)), flag))
	}
}

// warnOfRoom speaks once for a group, at the first of its allocations that has nowhere to go.
func (f *forecast) warnOfRoom(t *tracked, group []*tracked) {
	homeless := slices.DeleteFunc(slices.Clone(group), func(t *tracked) bool { return f.courses[t.ID].fate != FateNowhere })
	switch {
	case len(homeless) > 0 && homeless[0] == t:
		text := f.courses[t.ID].why + "; a drain stops it all the same, and it is down until the node returns or there is room"
		if len(group) > 1 {
			text += fmt.Sprintf(" (%d of the %d here)", len(homeless), len(group))
		}
		f.warn(codeNowhere, t, text)
	case len(homeless) == 0 && group[0] == t && len(t.HostVolumes) > 0:
		f.warn(codeHostVolume, t, "what it has written to host volume "+strings.Join(t.HostVolumes, ", ")+" stays on this node; its replacement gets another node's volume of that name")
	}
}
