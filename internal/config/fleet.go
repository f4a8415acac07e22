package config

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/zclconf/go-cty/cty"
)

// Fleet limits how many nodes drain or reboot at once.
type Fleet struct {
	MaxConcurrent int `json:"max_concurrent"`
	// Group is the node pool if empty.
	Group string `json:"group"`
	// Namespace holds the variables.
	Namespace string        `json:"namespace"`
	SlotWait  time.Duration `json:"slot_wait"`
	Window    Window        `json:"window"`
	// AllowDowntime is as -allow-downtime on every reboot.
	AllowDowntime bool `json:"allow_downtime"`
}

// mostSlots fit in a variable on every version of Nomad.
const mostSlots = 50

var fleetName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}$`)

func checkFleetName(name string) error {
	if !fleetName.MatchString(name) {
		return fmt.Errorf("is %q; use up to 100 letters, digits, dashes and underscores", name)
	}
	return nil
}

func fleetSection(f *Fleet) section {
	return section{
		settings: map[string]setter{
			"max_concurrent": func(value cty.Value) error {
				if typed(&f.MaxConcurrent, cty.Number, "")(value) != nil || f.MaxConcurrent < 1 || f.MaxConcurrent > mostSlots {
					return fmt.Errorf("must be a whole number from 1 to %d", mostSlots)
				}
				return nil
			},
			"group": text(&f.Group, func(name string) error {
				if name == "" {
					return nil
				}
				return checkFleetName(name)
			}),
			"namespace":      text(&f.Namespace, checkFleetName),
			"allow_downtime": truth(&f.AllowDowntime),
			"slot_wait":      span(&f.SlotWait, time.Second, 7*day),
		},
		blocks: map[string]section{"window": windowSection(&f.Window)},
	}
}

func windowSection(w *Window) section {
	return section{
		settings: map[string]setter{
			"start":     text(&w.Start, checkClock),
			"end":       text(&w.End, checkClock),
			"time_zone": text(&w.Zone, checkZone),
			"days": func(value cty.Value) error {
				var names []string
				if words(&names)(value) != nil || len(names) == 0 {
					return errors.New(`must be a list of days, such as ["sat", "sun"]; leave it out for every day`)
				}
				w.Days = nil
				for _, name := range names {
					weekday, err := parseDay(name)
					if err != nil {
						return err
					}
					w.Days = append(w.Days, weekday)
				}
				return nil
			},
		},
		finish: func() error { return w.Check() },
	}
}
