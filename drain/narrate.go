package drain

import "slices"

// narrate tells each allocation's progress, cause before effect.
func (r *run) narrate(tiers []tier) {
	for _, tier := range tiers {
		for _, t := range tier.allocs {
			r.watchRerun(t)
			if r.involved[t.ID] || r.involve(t) {
				r.narrateProgress(t)
				r.findHarms(t)
			}
			r.watchDisk(t)
		}
	}
}

func (r *run) narrateProgress(t *tracked) {
	if t.hiddenAt != 0 && t.overAt == 0 && r.provedAt >= t.hiddenAt {
		r.once(Event{Kind: KindWarning, Code: codeHidden, Alloc: t.ref(), Message: r.hiddenReason()})
	}
	if t.listed && t.Unwanted && !r.finished[t.ID] {
		r.once(Event{Kind: KindStopping, Alloc: t.ref(), Message: "stopping"})
	}
	r.narrateConfirmations(t)
}

// movedUnseen reports whether Nomad's part of this drain ended an allocation
// before its list was first read. Both times are on the servers' clock.
func (r *run) movedUnseen(t *tracked) bool {
	return t.listed && t.Marked && (r.owner().adopted() || (r.early && r.node.Mark == r.ID)) &&
		r.node.DrainStarted != 0 && t.Modified >= r.node.DrainStarted
}

// involve brings an allocation into the timeline. One that ended before the
// drain and left nothing is confirmed like any other, but silently.
func (r *run) involve(t *tracked) bool {
	var text string
	earlier := false
	switch {
	case t.stays != "":
		return false
	case t.listed && !t.closed(), r.movedUnseen(t):
		text, t.moved = "must leave ("+string(t.Type)+", "+string(t.Status)+")", true
		if t.overAt != 0 {
			// Its replacement may count now.
			r.judge(t)
		}
	case r.runnerWord(t) != nil:
		text, earlier = "is over for the servers, but "+r.whyNotOver(t), !t.moved
	case t.overAt == 0 && t.hiddenAt != 0 && r.provedAt >= t.hiddenAt && (t.onRoll || r.rollTaken() || r.rollFailed()):
		text = "is on this host, but not in the servers' list"
	case t.overAt != 0 && slices.Contains(t.answers[:], Left) && r.leftSinceEnd(t):
		text, earlier = "has ended, but "+r.waitsFor(t), true
	default:
		return false
	}
	r.emit(Event{Kind: KindFound, Alloc: t.ref(), Stage: t.stage(), Message: text})
	if earlier {
		r.once(Event{Kind: KindNotice, Code: codeEndedEarlier, Alloc: t.ref(), Message: "it ended before this drain"})
	}
	return true
}

// leftSinceEnd reports whether a witness has seen a leftover since the allocation's end.
func (r *run) leftSinceEnd(t *tracked) bool {
	return slices.ContainsFunc(r.outstandingOf(t), func(item Outstanding) bool { return item.State == Left })
}

func (r *run) narrateConfirmations(t *tracked) {
	if *t.answer(Stopped) != Gone {
		return
	}
	for i, confirmation := range confirmations {
		if t.answers[i] != Gone {
			continue
		}
		text := string(confirmation)
		if confirmation == Reported {
			// The last line of an allocation says that it is done.
			if !t.confirmed() {
				continue
			}
			text = "reported: the servers say " + string(t.Status)
			if !t.listed {
				text = "reported: the servers have dropped its record"
			}
		}
		r.once(Event{Kind: KindConfirmed, Alloc: t.ref(), Confirmation: confirmation, Message: text})
	}
	for _, source := range r.sources {
		f := t.findings[source.Name]
		switch {
		case f == nil:
		case f.note != "" && f.askedAt >= t.closedAt:
			r.once(Event{Kind: KindNotice, Code: codeLimitedEvidence, Alloc: t.ref(), Source: source.Name, Message: f.note})
		case source.Advisory && f.askedAt >= t.overAt && f.describe() != "":
			r.once(Event{Kind: KindWarning, Code: codeAdvisory, Alloc: t.ref(), Source: source.Name,
				Message: source.Name + " (advisory): " + f.describe()})
		}
	}
}
