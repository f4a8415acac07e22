// Package life holds the rules of the node's life: everything around a drain. Like
// package drain, whose [drain.Machine] it steps, it has no I/O, clock or goroutine.
//
//	in service -> at a gate -> draining -> out -> going down -> returning -> in service
//	                  |           |         |         |
//	                  +------- called off --+---------+--> returning, if the drain was ours
//
// A [Cause] wants the node out of service: an operator, a reboot, the host's
// shutdown or a cloud's [Notice]. Several can be open at once, and the node returns only when none is.
// A gate makes a command wait, or refuses it: the maintenance window, room on other
// nodes, a fleet slot, the servers' quorum. A shutdown cannot be put off, so it meets no gate,
// and a notice waits only for a slot, and only while it can spare the time.
//
// The caller owns one [Machine]. It calls [Machine.Advance] with the time, hands
// in whatever has happened, and calls [Machine.Step]. Then it writes the [Work] to
// the journal, shows its events, and only then runs its actions.
package life
