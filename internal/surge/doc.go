// Package surge decides when a job's count is raised by one for a drain, and when it is put
// back. It has no I/O, clock or goroutine.
//
// Each job has at most one [Intent], in a store that all nodes share. It is written before the
// count is raised and removed last, so it is both the lock on the job and the record from which
// any node can finish the undo:
//
//	none -> written -> count raised -> extra healthy -> undoing -> count put back -> job at rest -> none
//
// A [Keeper] reads the intent and the job, makes at most one write, and reads again. Every write
// is a check-and-set on what was read, so one that is late, repeated or made by two nodes does no harm.
package surge
