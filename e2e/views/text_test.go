package views

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// awkward would retitle the window, clear the screen, forge a line and reverse the rest.
const awkward = "a\x1b]0;retitled\a\x1b[2J\r\nforged\u202e\u2066\u009b\u2028z"

// transcript collects what a receiver of the test's own was sent.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) add(s string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text.WriteString(s + "\n")
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func wantOnlyText(l *lab.Lab, what, output string) {
	l.Helper()
	acts := func(r rune) bool {
		return r != '\n' && (unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
	}
	for line := range strings.Lines(output) {
		if strings.ContainsFunc(line, acts) || strings.HasPrefix(line, "forged") {
			l.Errorf("%s has a control character: %q", what, line)
		}
	}
	if !strings.Contains(output, `\x1b`) && !strings.Contains(output, `\u001b`) {
		l.Errorf("%s does not spell the name out:\n%s", what, output)
	}
}

func TestNamesAndMessagesStayText(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		var posts, statuses transcript
		webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			posts.add(fmt.Sprint(r.Header) + "\n" + string(body))
		}))
		defer webhook.Close()
		notify, err := net.ListenPacket("unixgram", l.Path("notify.sock"))
		l.Must(err)
		defer notify.Close()
		go func() {
			for message := make([]byte, 1<<16); ; {
				n, _, err := notify.ReadFrom(message)
				if err != nil {
					return
				}
				statuses.add(string(message[:n]))
			}
		}()
		plugin := l.WriteFile("plugins/noisy", "#!/bin/sh\nprintf '%s\\n' '"+awkward+"' >&2\nprintf '%s\\n' '"+awkward+"'\n")
		l.Must(os.Chmod(plugin, 0o755))
		node.Configure(fmt.Sprintf(`log_level = "debug"
webhook { url = %q }
plugin "noisy" {
  path     = %q
  advisory = true
}`, webhook.URL, plugin))
		node.Setenv("NOTIFY_SOCKET", l.Path("notify.sock"))
		agent := startAgent(l, node)
		agent.WaitLine("retitled")

		// The lab reads a task's events by line, so it cannot place this job itself.
		spec := l.Spec(lab.Job{Name: "awkward", Tasks: []lab.Task{{ShutdownDelay: 2 * time.Second}}})
		spec.ID, spec.Name = new(awkward), new(awkward)
		_, _, err = l.Nomad.Jobs().Register(spec, nil)
		l.Must(err)
		l.Eventually("the job to run", func() bool {
			live := node.LiveAllocs()
			return len(live) == 1 && live[0].ClientStatus == "running"
		})

		term := openTerminal(l, "watch", node.Env)
		defer term.close()
		term.tmux("pipe-pane", "cat > "+l.Path("raw"))
		term.run("drainhold status -watch")
		term.waitFor("WAITS FOR")
		for _, args := range [][]string{
			{"status"}, {"status", "-json"}, {"drain", "-dry-run"}, {"drain", "-dry-run", "-json"},
			{"drain", "-m", awkward}, {"report"}, {"report", "-json"},
		} {
			result := node.Drainhold(args...).WantExit(0)
			wantOnlyText(l, fmt.Sprintf("%q", args), result.Stdout+result.Stderr)
		}
		if message := node.Info().LastDrain.Meta["message"]; message != awkward {
			l.Errorf("Nomad got the message %q", message)
		}
		wantTexts(l, "the report", node.Drainhold("report").Stdout, `message: a\x1b]0;retitled\a\x1b[2J\r\nforged\u202e`)
		wantOnlyText(l, "an error", node.Drainhold("report", awkward).WantExit(2).Stderr)

		term.waitFor("last drain: clear")
		raw, err := os.ReadFile(l.Path("raw"))
		l.Must(err)
		_, shown, _ := strings.Cut(string(raw), "\x1b[?7l")
		own := regexp.MustCompile(`\x1b\[(\?7[lh]|\d*[mA]|[KCJ])|\r`)
		wantOnlyText(l, "the terminal", own.ReplaceAllString(shown, ""))

		l.Eventually("the verdict's webhook", func() bool { return strings.Contains(posts.String(), `"kind":"verdict"`) })
		wantOnlyText(l, "the webhook", posts.String())
		wantOnlyText(l, "systemd's STATUS", statuses.String())
		wantOnlyText(l, "the agent's log", agent.Stop().Stderr)
	})
}
