package drain

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"
)

const (
	// A call with no leader is held for 5 s, so Nomad gets longer than that.
	nomadTimeout   = 10 * time.Second
	witnessTimeout = 5 * time.Second
	// lateResult is how long after its timeout a call is given up without a result.
	lateResult = time.Second

	firstRetry = 200 * time.Millisecond
	// Retries stay frequent in a drain, where a host may be waiting.
	longestRetry     = 2 * time.Second
	longestIdleRetry = 30 * time.Second
)

type callKey struct {
	verb           Verb
	subject, which string
}

// call is the history of one repeatable action.
type call struct {
	// issuedAt is set while it is under way.
	issuedAt, expires Instant
	doneAt            Instant
	failingSince      Instant
	failures          int
	successes         int
	err               error
	// action is the one under way.
	action *Action
}

func (m *Machine) call(key callKey) *call {
	c := m.calls[key]
	if c == nil {
		c = &call{}
		m.calls[key] = c
	}
	return c
}

// wakeAt asks for a step at a moment that has yet to come.
func (m *Machine) wakeAt(at Instant) {
	if at > m.now {
		m.work.Wake = min(m.work.Wake, at)
	}
}

// dueOrWake reports whether the moment has come, and else asks to be woken for it.
func (m *Machine) dueOrWake(at Instant) bool {
	m.wakeAt(at)
	return m.now >= at
}

func (m *Machine) busy(key callKey) bool {
	c := m.calls[key]
	return c != nil && c.issuedAt != 0
}

// expireCalls fails each call that has had no result in time.
func (m *Machine) expireCalls() {
	var expired []Action
	for _, c := range m.calls {
		if c.issuedAt != 0 && m.dueOrWake(c.expires) {
			expired = append(expired, *c.action)
		}
	}
	slices.SortFunc(expired, func(a, b Action) int {
		return cmp.Or(cmp.Compare(a.Verb, b.Verb), cmp.Compare(a.key.subject, b.key.subject), cmp.Compare(a.key.which, b.key.which))
	})
	for _, action := range expired {
		m.Finish(m.now, Result{Action: action, Err: fmt.Errorf("no answer for %s", brief(action.Timeout))})
	}
}

// forgetRequests drops the history of all but the questions, which outlive a drain.
func (m *Machine) forgetRequests() {
	maps.DeleteFunc(m.calls, func(key callKey, _ *call) bool {
		return key.verb != Read && key.verb != Watch && key.verb != Ask && (key.verb != Foresee || m.foreseeFrom == 0)
	})
}

// readyOrWake reports whether a call may go out: none is under way, and the back-off
// after a failure, or the pause after a success, is over.
func (m *Machine) readyOrWake(key callKey, pause time.Duration) bool {
	c := m.calls[key]
	switch {
	case c == nil || (c.doneAt == 0 && c.issuedAt == 0):
		return true
	case m.busy(key):
		return false
	case c.failures > 0:
		pause = m.retryPause(key, c.failures)
	}
	return m.dueOrWake(c.doneAt.Add(pause))
}

// retryPause doubles with each failure. Its jitter differs from node to node,
// so that a fleet does not retry in step.
func (m *Machine) retryPause(key callKey, failures int) time.Duration {
	longest := longestIdleRetry
	if m.run != nil {
		longest = longestRetry
	}
	pause := min(firstRetry<<min(failures-1, 10), longest)
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, m.settings.Seed, key, failures)
	return pause/2 + pause/2*time.Duration(hash.Sum32()%1000)/1000
}

func (m *Machine) issue(key callKey, action Action) {
	if action.Timeout == 0 {
		action.Timeout = nomadTimeout
	}
	action.Verb, action.At, action.key = key.verb, m.now, key
	c := m.call(key)
	c.issuedAt, c.expires, c.action = m.now, m.now.Add(action.Timeout+lateResult), &action
	m.wakeAt(c.expires)
	if m.run != nil {
		// To report silence on time.
		m.wakeAt(m.now.Add(quietFor))
	}
	m.work.Actions = append(m.work.Actions, action)
}

// settle records a result, and reports false for one that was given up on.
func (m *Machine) settle(result Result) bool {
	c := m.calls[result.Action.key]
	if c == nil || c.issuedAt != result.Action.At {
		return false
	}
	c.issuedAt, c.action, c.doneAt, c.err = 0, nil, m.now, result.Err
	since(&c.failingSince, result.Err != nil, result.Action.At)
	if result.Err != nil {
		c.failures++
	} else {
		c.failures = 0
		c.successes++
	}
	return true
}
