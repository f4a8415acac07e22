package view

import (
	"fmt"

	"github.com/drainhold/drainhold/internal/api"
)

// RebootPreview gives a reboot's dry run as text. Its last line says whether it would go ahead.
func RebootPreview(preview api.RebootPreview) string {
	var p page
	p.plan(preview.Preview)
	if len(preview.Steps) > 0 {
		p.heading("steps, which a dry run does not run")
	}
	for _, step := range preview.Steps {
		p.say(fmt.Sprintf("  %-13s  ", step.When), fmt.Sprintf("%s: %s, for up to %s", step.Name, step.Program, span(step.Timeout)))
	}
	p.add("")
	end := "the reboot would begin now"
	for _, obstacle := range preview.Obstacles {
		if end = "the reboot would wait first"; obstacle.Refuses {
			p.say("refused: ", obstacle.Message)
		} else {
			p.say("waits: ", obstacle.Message)
		}
	}
	if preview.Refused {
		end = "the reboot would be refused"
	}
	p.add(end + "; nothing was changed")
	return p.String()
}

func (p *page) steps(results []api.StepResult) {
	if len(results) > 0 {
		p.heading("steps")
	}
	for _, step := range results {
		p.say(fmt.Sprintf("  %-13s %6s  ", step.When, span(step.Seconds)), step.Message)
	}
}
