package api

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

// RebootPreview is what `drainhold reboot -dry-run -json` prints: a drain's dry run, and more.
type RebootPreview struct {
	drain.Preview
	// Refused is set if any obstacle refuses.
	Refused   bool          `json:"refused"`
	Obstacles []Obstacle    `json:"obstacles"`
	Steps     []PlannedStep `json:"steps"`
}

// Obstacle is a gate at which a reboot would wait, or be refused.
type Obstacle struct {
	Gate    string `json:"gate"`
	Refuses bool   `json:"refuses"`
	Message string `json:"message"`
}

// PlannedStep leaves the arguments and the environment out, which may hold secrets.
type PlannedStep struct {
	Name    string  `json:"name"`
	When    string  `json:"when"`
	Program string  `json:"program"`
	Timeout float64 `json:"timeout_seconds"`
}

// StepResult is how one of the operator's steps ended.
type StepResult struct {
	Name string `json:"name"`
	When string `json:"when"`
	// Outcome is ok, failed, timed_out, put_off or not_run.
	Outcome    string    `json:"outcome"`
	Message    string    `json:"message"`
	Unit       string    `json:"unit,omitempty"`
	ExitStatus *int      `json:"exit_status,omitempty"`
	StartedAt  time.Time `json:"started_at"`
	Seconds    float64   `json:"seconds"`
}
