// Package api holds what drainhold tells others: its JSON documents, its event
// codes, and its problems.
package api

import "fmt"

// Problem is an error that says what is wrong, and how to mend it.
type Problem struct {
	// Code is set if the problem has a finding of its own.
	Code        Code
	Cause, Cure string
	// Err is what errors.Is matches. Its text is not shown.
	Err error
}

// Problemf words a cause as fmt.Errorf does.
func Problemf(format string, args ...any) Problem { return ProblemOf(fmt.Errorf(format, args...)) }

// ProblemOf takes any error but a Problem to be all cause.
func ProblemOf(err error) Problem {
	if p, ok := err.(Problem); ok { //nolint:errorlint // A wrapper's words would be lost.
		return p
	}
	return Problem{Cause: err.Error(), Err: err}
}

// Within puts words before an error's cause. Unlike fmt.Errorf it keeps the cure apart.
func Within(words string, err error) Problem {
	p := ProblemOf(err)
	p.Cause = words + ": " + p.Cause
	return p
}

// WithCure returns the problem with that cure.
func (p Problem) WithCure(cure string) Problem {
	p.Cure = cure
	return p
}

func (p Problem) Error() string {
	if p.Cure == "" {
		return p.Cause
	}
	return p.Cause + "; " + p.Cure
}

func (p Problem) Unwrap() error { return p.Err }
