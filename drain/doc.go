// Package drain holds the rules of a verified drain. It has no I/O, clock or
// goroutine: the caller feeds a [Machine] what it observed, with the time, and
// gets back the work to do.
//
// The caller's duties, for each [Work] that [Machine.Step] returns:
//
//  1. Write its state, allocations and events to the journal.
//  2. Show the events.
//  3. Run each action, and hand its [Result] to [Machine.Finish].
//  4. Step again after any input, and at Work.Wake at the latest.
package drain
