package drain

func (a Alloc) keepsData() bool {
	return (a.MigratesDisk || a.StickyDisk) && (a.Type == Service || a.Type == Batch)
}

const stickyOnly = "its ephemeral disk is sticky but does not migrate, so on another node it starts with an empty one"

// diskRisk says why an allocation's disk may not survive a move that is meant to keep it.
func (m *Machine) diskRisk(t *tracked) string {
	for _, source := range m.sources {
		switch hazard := m.witnesses[source.Name].hazard; {
		case hazard == "":
		case t.keepsData() && t.MigratesDisk:
			return "its ephemeral disk may be deleted before its replacement has fetched it: " + hazard
		case t.Type == System && (t.StickyDisk || t.MigratesDisk):
			return "its ephemeral disk may be deleted before the node is back: " + hazard
		}
	}
	return ""
}

// watchDisk says what may happen, or has happened, to the data on an ephemeral disk.
func (r *run) watchDisk(t *tracked) {
	if risk := r.diskRisk(t); risk != "" && t.overAt == 0 && r.involved[t.ID] && r.kept[t.ID] == "" {
		r.once(Event{Kind: KindWarning, Code: codeDiskAtRisk, Alloc: t.ref(), Message: risk})
	}
	if loss := r.diskLoss(t); loss != "" {
		r.harm(t, codeDiskLost, loss)
	}
}

func (r *run) diskLoss(t *tracked) string {
	switch {
	case !t.keepsData() || t.overAt == 0:
		return ""
	case t.Status == Failed && t.listed && !t.Unwanted && t.Next == "" && t.onRoll && (t.Type == Service || t.Rescheduling):
		return "it failed and has no replacement yet; one that Nomad places later can get its ephemeral disk only from this node"
	case !r.involved[t.ID]:
		return ""
	}
	for _, source := range r.sources {
		if f := t.findings[source.Name]; f != nil && f.loss != "" {
			return f.loss
		}
	}
	switch {
	case r.said[topic{kind: KindNotice, code: codeEndedEarlier, alloc: t.ID}]:
	case t.Next != "" && !t.MigratesDisk:
		return stickyOnly
	case t.Next != "":
	case t.collected && (t.Marked || !t.Unwanted) && !t.ended():
		return "the servers dropped its record before its end, so no replacement can fetch its ephemeral disk"
	case r.harmed(t, codeNoReplacement) || r.harmed(t, codeBatchCutShort):
		return "its ephemeral disk stays on this node, and a replacement that is placed later starts with an empty one"
	}
	return ""
}
