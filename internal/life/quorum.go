package life

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

const (
	// quorumWait lets a server that has just come back get its vote again.
	quorumWait  = 2 * time.Minute
	quorumRetry = 2 * time.Second
)

// ServersGroup has one slot, which a server's reboot takes beside its own group's.
// No setting and no node pool can have this name.
const ServersGroup = "~servers"

// Quorum is the state of the servers of a system in which this host has a vote.
type Quorum struct {
	// System is "Nomad" or "Consul".
	System           string
	Voters, OthersUp int
	Down             []string
}

// Lone reports whether this host is all of the system's servers.
func (q Quorum) Lone() bool { return q.OthersUp+len(q.Down) == 0 }

// danger says how this host's reboot would cost the system its leader, if it would.
func (q Quorum) danger() string {
	need := q.Voters/2 + 1
	if q.OthersUp >= need {
		return ""
	}
	text := fmt.Sprintf("this host is one of %d %s servers, whose quorum of %d would be lost: only %d other(s) are up", q.Voters, q.System, need, q.OthersUp)
	if len(q.Down) > 0 {
		text += ", and not " + strings.Join(q.Down, ", ")
	}
	return text
}

func (t *turn) refuseLone(quorums []Quorum) error {
	for _, q := range quorums {
		if q.Lone() && !t.e.ask.Terms.AllowDowntime {
			return GaveUp("this host is the only " + q.System + " server, so the cluster has none while it reboots; nothing was stopped; to accept that, use -allow-downtime or set fleet.allow_downtime")
		}
	}
	return nil
}

// serversKnown finds out whether the reboot needs the servers' slot. One that is down
// is no reason to refuse yet: it may be taking its own turn.
func (t *turn) serversKnown() (bool, error) {
	result, ok, err := t.query(t.e, Action{Verb: ReadQuorums})
	t.server = len(result.Quorums) > 0
	return ok, cmp.Or(err, t.refuseLone(result.Quorums))
}

// serversNoted is serversKnown for a notice, which nothing refuses.
func (t *turn) serversNoted() (bool, error) {
	result, ok, err := t.query(t.e, Action{Verb: ReadQuorums})
	t.server = len(result.Quorums) > 0
	return ok || err != nil, nil
}

// quorumDanger says why the other servers may not be able to do without this one. A lone one has none to wait for.
func quorumDanger(result Result) (danger string) {
	if result.Err != nil {
		danger = "the servers' quorum cannot be checked: " + result.Err.Error()
	}
	for _, q := range result.Quorums {
		if !q.Lone() {
			danger = cmp.Or(danger, q.danger())
		}
	}
	return danger
}

// quorumKept waits until the other servers can do without this one.
func (t *turn) quorumKept() (bool, error) {
	if !t.server {
		return true, nil
	}
	for {
		result, ok := t.ask(&t.e.asker, Action{Verb: ReadQuorums})
		if err := t.refuseLone(result.Quorums); !ok || err != nil {
			return false, err
		}
		danger := quorumDanger(result)
		switch {
		case danger == "":
			return true, nil
		case t.ShuttingDown() || t.now.At.Sub(t.e.since) >= min(quorumWait, t.SlotWait):
			return false, GaveUp(danger)
		}
		t.tell(codeQuorumWait, "waiting: "+danger)
		t.pause(&t.e.asker, quorumRetry)
	}
}
