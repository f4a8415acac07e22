package haproxy_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/haproxy"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/plugin/plugintest"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

const ready = "no check"

func TestPluginAgainstHAProxy(t *testing.T) {
	plugin := plugintest.Build(t, "../../cmd/drainhold-haproxy")
	for name, scenario := range map[string]func(*testing.T, *rig, witness.Witness){
		"keeps the contract":                   keepsTheContract,
		"drains without cutting a request":     drainsWithoutCutting,
		"spares what is no longer its own":     sparesWhatIsNotItsOwn,
		"undoes a drain when it is reused":     undoesADrain,
		"counts only servers that get traffic": countsOnlyTraffic,
		"sees all but cannot drain as a user":  cannotDrainAsAUser,
		"leaves an SRV record's slot alone":    leavesDiscoveredSlots,
		"only watches over TCP":                onlyWatchesOverTCP,
		"takes no other socket for HAProxy's":  refusesOtherSockets,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, plugin)
			scenario(t, r, r.witness(r.path("admin.sock")))
		})
	}
}

func keepsTheContract(t *testing.T, r *rig, w witness.Witness) {
	apps := map[string]*app{}
	witnesstest.Run(t, witnesstest.Subject{
		Witness: w,
		Leave: func() witness.Alloc {
			a := r.place()
			r.hold(a)
			apps[a.ID] = a.stop()
			return a.Alloc
		},
		Bystander: func(alloc witness.Alloc) func() error {
			_, port, _ := net.SplitHostPort(alloc.Addresses[0])
			samePort := r.placeAt(nextHost() + ":" + port).stop()
			return func() error { return r.is(samePort.server, ready) }
		},
		End:  func(alloc witness.Alloc) { apps[alloc.ID].finish() },
		Gone: func(alloc witness.Alloc) error { return r.is(apps[alloc.ID].server, "DRAIN") },
		Break: func() func() {
			must(t, os.Rename(r.path("admin.sock"), r.path("away")))
			return func() { must(t, os.Rename(r.path("away"), r.path("admin.sock"))) }
		},
		Hang: func() func() {
			must(t, r.process.Signal(syscall.SIGSTOP))
			must(t, unix.Waitid(unix.P_PID, r.process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
			return func() { must(t, r.process.Signal(syscall.SIGCONT)) }
		},
	})
}

func (r *rig) is(server, want string) error {
	if got := r.status(server); got != want {
		return fmt.Errorf("server %s is %q, want %q", server, got, want)
	}
	return nil
}

func drainsWithoutCutting(t *testing.T, r *rig, w witness.Witness) {
	leaving := r.place()
	first, second := r.hold(leaving), r.hold(leaving)
	r.place()
	left := list(t, w, leaving.stop())
	if len(left) != 2 || !left[0].Clearable || left[1].Clearable {
		t.Fatalf("want traffic and connections, got %+v", left)
	}
	must(t, w.Clear(t.Context(), leaving.Alloc, left[0]))
	must(t, r.is(leaving.server, "DRAIN"))
	for range 10 {
		if got := <-r.get("/"); got != "200 OK" {
			t.Errorf("a new request got %s", got)
		}
	}
	only(t, w, leaving, "open connections: 2")
	leaving.finish()
	if a, b := <-first, <-second; a != "200 OK" || b != "200 OK" {
		t.Errorf("the requests in flight got %s and %s", a, b)
	}
	await(t, "the allocation to be gone", func() bool { return len(list(t, w, leaving)) == 0 })
}

func sparesWhatIsNotItsOwn(t *testing.T, r *rig, w witness.Witness) {
	ended := r.place().stop()
	leftover := only(t, w, ended, "takes new traffic")

	successor := listen(t, ended.Addresses[0])
	wantError(t, w.Clear(t.Context(), ended.Alloc, leftover), "something listens")
	must(t, r.is(ended.server, ready))
	successor.stop()

	// The agent has taken the address away, because a live allocation holds it.
	must(t, w.Clear(t.Context(), witness.Alloc{ID: ended.ID}, leftover))
	must(t, r.is(ended.server, ready))

	r.run("set server %s state maint", ended.server)
	must(t, w.Clear(t.Context(), ended.Alloc, leftover))
	must(t, r.is(ended.server, "MAINT"))
	r.run("set server %s state ready", ended.server)

	r.point(ended.server, nextHost()+":2000")
	must(t, w.Clear(t.Context(), ended.Alloc, leftover))
	must(t, r.is(ended.server, ready))
}

func undoesADrain(t *testing.T, r *rig, w witness.Witness) {
	unused, parked, address, slot := r.place(), r.place(), r.place(), r.place()
	for _, a := range []*app{unused, parked, address, slot} {
		must(t, w.Clear(t.Context(), a.Alloc, only(t, w, a.stop(), "takes new traffic")))
		must(t, r.is(a.server, "DRAIN"))
	}
	r.run("set server %s state maint", parked.server)
	listen(t, parked.Addresses[0])

	listen(t, address.Addresses[0])
	await(t, "a reused address to be ready", func() bool { return r.status(address.server) == ready })
	r.point(slot.server, listen(t, nextHost()+":0").Addresses[0])
	await(t, "a reused slot to be ready", func() bool { return r.status(slot.server) == ready })
	if got := <-r.get("/"); got != "200 OK" {
		t.Errorf("a new request got %s", got)
	}
	must(t, r.is(unused.server, "DRAIN"))
	must(t, r.is(parked.server, "MAINT"))
}

func countsOnlyTraffic(t *testing.T, r *rig, w witness.Witness) {
	a := r.place()
	for _, change := range [][2]string{{"state maint", "state ready"}, {"state drain", "state ready"}, {"weight 0", "weight 1"}} {
		r.run("set server %s %s", a.server, change[0])
		if left := list(t, w, a); len(left) > 0 {
			t.Errorf("with %s: %+v", change[0], left)
		}
		r.run("set server %s %s", a.server, change[1])
		only(t, w, a, a.server)
	}
	r.run("set server %s state maint", a.server)
	r.point("checked/s1", a.Addresses[0])
	r.run("set server checked/s1 state ready")
	await(t, "a passing check", func() bool { return len(list(t, w, a)) == 1 })
	a.stop()
	await(t, "a failed check to end the traffic", func() bool { return len(list(t, w, a)) == 0 })
}

func cannotDrainAsAUser(t *testing.T, r *rig, _ witness.Witness) {
	a, w := r.place().stop(), r.witness(r.path("user.sock"))
	wantError(t, w.Clear(t.Context(), a.Alloc, only(t, w, a, "takes new traffic")), "level admin")
}

func leavesDiscoveredSlots(t *testing.T, r *rig, w witness.Witness) {
	a := listen(t, nextHost()+":0").stop()
	go r.publish(netip.MustParseAddrPort(a.Addresses[0]))
	await(t, "the record to fill the slot", func() bool { return len(list(t, w, a)) > 0 })
	leftover := only(t, w, a, "takes new traffic")
	if leftover.Clearable {
		t.Error("it is clearable")
	}
	must(t, w.Clear(t.Context(), a.Alloc, leftover))
	must(t, r.is("discovered/s1", ready))
}

func onlyWatchesOverTCP(t *testing.T, r *rig, _ witness.Witness) {
	a := r.place().stop()
	for settings, want := range map[*map[string]string]bool{
		{"socket": r.tcp}: false, {"socket": r.tcp, "drain": "true"}: true, {"socket": r.path("admin.sock"), "drain": "false"}: false,
	} {
		if got := only(t, plugintest.Start(t, r.plugin, *settings), a, "takes new traffic").Clearable; got != want {
			t.Errorf("with %v, clearable is %t", *settings, got)
		}
	}
}

func refusesOtherSockets(t *testing.T, r *rig, w witness.Witness) {
	a := r.place()
	_, err := r.witness(r.path("web.sock")).List(t.Context(), witness.Query{Allocs: []witness.Alloc{a.Alloc}})
	wantError(t, err, "stats socket")

	a.Addresses = []string{"nowhere"}
	if found, err := w.List(t.Context(), witness.Query{Allocs: []witness.Alloc{a.Alloc}}); found.Doubts[a.ID] == "" {
		t.Errorf("a bad address gave no doubt: %+v, %v", found, err)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		`not ""`:           nil,
		`not "admin.sock"`: {"socket": "admin.sock"},
		`"sockets"`:        {"sockets": "/a"},
		`not "yes"`:        {"socket": "/a", "drain": "yes"},
	} {
		_, err := haproxy.Open(settings)
		wantError(t, err, want)
	}
}
