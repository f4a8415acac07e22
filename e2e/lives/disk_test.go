package lives

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestADrainGoesOnWhileTheOpenJournalsDiskIsFrozen(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		l.NeedRoot("a loop mount", "mkfs.ext4", "mount", "fsfreeze")
		node, image := l.Clients[0], l.WriteFile("state.img", "")
		l.Must(os.Truncate(image, 32<<20))
		l.Must(os.MkdirAll(node.StateDir, 0o700))
		l.Must(exec.Command("mkfs.ext4", "-q", image).Run())
		if out, err := exec.Command("mount", "-o", "loop", image, node.StateDir).CombinedOutput(); err != nil {
			l.Skipf("no loop mount: %s", out)
		}
		allocs := node.Place(logs, lab.Job{Name: "web"})
		agent := startAgent(l, node)

		thaw := sync.OnceValue(exec.Command("fsfreeze", "-u", node.StateDir).Run)
		defer thaw() //nolint:errcheck // The first call is checked.
		l.Must(exec.Command("fsfreeze", "-f", node.StateDir).Run())
		result := node.Drainhold("drain", "-timeout", "40s")
		if lab.WantText(l, result.Stdout, "cannot write the journal"); result.ExitCode != 0 {
			l.Errorf("the drain exits %d", result.ExitCode)
		}
		wantDrained(l, allocs)

		l.Must(thaw())
		l.Within(30*time.Second, "the journal to catch up", func() bool { return !strings.Contains(node.Drainhold("status").Stdout, "journal") })
		agent.Signal(syscall.SIGKILL)
		l.Eventually("the agent to die", func() bool { return !agent.Running() })
		lab.WantText(l, node.Drainhold("report").Stdout, "clear")
	})
}

func TestAnAgentWhoseJournalHungAtItsStartReadsItOnceItAnswers(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		node := l.Clients[0]
		drainForBoot(l, node)
		newBoot(l)
		// Opening a pipe that has no writer hangs.
		path := filepath.Join(node.StateDir, "journal.db")
		l.Must(os.Rename(path, path+".real"))
		l.Must(syscall.Mkfifo(path, 0o600))
		l.Must(os.Link(path, path+".pipe"))
		node.StartDrainhold("agent").WaitLine("was not read at the start")

		l.Must(os.Rename(path+".real", path))
		l.Must(os.WriteFile(path+".pipe", nil, 0))
		l.Eventually("the node's return", node.Eligible)
	})
}
