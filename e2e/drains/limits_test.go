package drains

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// capped runs drainhold with 1 GiB of memory and 20 s of processor time. Unlike the clock, neither
// depends on the machine's load.
func capped(l *lab.Lab, env []string, args ...string) *lab.Process {
	const limited = `ulimit -d 1048576; ulimit -t 20; exec env "$@"`
	return l.Start(slices.Concat([]string{"sh", "-c", limited, "sh"}, env, []string{l.Build("cmd/drainhold")}, args)...)
}

// endless answers with a beginning, and then repeats a piece until the caller hangs up.
func endless(status int, beginning, piece string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Nomad-Index", "7")
		w.WriteHeader(status)
		pieces := bytes.Repeat([]byte(piece), 1<<16/len(piece))
		for _, err := io.WriteString(w, beginning); err == nil; {
			_, err = w.Write(pieces)
		}
	}
}

func TestInputPastALimitIsRefusedWithinACapOnMemoryAndTime(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		web := node.Place(lab.Job{Name: "web"})[0]
		refused := func(want string, env []string, args ...string) {
			l.Helper()
			if result := capped(l, append(slices.Clone(node.Env), env...), args...).Wait(); result.ExitCode != 2 || !strings.Contains(result.Stderr, want) {
				l.Errorf("%.80q: want exit 2 with %q, got exit %d: %.300s", args, want, result.ExitCode, result.Stderr)
			}
		}

		for i, c := range []struct{ settings, want string }{
			{"log_level = 1e99999999", "number"},
			{"log_level = " + strings.Repeat("[", 500_000), "nested"},
			{`{"log_level": ` + strings.Repeat("[", 1_000_000), "nested"},
		} {
			refused(c.want, nil, "config", "validate", l.WriteFile(fmt.Sprint("settings-", i), c.settings))
		}
		refused("larger than 1 MiB", nil, "drain", "-config", "/dev/zero")
		refused("/dev/zero is not a regular file", nil, "drain", "-ca-cert", "/dev/zero")

		for want, reply := range map[string]http.Handler{
			"larger than 32 MiB": endless(http.StatusOK, `{"config": "`, "a"),
			"refused the token":  endless(http.StatusForbidden, "", "a"),
		} {
			server := httptest.NewServer(reply)
			refused(want, []string{"NOMAD_ADDR=" + server.URL, "NOMAD_TOKEN=any"}, "drain")
			server.Close()
		}
		wantUntouched(l, web)

		// A list that has no end is no evidence.
		proxy := node.Proxy()
		proxy.On("GET /v1/node/.*/allocations", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			endless(http.StatusOK, `[{"ID": "`, "a")(w, r)
		})
		drain := capped(l, node.Env, "drain", "-force")
		drain.WaitLine("larger than 32 MiB")
		l.Eventually("the list to be asked for again", func() bool { return len(proxy.Requests("GET /v1/node/.*/allocations")) > 3 })
		drain.Signal(syscall.SIGTERM)
		if result := drain.Wait(); result.ExitCode != 1 || !strings.HasPrefix(result.LastLine(), "not clear") {
			l.Errorf("want a drain that is not clear, got exit %d: %.2000s%.300s", result.ExitCode, result.Stdout, result.Stderr)
		}
	})
}
