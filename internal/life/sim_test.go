package life_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

var (
	seeds    = flag.Int("seeds", 300, "how many lives to simulate")
	onlySeed = flag.Int("seed", -1, "print this one's transcript")
)

// world is three hosts and their servers. All chance comes from its seed.
type world struct {
	rand  *rand.Rand
	now   time.Duration
	queue []timer
	hosts []*host
	slots variables
	// servers makes the hosts the three servers, with slots for all at once. keeps lets work stay.
	servers, keeps bool
	// clouds has notices given.
	clouds bool
	// rolls has the roll paused, and dropsPauses loses every pause that a node writes.
	rolls, dropsPauses bool
	// stepping gives the hosts steps.
	stepping bool

	index              uint64
	placed, boots, ids int
	// slowest bounds an answer's way back. outage cuts the servers off, and calm ends all faults.
	slowest      time.Duration
	outage, calm bool

	lines  []string
	seen   map[string]int
	broken string
}

type timer struct {
	at time.Duration
	do func()
}

func (w *world) wall() time.Time { return time.Unix(1e9, 0).UTC().Add(w.now) }

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) within(d time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(d)))
}

func (w *world) newID() string { w.ids++; return fmt.Sprint("d", w.ids) }

func (w *world) after(d time.Duration, do func()) {
	i, _ := slices.BinarySearchFunc(w.queue, w.now+d+1, func(t timer, at time.Duration) int { return cmp.Compare(t.at, at) })
	w.queue = slices.Insert(w.queue, i, timer{w.now + d, do})
}

func (w *world) run(d time.Duration) {
	end := w.now + d
	for steps := 0; len(w.queue) > 0 && w.queue[0].at <= end && w.broken == ""; steps++ {
		next := w.queue[0]
		w.queue, w.now = w.queue[1:], next.at
		next.do()
		if w.judgeSlots(); steps > 100_000 {
			w.broken = "the machines never rest"
		}
	}
	w.now = end
}

func (h *host) breaks(rule string) {
	if h.broken == "" {
		h.log("BROKEN: %s", rule)
		h.broken = rule
	}
}

func (w *world) addHost(id string) *host {
	h := &host{world: w, record: record{node: drain.Node{ID: id, Name: id, Eligible: true}, pinned: w.chance(0.4), cramped: w.keeps && w.chance(0.5)}, disk: journal{Allocs: map[string]drain.Alloc{}}}
	w.hosts = append(w.hosts, h)
	h.powerOn()
	var poll func()
	poll = func() { h.watch(); w.after(45*time.Second, poll) }
	poll()
	h.pollCloud()
	return h
}

func simulate(seed int, seen map[string]int) *world {
	w := &world{rand: rand.New(rand.NewPCG(uint64(seed), 0)), seen: seen, slots: variables{}, servers: seed%5 == 4, keeps: seed%3 != 0, clouds: seed%7 < 3}
	w.rolls = seed%11 < 4
	w.stepping = seed%13 < 5
	w.slowest = []time.Duration{50 * time.Millisecond, 3 * time.Second}[seed%2]
	for _, id := range []string{"a", "b", "c"} {
		w.addHost(id)
	}
	w.run(10 * time.Second)
	h := w.hosts[0]
	for range 40 {
		// Trouble mostly comes to the host that had the last, and soon after it.
		if w.chance(0.25) {
			h = w.hosts[w.rand.IntN(len(w.hosts))]
		}
		if h.disturb(); !w.outage && w.chance(0.03) {
			w.outage = true
			w.after(w.within(20*time.Second), func() { w.outage = false })
		}
		w.run(w.within([]time.Duration{time.Second, 5 * time.Second, 40 * time.Second}[w.rand.IntN(3)]))
	}

	w.calm = true
	for _, h := range w.hosts {
		h.pinned = false
		h.schedule()
	}
	w.run(20 * time.Minute)
	for _, h := range w.hosts {
		h.judgeReturn()
		h.resume()
	}
	w.run(5 * time.Minute)
	for _, h := range w.hosts {
		h.judgeEnd()
		h.judgeStepsEnd()
	}
	return w
}

func TestSimulatedLivesKeepTheSafetyRules(t *testing.T) {
	seen := map[string]int{}
	if *onlySeed >= 0 {
		t.Fatal(strings.Join(simulate(*onlySeed, seen).lines, "\n"))
	}
	// The race detector slows the rules tenfold, and they have no goroutine.
	info, ok := debug.ReadBuildInfo()
	few := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if few {
		*seeds /= 10
	}
	for seed := range *seeds {
		if w := simulate(seed, seen); w.broken != "" {
			t.Errorf("%s; see -seed %d", w.broken, seed)
			if seen["broken"]++; seen["broken"] == 5 {
				return
			}
		}
	}
	for _, code := range []string{
		"judged", "returned", "stays_out", "reboot", "turn_given_up", "slot_wait", "shutdown_cancelled", "node_forgotten", "system_job_replaced",
		"stayed", "stayed_back", "quorum_wait", "roll_paused", "held by a pause", "cloud_told", "cloud_ineligible", "cloud_overruled", "cloud_notice_over",
		"step_done", "step_failed", "step_put_off", "recheck", "not_waiting",
	} {
		if seen[code] == 0 && !few {
			t.Errorf("no life came to %s", code)
		}
	}
	t.Logf("%d lives of three nodes; the final state of %d nodes was beyond doubt", *seeds, seen["judged"])
}

func TestTheSimulatorNoticesWhenACureIsTakenOut(t *testing.T) {
	for name, c := range map[string]struct{ file, cure, without, rule string }{
		"an operator's drain that joins a reboot keeps the node out": {
			"../../drain/join.go", "q.ResumeAfterBoot && (later.ResumeAfterBoot || later.Shutdown)", "q.ResumeAfterBoot || later.ResumeAfterBoot", "against an operator's wish",
		},
		"the delay lock lets go of a shutdown that was called off": {
			"shutdown.go", "state.ID == ticket.DrainID && m.ShuttingDown()", "state.ID == ticket.DrainID", "a shutdown did not end on time",
		},
		"a fence that someone has undone and made again is theirs": {
			"../../drain/fence.go", "&& others <= 0", "&& others <= 9", "against an operator's wish",
		},
		"systemd's silence calls no shutdown off": {
			"shutdown.go", "case host.Err != nil || host.GoingDown:", "case host.GoingDown:", "a real shutdown was taken for called off",
		},
		"the cloud is told only when the node is clear": {
			"noticetell.go", " && m.rules.Snapshot(m.now.At).Clear", "", "before the node was clear",
		},
		"a drain stops a return that is under way": {
			"phase.go", "case m.draining():", "case m.returning.call != nil:\nreturn Returning\ncase m.draining():", "made eligible during a drain",
		},
	} {
		t.Run(name, func(t *testing.T) {
			source, err := os.ReadFile(c.file)
			if err != nil || strings.Count(string(source), c.cure) != 1 {
				t.Fatalf("%s does not have the cure once: %v", c.file, err)
			}
			path, _ := filepath.Abs(c.file)
			changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
			replace, _ := json.Marshal(map[string]map[string]string{"Replace": {path: changed}})
			if err := cmp.Or(os.WriteFile(changed, []byte(strings.Replace(string(source), c.cure, c.without, 1)), 0o600), os.WriteFile(overlay, replace, 0o600)); err != nil {
				t.Fatal(err)
			}
			out, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet", "off", "-run", "SafetyRules$", ".", "-seeds", "1000").CombinedOutput()
			if t.Logf("%s", out); !strings.Contains(string(out), c.rule) {
				t.Errorf("want a seed that breaks the rule %q", c.rule)
			}
		})
	}
}
