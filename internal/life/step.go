package life

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// PutOffStatus is the exit status with which a step asks a reboot to come back later: EX_TEMPFAIL.
	PutOffStatus = 75
	// stepOverrun is how long after its timeout systemd gets to say that a step has ended.
	stepOverrun = time.Minute
	// A step is looked at after a tenth of its time so far, within these.
	firstStepLook = 100 * time.Millisecond
	lastStepLook  = 2 * time.Second
)

// When is a step's place in the node's life.
type When string

// The places, in order.
const (
	BeforeDrain  When = "before_drain"
	BeforeReboot When = "before_reboot"
	AfterReturn  When = "after_return"
)

// Step is a command of the operator's.
type Step struct {
	Name    string            `json:"name"`
	When    When              `json:"when"`
	Command []string          `json:"command"`
	Env     map[string]string `json:"env"`
	Timeout time.Duration     `json:"timeout"`
	// Distrust, if set, says who else could have written its settings.
	Distrust string `json:"distrust"`
}

// TokenVariables are those that a step never has in its environment.
func TokenVariables() []string {
	return []string{"NOMAD_TOKEN", "NOMAD_HTTP_AUTH", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE", "CONSUL_HTTP_AUTH", "VAULT_TOKEN"}
}

// StepRun is a step that may have been started, and whose end is not yet on record.
type StepRun struct {
	Name string `json:"name"`
	When When   `json:"when"`
	Unit string `json:"unit"`
	// Outing is the [StepsNote.Outing] for which it runs.
	Outing    string        `json:"outing"`
	Boot      string        `json:"boot"`
	Began     drain.Instant `json:"began"`
	StartedAt time.Time     `json:"started_at"`
	Timeout   time.Duration `json:"timeout"`
}

// UnitState is what systemd says of a step's unit.
type UnitState struct {
	// Gone is set if there is no such unit, or it was stopped before it had a result.
	Gone, Running, TimedOut bool
	// Status is the program's exit status, unless Signal has ended it.
	Status, Signal int
	// Took is zero if systemd does not know.
	Took time.Duration
}

// The outcomes of a step.
const (
	StepOK       = "ok"
	StepFailed   = "failed"
	StepTimedOut = "timed_out"
	StepPutOff   = "put_off"
	StepNotRun   = "not_run"
)

// StepResult is how a step ended.
type StepResult struct {
	Name    string `json:"name"`
	When    When   `json:"when"`
	Outcome string `json:"outcome"`
	Message string `json:"message"`
	// Unit is empty for a step that was not run, and Status nil for one that did not exit.
	Unit      string    `json:"unit,omitempty"`
	Status    *int      `json:"status,omitempty"`
	StartedAt time.Time `json:"started_at"`
	Seconds   float64   `json:"seconds"`
}

// stepRunner sees one step at a time through its unit. Only the process that noted a step
// starts it. One that finds the note after a restart only looks, so no step runs twice.
type stepRunner struct {
	asker
	// unstarted is set until systemd has taken the unit, and notedAt is the step in which its note was written.
	unstarted *Step
	notedAt   int
	// doubted is set once a request to start it may have arrived.
	doubted bool
}

func (r StepRun) exists() bool { return r.Unit != "" }

func (r StepRun) String() string { return fmt.Sprintf("step %q", r.Name) }

// stepUnderWay reports whether the next step has to wait.
func (m *Machine) stepUnderWay() bool { return m.mem.Steps.Running.exists() || m.mem.Steps.Spent != "" }

// startStep notes the intent. The unit is asked for once that is on the disk.
func (m *Machine) startStep(step Step) {
	note := &m.mem.Steps
	note.Done = append(slices.Clone(note.Done), step.Name)
	note.Running = StepRun{
		Name: step.Name, When: step.When, Unit: "drainhold-step-" + step.Name + "-" + note.Outing, Outing: note.Outing,
		Boot: m.boot, Began: m.now.At, StartedAt: m.now.Wall, Timeout: step.Timeout,
	}
	if note.PutOffs > 0 {
		note.Running.Unit += fmt.Sprint("-", note.PutOffs+1)
	}
	note.Running.Unit += ".service"
	step.Env = m.stepEnvironment(step)
	m.runner = stepRunner{unstarted: &step, notedAt: m.steps}
	m.Say(notice(codeStepStarted, fmt.Sprintf("running %s (%s) for up to %s; its output is in `journalctl -u %s`", note.Running, step.When, step.Timeout, note.Running.Unit)))
	m.stepAgain()
}

func (m *Machine) stepEnvironment(step Step) map[string]string {
	node, _ := m.rules.Node()
	note := m.mem.Steps
	env := map[string]string{
		"DRAINHOLD_NODE_ID": m.nodeID, "DRAINHOLD_NODE_NAME": node.Name, "DRAINHOLD_DRAIN_ID": note.Outing, "DRAINHOLD_CAUSE": string(note.Cause),
		"DRAINHOLD_STEP": step.Name, "DRAINHOLD_WHEN": string(step.When), "DRAINHOLD_REBOOTED": fmt.Sprint(note.Boot != m.boot),
	}
	maps.Copy(env, step.Env)
	return env
}

// watchStep starts the step that has been noted, waits for its end, and then has its unit removed.
func (m *Machine) watchStep() {
	note := &m.mem.Steps
	switch run := note.Running; {
	case run.exists() && run.Boot != m.boot:
		m.endStep(StepFailed, "was cut off: the host went down", UnitState{Gone: true})
	case run.exists() && m.runner.unstarted != nil:
		m.launchStep(run)
	case run.exists():
		m.lookAtStep(run)
	case note.Spent != "":
		if _, ok := m.ask(&m.runner.asker, Action{Verb: RemoveStep, Unit: note.Spent}); ok {
			note.Spent = ""
			m.stepAgain()
		}
	}
}

func (m *Machine) launchStep(run StepRun) {
	r := &m.runner
	switch {
	case m.steps <= r.notedAt:
		m.stepAgain()
		return
	case m.diskErr != nil && r.call == nil && !r.doubted:
		m.endStep(StepNotRun, "was not run, since a crash could then run it twice: "+m.diskErr.Error(), UnitState{Gone: true})
		return
	}
	result, ok := m.ask(&r.asker, Action{Verb: StartStep, Unit: run.Unit, Step: *r.unstarted})
	switch {
	case !ok:
	case result.Final && !r.doubted:
		m.endStep(StepNotRun, "was refused: "+result.Err.Error(), UnitState{Gone: true})
	case result.Err != nil && m.now.At.Sub(run.Began) < callTimeout:
		// A unit of that name is never started twice.
		r.doubted = true
		m.pause(&r.asker, time.Second)
	default:
		r.unstarted = nil
		m.pause(&r.asker, firstStepLook)
	}
}

func (m *Machine) lookAtStep(run StepRun) {
	result, ok := m.ask(&m.runner.asker, Action{Verb: InspectStep, Unit: run.Unit})
	unit, age := result.Unit, m.now.At.Sub(run.Began)
	switch overdue := age > run.Timeout+stepOverrun; {
	case !ok:
	case (result.Err != nil || unit.Running) && !overdue:
		m.pause(&m.runner.asker, min(max(age/10, firstStepLook), lastStepLook))
	case result.Err != nil:
		m.endStep(StepFailed, "has no known result: "+result.Err.Error(), UnitState{Running: true})
	case unit.Running || unit.TimedOut:
		m.endStep(StepTimedOut, fmt.Sprintf("did not end within its timeout of %s", run.Timeout), unit)
	case unit.Gone:
		m.endStep(StepFailed, "has no result: its unit was stopped, or never started", unit)
	case unit.Signal != 0:
		m.endStep(StepFailed, fmt.Sprintf("was ended by signal %d", unit.Signal), unit)
	case unit.Status == 0:
		m.endStep(StepOK, "succeeded", unit)
	case unit.Status == PutOffStatus && run.When == BeforeDrain && m.rebootHasOuting() && !m.draining():
		m.endStep(StepPutOff, "has put the reboot off", unit)
	default:
		m.endStep(StepFailed, fmt.Sprintf("failed with exit status %d", unit.Status), unit)
	}
}

// endStep puts the running step's result on record. What completes "step NAME".
func (m *Machine) endStep(outcome, what string, unit UnitState) {
	note := &m.mem.Steps
	run := note.Running
	result := StepResult{Name: run.Name, When: run.When, Outcome: outcome, Message: run.String() + " " + what, StartedAt: run.StartedAt}
	if outcome != StepNotRun {
		if result.Unit = run.Unit; outcome != StepOK {
			result.Message += "; see `journalctl -u " + run.Unit + "`"
		}
	}
	if outcome != StepNotRun && run.Boot == m.boot {
		note.Spent = run.Unit
	}
	if !unit.Gone {
		if unit.Took == 0 {
			unit.Took = m.now.At.Sub(run.Began)
		}
		if result.Seconds = unit.Took.Round(time.Millisecond).Seconds(); !unit.Running && !unit.TimedOut && unit.Signal == 0 {
			result.Status = &unit.Status
		}
	}
	note.Running, m.runner = StepRun{}, stepRunner{}
	if run.Outing == note.Outing && run.When != AfterReturn {
		if note.Owed = note.Owed || outcome == StepOK; outcome != StepOK {
			note.Objection = &result
		}
	}
	m.tellStep(result)
	m.stepAgain()
}

func (m *Machine) tellStep(result StepResult) {
	// Of a step that is put off again and again, the last result is kept.
	earlier := slices.DeleteFunc(slices.Clone(m.mem.Steps.Unfiled), func(r StepResult) bool { return r.Name == result.Name })
	m.mem.Steps.Unfiled = append(earlier, result)
	switch result.Outcome {
	case StepOK:
		m.Say(notice(codeStepDone, fmt.Sprintf("%s in %.1fs", result.Message, result.Seconds)))
	case StepPutOff:
		m.Say(notice(codeStepPutOff, result.Message))
	default:
		m.Say(warning(codeStepFailed, result.Message))
	}
}
