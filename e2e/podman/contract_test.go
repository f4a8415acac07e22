//go:build slow

package podman

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/podman"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

func inventAlloc() witness.Alloc {
	id := fmt.Sprintf("%.4x-0000-4000-8000-000000000000", rand.Text())
	return witness.Alloc{ID: id, Type: drain.Service, Tasks: []drain.Task{{Name: "web", Driver: "podman", KillTimeout: 5 * time.Second}}}
}

// runTask starts a container as the driver does, and returns its ID. The args are labtask's.
func runTask(l *lab.Lab, allocDir, allocID string, args ...string) string {
	l.Helper()
	local := l.Path(allocDir, allocID, "web", "local")
	l.Must(os.MkdirAll(local, 0o755))
	id := l.Podman.Command(append([]string{"run", "--detach", "--network=none", "--name=web-" + allocID, "--volume=" + local + ":/local", lab.PodmanImage}, args...)...)
	l.Eventually("the task to start", func() bool { return strings.Contains(l.Podman.Command("logs", id), "started") })
	return id
}

func adapter(l *lab.Lab, more ...string) *podman.Podman {
	return podman.New(podman.Config{Endpoints: append(more, "unix://"+l.Podman.Socket), AllocDir: l.Path("alloc")})
}

func forRootAndAUser(t *testing.T, scenario func(*lab.Lab)) {
	t.Parallel()
	for name, rootless := range map[string]bool{"root": false, "rootless": true} {
		t.Run(name, func(t *testing.T) {
			opts := oneClient
			opts.RootlessPodman = rootless
			lab.Run(t, opts, scenario)
		})
	}
}

func TestWitnessKeepsTheContract(t *testing.T) {
	forRootAndAUser(t, func(l *lab.Lab) {
		witnesstest.Run(l, witnesstest.Subject{
			Witness: adapter(l),
			Leave: func() witness.Alloc {
				alloc := inventAlloc()
				runTask(l, "alloc", alloc.ID)
				l.Podman.Command("create", "--name=labelled-"+alloc.ID, "--label="+lab.AllocLabel+"="+alloc.ID, lab.PodmanImage)
				return alloc
			},
			Bystander: func(alloc witness.Alloc) func() error {
				ids := []string{
					runTask(l, "another-client", inventAlloc().ID),
					l.Podman.Command("run", "--detach", "--network=none", "--name=debug-"+alloc.ID, lab.PodmanImage),
				}
				return func() error {
					if running := l.Podman.Command("ps", "--quiet", "--no-trunc"); !strings.Contains(running, ids[0]) || !strings.Contains(running, ids[1]) {
						return fmt.Errorf("of %q only these run: %s", ids, running)
					}
					return nil
				}
			},
			Gone: func(alloc witness.Alloc) error {
				if names := l.Podman.Names(); slices.Contains(names, "web-"+alloc.ID) || slices.Contains(names, "labelled-"+alloc.ID) {
					return fmt.Errorf("these are left: %q", names)
				}
				return nil
			},
			Break: func() func() {
				l.Must(os.Rename(l.Podman.Socket, l.Podman.Socket+".away"))
				return func() { l.Must(os.Rename(l.Podman.Socket+".away", l.Podman.Socket)) }
			},
			Hang: func() func() { l.Podman.Freeze(); return l.Podman.Thaw },
		})
	})
}

func TestOneDeadSocketOfTwoIsUnknownAndHoldsUpNoStop(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		both, alloc := adapter(l, "unix://"+l.Path("absent.sock")), inventAlloc()
		if found, err := both.List(t.Context(), witness.Query{Allocs: []witness.Alloc{alloc}}); err == nil {
			t.Errorf("got %+v, and no error", found)
		}
		id := runTask(l, "alloc", alloc.ID)
		l.Must(both.Clear(t.Context(), alloc, witness.Leftover{ID: id, Task: "web"}))
		if left := l.Podman.Names(); len(left) > 0 {
			t.Errorf("Podman has %q", left)
		}
	})
}

// That is how the sweep finds a task if the hold has killed Nomad in the middle of its stop.
func TestContainerThatIsBeingStoppedStillRuns(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		runtime, id := adapter(l), runTask(l, "alloc", inventAlloc().ID, "-ignore-signals")
		go l.Podman.API.StopContainer(id, 600) //nolint:errcheck // The state shows that it worked.
		l.Eventually("the stop to begin", func() bool { return l.Podman.Command("inspect", "--format={{.State.Status}}", id) == "stopping" })

		if running, err := runtime.Running(t.Context(), id); !running {
			t.Errorf("it is taken to have ended (%v)", err)
		}
		if ending, err := runtime.Stop(t.Context(), id, "", time.Second); ending != port.Killed || err != nil {
			t.Errorf("the stop gave %v, %v", ending, err)
		}
	})
}

// Many programs take a second signal to mean that they must not finish their work.
func TestASlowServiceCausesNoSecondStopSignal(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "podman"})
		forward.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", l.Podman.Socket)
		}}
		listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", l.Path("slow.sock"))
		l.Must(err)
		defer listener.Close()
		go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // It ends with the listener.
			if strings.HasSuffix(r.URL.Path, "/kill") {
				time.Sleep(3 * time.Second)
			}
			forward.ServeHTTP(w, r.WithContext(t.Context()))
		}))
		runtime := podman.New(podman.Config{Endpoints: []string{"unix://" + l.Path("slow.sock")}, AllocDir: l.Path("alloc")})
		id := runTask(l, "alloc", inventAlloc().ID, "-ignore-signals")

		ending, err := runtime.Stop(t.Context(), id, "", 10*time.Second)

		if log := l.Podman.Command("logs", id); ending != port.Killed || err != nil || strings.Count(log, "signalled") != 1 {
			t.Errorf("want one signal and then a kill, got %v, %v:\n%s", ending, err, log)
		}
	})
}
