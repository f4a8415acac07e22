package drain

import (
	"fmt"
	"slices"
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
		switch group := groups[t.groupKey()]; {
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
			f.warnOfService(t, len(group))
		}
	}
}

func (f *forecast) warnOfDisk(t *tracked) {
	switch risk := f.diskRisk(t); {
	case !t.unmoved() || !t.keepsData():
	case !t.MigratesDisk:
		f.warn(codeDiskLost, t, stickyOnly)
	case risk != "":
		f.warn(codeDiskAtRisk, t, risk)
	}
}

// warnOfService looks at a group, of which so many allocations are here.
func (f *forecast) warnOfService(t *tracked, here int) {
	forced := f.budget.forceAt <= f.now
	switch {
	case t.Count == 1:
		f.warn(codeSingleInstance, t, "it is the service's only instance, so the service is down until its replacement is up; raise its count first")
	case here < t.Count:
	case forced || t.MaxParallel >= here:
		f.warn(codeAllInstances, t, fmt.Sprintf("all %d instances of the service are on this node and would stop at once, so it is down until their replacements are up", here))
	default:
		f.warn(codeAllInstances, t, fmt.Sprintf("all %d instances of the service are on this node; they move %d at a time, and without room elsewhere the service is down from the deadline on",
			here, max(1, t.MaxParallel)))
	}
	if last := t.pacedTurn(here - 1); !forced && here > max(1, t.MaxParallel) && f.now.Add(last) > f.budget.forceAt {
		f.warn(codePacing, t, fmt.Sprintf("migrate pacing needs about %s for the %d instances here (%d at a time, min_healthy_time %s), so the deadline in %s would stop the rest at once; raise -deadline",
			brief(last), here, max(1, t.MaxParallel), brief(t.MinHealthy), brief(f.budget.forceAt.Sub(f.now))))
	}
}

func (f *forecast) warnOfBatch(t *tracked) {
	if f.budget.forceAt == Never || t.workDone() {
		return
	}
	text := "the batch job would be cut short if it is still running at the deadline (" + f.offset(f.budget.forceAt) + ")"
	if t.Type == Sysbatch || (f.ForcedBatchIsLost && !f.rerunsBatch()) {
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
