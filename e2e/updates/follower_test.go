package updates

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
	"github.com/drainhold/drainhold/internal/journal"
)

// wantWholeStory requires that a follower printed all that the journal has of its drain, once.
func wantWholeStory(l *lab.Lab, node *lab.Client, follower *lab.Process, allocIDs ...string) {
	l.Helper()
	shown := observer.ParseTimeline(l, follower.Wait().WantExit(0).Stdout)
	observer.Observer{Lab: l, Node: node}.WantClear(shown.Last().Time)
	j, err := journal.Peek(node.StateDir)
	l.Must(err)
	defer j.Close()
	kept := observer.Timeline(j.Events(0, 10000)).Of(shown.Last().Drain)
	if flaws := shown.Flaws(allocIDs...); len(flaws) > 0 || !shown.Equal(kept) {
		l.Errorf("flaws %q; the follower printed\n%sand the journal has\n%s", flaws, shown, kept)
	}
}

func TestAStoppedFollowerMissesNothingAndDoesNotHoldTheDrainUp(t *testing.T) {
	lab.Run(t, plain, func(l *lab.Lab) {
		node := l.Clients[0]
		web := node.Place(stubbornJob("web"))[0]
		agent := startAgent(node)
		follower := node.StartDrainhold("drain", "-json", "-force")
		follower.WaitLine(`"kind":"stopping"`)

		follower.Freeze()
		frozen := time.Now()
		killTask(l, web.ID)
		agent.WaitLine("clear: 1 allocation")
		// Longer than a follower waits for a silent agent.
		time.Sleep(time.Until(frozen.Add(11 * time.Second)))
		follower.Thaw()

		wantWholeStory(l, node, follower, web.ID)
	})
}

func TestAFollowerGoesOnByNumberAfterItsAgentIsKilled(t *testing.T) {
	lab.Run(t, plain, func(l *lab.Lab) {
		node := l.Clients[0]
		agent := startAgent(node)
		begin := func(job string) (*lab.Process, string) {
			node.Drainhold("resume").WantExit(0)
			alloc := node.Place(stubbornJob(job))[0]
			follower := node.StartDrainhold("drain", "-json", "-force", "-timeout", "1m")
			follower.WaitLine(`"kind":"stopping"`)
			return follower, alloc.ID
		}
		// A follower that found no agent would become it.
		restartAgent := func(follower *lab.Process, meanwhile func()) {
			follower.Freeze()
			agent.Kill()
			meanwhile()
			agent.Start()
			agent.WaitLine("the agent has started")
			follower.Thaw()
		}

		follower, alloc := begin("restarted")
		restartAgent(follower, func() {})
		killTask(l, alloc)
		wantWholeStory(l, node, follower, alloc)

		// A failing disk loses the newest events, so their numbers are given out again.
		follower, alloc = begin("rolled-back")
		path := filepath.Join(node.StateDir, "journal.db")
		agent.Freeze()
		older, err := os.ReadFile(path)
		l.Must(err)
		agent.Thaw()
		for reloads := 1; reloads <= 20; reloads++ {
			agent.Signal(syscall.SIGHUP)
			l.Eventually("the reload", func() bool { return strings.Count(agent.Stderr(), "was reloaded") >= reloads })
		}
		l.Eventually("the follower to catch up", func() bool { return strings.Count(follower.Stdout(), "was reloaded") == 20 })
		restartAgent(follower, func() { l.Must(os.WriteFile(path, older, 0o600)) })
		killTask(l, alloc)
		verdict := observer.ParseTimeline(l, follower.Wait().WantExit(0).Stdout).Last()
		observer.Observer{Lab: l, Node: node}.WantClear(verdict.Time)

		follower, alloc = begin("taken-over")
		agent.Kill()
		killTask(l, alloc)
		wantWholeStory(l, node, follower, alloc)
	})
}

func TestADamagedJournalIsSetAsideAndTheDrainStillWorks(t *testing.T) {
	lab.Run(t, plain, func(l *lab.Lab) {
		node, webhook := l.Clients[0], observer.NewWebhook(l, "127.0.0.1")
		node.Configure(webhook.HCL())
		node.Place(slowJob("web", 0))
		agent := startAgent(node)
		before := webhook.Await(1, func(e drain.Event) bool { return e.Code == "in_service" })
		agent.Stop()

		path := filepath.Join(node.StateDir, "journal.db")
		damaged, err := os.ReadFile(path)
		l.Must(err)
		copy(damaged, bytes.Repeat([]byte("damage"), 4096))
		l.Must(os.WriteFile(path, damaged, 0o600))
		agent.Start()
		agent.WaitLine("the agent has started")
		wantWholeStory(l, node, node.StartDrainhold("drain", "-json", "-force"))

		aside, _ := filepath.Glob(path + ".damaged-*")
		if len(aside) != 1 {
			l.Fatalf("want one journal set aside, got %q", aside)
		}
		if kept, err := os.ReadFile(aside[0]); err != nil || !bytes.Equal(kept, damaged) {
			l.Errorf("%s is not the damaged journal: %v", aside[0], err)
		}
		// The numbers start again, and the IDs tell the events apart.
		l.Eventually("the verdict at the webhook", func() bool { return webhook.Timeline().Last().Verdict != nil })
		if first := webhook.Timeline()[len(before)]; first.Seq != 1 || first.Code != "journal_damaged" || !strings.Contains(first.Message, aside[0]) {
			l.Errorf("the new journal begins with %+v", first)
		}
	})
}
