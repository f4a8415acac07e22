package surge

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// A leader that fails between a scaling's writes answers with an error, and leaves a version without its event.
func TestARaiseThatNothingExplainsIsNotLeftInSilence(t *testing.T) {
	reading := Reading{
		Intent: Intent{ID: "i", Node: "n", Namespace: "default", Job: "it's $HOME", Group: web, From: 1, Created: 1, Index: 1},
		Job: Job{Created: 1, Index: 2, Deployment: Succeeded, Groups: map[string]Group{web: {Count: 2}},
			Versions: []Version{{Number: 1, Stable: true}, {Number: 0, Stable: true}}},
	}
	var keeper Keeper
	var said []drain.Event
	for now := drain.Instant(time.Second); reading.Intent.exists() && now.Sub(0) < time.Minute; now = now.Add(tick) {
		work := keeper.Step(Input{Now: now, Node: "n", Resident: true})
		said = append(said, work.Events...)
		for _, action := range work.Actions {
			if action.Verb == Swap {
				reading.Intent = action.New
			}
			keeper.Finish(now, Result{Action: action, Done: true, Intents: []Intent{reading.Intent}, Reading: reading})
		}
	}
	const cure = `nomad job scale -namespace default 'it'\''s $HOME' 'web' 1`
	if len(said) != 1 || said[0].Code != codeSurgeOvertaken || !strings.Contains(said[0].Message, cure) {
		t.Errorf("want one warning with %s, got %+v", cure, said)
	}
}

// A job's parts are read one after another, so an intent can be removed just as its undo's deployment begins.
func TestTheDeploymentOfAnEarlierUndoIsWaitedFor(t *testing.T) {
	job := Job{Created: 1, Index: 3, Deployment: Active, Groups: map[string]Group{web: {OptedIn: true, Count: 2}},
		Versions: []Version{{Number: 2, Scaled: web, Mark: Intent{ID: "i"}.lowerMark()}}}
	ref := drain.Ref{Namespace: "default", Job: "shop", Group: web}
	const endsAt = drain.Instant(10 * time.Second)
	var keeper Keeper
	for now := drain.Instant(time.Second); now.Sub(0) < time.Minute; now = now.Add(tick) {
		if now >= endsAt {
			job.Deployment = Succeeded
		}
		work := keeper.Step(Input{Now: now, Node: "n", Drain: "d", Needs: map[drain.Ref]drain.SurgeNeed{ref: drain.SurgeStart}})
		if obstacle := work.Surges[ref].Obstacle; obstacle != "" {
			t.Fatalf("given up: %s", obstacle)
		}
		for _, action := range work.Actions {
			if action.Verb == Swap {
				if now < endsAt {
					t.Error("the surge began during the deployment")
				}
				return
			}
			keeper.Finish(now, Result{Action: action, Reading: Reading{Job: job}})
		}
	}
	t.Error("the surge never began")
}
