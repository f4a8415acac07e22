package metrics

import "github.com/drainhold/drainhold/internal/api"

func (s scrape) roll(roll api.FleetSlots) {
	gone, paused := map[string]float64{}, map[string]bool{}
	for _, slot := range roll.Slots {
		gone[slot.Group] += truth(slot.Gone())
	}
	for _, pause := range roll.Pauses {
		paused[pause.Group] = true
	}
	for group, count := range gone {
		s.gauge("fleet_slots_gone", "A group's slots whose nodes are gone.", count, "group", group)
	}
	for group := range paused {
		s.gauge("fleet_paused", "1 for each group whose roll is paused.", 1, "group", group)
	}
}
