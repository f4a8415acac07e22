// Package views holds the scenarios of what an operator sees: the dry run, the live table and the report.
package views

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// terminal is a shell on a pty, in a tmux server of its own.
type terminal struct {
	l      *lab.Lab
	socket string
}

const prompt = "ready>"

// openTerminal gives an 80 by 24 window in which drainhold is on the PATH.
func openTerminal(l *lab.Lab, name string, env []string) terminal {
	l.Helper()
	l.NeedPrograms("tmux", "bash")
	t := terminal{l: l, socket: l.Path(name + ".tmux")}
	bin := l.Path(name + ".bin")
	l.Must(os.Mkdir(bin, 0o755))
	l.Must(os.Symlink(l.Build("cmd/drainhold"), bin+"/drainhold"))
	shell := append([]string{"new-session", "-d", "-x", "80", "-y", "24", "env"}, env...)
	shell = append(shell, "PATH="+bin+":/usr/bin:/bin", "PS1="+prompt+" ", "HISTFILE=/dev/null", "bash", "--norc", "--noprofile")
	l.Exec(append([]string{"env", "LC_ALL=C.UTF-8", "tmux", "-f", "/dev/null", "-S", t.socket}, shell...)...).WantExit(0)
	t.waitFor(prompt)
	return t
}

func (t terminal) tmux(args ...string) string {
	t.l.Helper()
	// The lab would log every one of these many calls.
	out, err := exec.Command("tmux", append([]string{"-u", "-S", t.socket}, args...)...).CombinedOutput()
	if err != nil {
		t.l.Fatalf("tmux %q: %v: %s", args, err, out)
	}
	return string(out)
}

func (t terminal) close() { t.tmux("kill-server") }

// run types a command on an empty screen.
func (t terminal) run(command string) {
	t.l.Helper()
	t.tmux("send-keys", "-R", "C-l", ";", "clear-history", ";", "send-keys", "-l", command, ";", "send-keys", "Enter")
}

func (t terminal) interrupt() { t.tmux("send-keys", "C-c") }

func (t terminal) resize(width, height int) {
	t.tmux("resize-window", "-x", fmt.Sprint(width), "-y", fmt.Sprint(height))
}

func (t terminal) screen() string { return strings.TrimRight(t.tmux("capture-pane", "-p"), " \n") }

// all is the scrollback and the screen, with wrapped lines joined.
func (t terminal) all() string {
	return strings.TrimRight(t.tmux("capture-pane", "-p", "-J", "-S", "-"), " \n")
}

// waitFor returns the first screen that shows all the texts.
func (t terminal) waitFor(texts ...string) (screen string) {
	t.l.Helper()
	t.l.Retry("the terminal to show "+strings.Join(texts, ", "), func() error {
		screen = t.screen()
		for _, text := range texts {
			if !strings.Contains(screen, text) {
				return fmt.Errorf("it shows:\n%s", screen)
			}
		}
		return nil
	})
	return screen
}

// waitExit waits for the shell's prompt, and returns the line before it.
func (t terminal) waitExit() string {
	t.l.Helper()
	var lines []string
	t.l.Retry("the command to end", func() error {
		if lines = strings.Split(t.all(), "\n"); len(lines) < 3 || lines[len(lines)-1] != prompt {
			return fmt.Errorf("the terminal shows:\n%s", strings.Join(lines, "\n"))
		}
		return nil
	})
	return strings.TrimSpace(lines[len(lines)-2])
}

func wantTexts(l *lab.Lab, what, output string, texts ...string) {
	l.Helper()
	flowed := strings.Join(strings.Fields(output), " ")
	for _, text := range texts {
		if !strings.Contains(flowed, text) {
			l.Errorf("%s lacks %q:\n%s", what, text, output)
		}
	}
}

func startAgent(l *lab.Lab, node *lab.Client) *lab.Process {
	l.Helper()
	agent := node.StartDrainhold("agent")
	agent.WaitLine("the agent has started")
	return agent
}
