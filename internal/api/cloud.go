package api

import "time"

// Notice is one that the cloud lists for this host.
type Notice struct {
	Kind string `json:"kind"`
	// Detail is the cloud's own name for it.
	Detail string `json:"detail"`
	Action string `json:"action"`
	Stage  string `json:"stage"`
	// At is when the cloud acts, if it has said.
	At time.Time `json:"at,omitzero"`
}

// Feed is the health of one place where the cloud lists notices.
type Feed struct {
	Name string `json:"name"`
	// Up is set if the last reading worked.
	Up       bool `json:"up"`
	Failures int  `json:"failures"`
}

// CloudWatch says which cloud is watched, and whether that works.
type CloudWatch struct {
	Provider string `json:"provider"`
	Working  bool   `json:"working"`
	// ShutdownLimit is how long the cloud lets a shutdown take, in seconds, if that is known.
	ShutdownLimit float64 `json:"shutdown_limit_seconds,omitempty"`
}
