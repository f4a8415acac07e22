package life

import "errors"

// ErrUnconfirmed is matched when a change was sent to Nomad, and its fate is not known.
var ErrUnconfirmed = errors.New("the request was sent, but Nomad has not confirmed it")

// GaveUp is the error of a turn that began but could not be completed.
type GaveUp string

func (g GaveUp) Error() string { return string(g) }
