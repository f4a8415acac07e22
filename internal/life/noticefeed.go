package life

import (
	"cmp"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// passedAfter is how long a host must outlive a notice's time for the notice to count as void.
	passedAfter = 10 * time.Minute
	// rebalanceLasts bounds a recommendation, which the cloud never withdraws.
	rebalanceLasts = time.Hour
	// farOff is further than any cloud plans ahead, or is late.
	farOff = 365 * 24 * time.Hour
	// clockNoise is less than any change of a notice's time.
	clockNoise = 2 * time.Second
)

// Notices returns all that the cloud lists.
func (m *Machine) Notices() []NoticeNote { return m.mem.Notices }

// Hear takes the whole answer of one of the cloud's feeds, with the moment at which it was asked for.
// A feed that fails is not heard, so its silence withdraws nothing.
func (m *Machine) Hear(feed string, asked drain.Instant, listed []Notice) {
	if m.settings.Cloud.Provider == "" || asked < m.cloud.heardAt[feed] {
		return
	}
	m.cloud.heardAt[feed] = asked
	m.dropNotices("is over", func(n NoticeNote) bool {
		return n.Feed == feed && !slices.ContainsFunc(listed, func(other Notice) bool { return other.ID == n.ID && other.Kind == n.Kind })
	})
	for _, notice := range listed {
		m.takeNotice(NoticeNote{Notice: notice, Provider: m.settings.Cloud.Provider, Feed: feed, Stage: Noted, Boot: m.boot, SeenAt: asked, ActsAt: drain.Never})
	}
}

func (m *Machine) takeNotice(fresh NoticeNote) {
	fresh.ActsAt, fresh.Response = m.actsAt(fresh), m.responseTo(fresh)
	i := slices.IndexFunc(m.mem.Notices, func(n NoticeNote) bool { return n.key() == fresh.key() })
	if i < 0 {
		m.mem.Notices = append(m.mem.Notices, fresh)
		m.announce(fresh)
		return
	}
	n := &m.mem.Notices[i]
	if n.Boot != m.boot {
		// A cloud goes on listing an event for a while after the boot that it has caused.
		happened := ((n.Stage == Told || n.Stage == Passed) && fresh.At.Sub(n.At) <= clockNoise) || fresh.ActsAt <= m.now.At
		if *n = fresh; happened && slices.Contains([]NoticeKind{HostReboot, Maintenance, Redeploy}, n.Kind) {
			m.closeNotice(n, Passed, "has passed: the host has booted since")
		}
		return
	}
	next := *n
	next.Notice = fresh.Notice
	next.ActsAt = m.actsAt(next)
	if next.ActsAt.Sub(n.ActsAt).Abs() > clockNoise && (!next.At.Equal(n.At) || next.ActsAt.Sub(m.now.At).Abs() < farOff) {
		// A clock that is set after boot moves the time too.
		if *n = next; n.Stage == Passed && n.ActsAt > m.now.At && !m.passed(*n) {
			n.Stage = Noted
		}
		m.announce(*n)
	} else {
		// A time that only slides would cost a write to the journal at each poll.
		next.At, next.ActsAt = n.At, n.ActsAt
		*n = next
	}
}

// actsAt puts the cloud's time on the boot clock.
func (m *Machine) actsAt(n NoticeNote) drain.Instant {
	at := drain.Never
	if !n.At.IsZero() {
		// Centuries would overflow into "no time", which means now.
		at = m.now.At.Add(min(max(n.At.Sub(m.now.Wall), -farOff), farOff))
	}
	if n.Within > 0 {
		at = min(at, n.SeenAt.Add(n.Within))
	}
	if n.Begun {
		at = min(at, n.ActsAt, m.now.At)
	}
	return at
}

func (m *Machine) responseTo(n NoticeNote) Response {
	response := cmp.Or(m.settings.Cloud.Responses[n.Kind], Report)
	// What is under way may be what has just booted the host. If it is not, a shutdown follows at once.
	if response == Drain && n.Begun && n.Kind != Preemption && n.Kind != ScaleIn {
		return Ineligible
	}
	return response
}

func (m *Machine) announce(n NoticeNote) {
	when := ""
	if left := n.ActsAt.Sub(m.now.At); left <= 0 {
		when = ", whose time has come"
	} else if n.ActsAt != drain.Never {
		when = ", due in " + left.Round(time.Second).String()
	}
	m.Say(notice(codeCloudNotice, n.String()+when+"; its action is "+string(n.Response)))
}

// passed reports whether the host has outlived a notice that is still listed. Maintenance with
// no end can come long after its time, so that stands.
func (m *Machine) passed(n NoticeNote) bool {
	switch {
	case !n.At.IsZero() && m.now.Wall.Sub(n.At) >= farOff:
		return true
	case !n.Until.IsZero():
		return m.now.Wall.Sub(n.Until) > passedAfter
	case n.Kind == Preemption:
		return m.dueOrWake(n.ActsAt.Add(passedAfter))
	case n.Kind == Rebalance:
		return m.dueOrWake(n.SeenAt.Add(rebalanceLasts))
	}
	return false
}

// unheardOf reports whether a notice's time is long past, and its feed has long been silent.
func (m *Machine) unheardOf(n NoticeNote) bool {
	last := max(m.cloud.heardAt[n.Feed], m.cloud.since)
	switch {
	case n.Boot != m.boot:
	case n.ActsAt == drain.Never:
		last = max(last, n.SeenAt.Add(m.settings.Cloud.DrainTimeout))
	default:
		last = max(last, n.ActsAt)
	}
	return m.dueOrWake(last.Add(passedAfter))
}

// expireNotices ends those that no feed will withdraw.
func (m *Machine) expireNotices() {
	m.dropNotices("is dropped: the cloud is no longer watched", func(n NoticeNote) bool { return n.Provider != m.settings.Cloud.Provider })
	m.dropNotices("is dropped: the metadata service has long been silent", m.unheardOf)
	for i := range m.mem.Notices {
		if n := &m.mem.Notices[i]; n.Boot == m.boot && n.Stage != Passed && m.passed(*n) {
			m.closeNotice(n, Passed, "has passed")
		}
	}
}

func (m *Machine) closeNotice(n *NoticeNote, stage NoticeStage, how string) {
	n.Stage = stage
	m.Say(notice(codeCloudNoticeOver, n.String()+" "+how))
}

func (m *Machine) dropNotices(how string, gone func(NoticeNote) bool) {
	var kept []NoticeNote
	for _, n := range m.mem.Notices {
		if !gone(n) {
			kept = append(kept, n)
		} else if delete(m.cloud.calls, n.key()); n.Stage != Passed {
			m.closeNotice(&n, Passed, how)
		}
	}
	m.mem.Notices = kept
}
