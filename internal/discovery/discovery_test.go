package discovery

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/internal/port"
)

// agent is a process in a /proc of the test's own. Its PID is 100 plus its index.
type agent struct {
	// line is its command line, by default "nomad agent".
	line string
	// unit is the one that it runs in, and main the PID of that unit's main process, by default its own.
	unit      string
	main, uid int
	server    bool
	network   string
	listens   []string
}

const parentPID = 50

type host []agent

func (h host) UnitOf(_ context.Context, pid int) (string, error) {
	if h[pid-100].unit == "" {
		return "", errors.New("no systemd")
	}
	return h[pid-100].unit, nil
}

func (h host) Inspect(_ context.Context, name string) (port.Unit, error) {
	for i, a := range h {
		if a.unit == name {
			return port.Unit{MainPID: uint32(cmp.Or(a.main, 100+i))}, nil
		}
	}
	return port.Unit{}, nil
}

func (h host) finder(t *testing.T) Finder {
	proc := t.TempDir()
	put := func(create func(path string) error, names ...string) {
		path := filepath.Join(proc, filepath.Join(names...))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), create(path)); err != nil {
			t.Fatal(err)
		}
	}
	file := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	link := func(target string) func(string) error {
		return func(path string) error { return os.Symlink(target, path) }
	}
	put(link("net:[1]"), "self/ns/net")
	tables := map[bool]string{true: "header\n", false: "header\n"}
	for i, a := range h {
		pid, args := strconv.Itoa(100+i), strings.Fields(cmp.Or(a.line, "nomad agent"))
		put(file(args[0]+"\n"), pid, "comm")
		put(file(strings.Join(args, "\x00")+"\x00"), pid, "cmdline")
		put(file(fmt.Sprintf("%s (nomad) S %d%s\n", pid, parentPID, strings.Repeat(" 0", 48))), pid, "stat")
		put(file(fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\n", a.uid)), pid, "status")
		put(file("DOCKER_HOST=unix:///run/"+pid+".sock\x00"), pid, "environ")
		put(link(cmp.Or(a.network, "net:[1]")), pid, "ns/net")
		put(link(map[bool]string{true: "/data/server/raft/raft.db", false: "/data/client/state.db"}[a.server]), pid, "fd/3")
		for j, text := range a.listens {
			address, inode := netip.MustParseAddrPort(text), uint64(1000*(i+1)+j)
			var ip string
			for bytes := address.Addr().AsSlice(); len(bytes) > 0; bytes = bytes[4:] {
				ip += fmt.Sprintf("%08X", binary.LittleEndian.Uint32(bytes))
			}
			tables[address.Addr().Is4()] += fmt.Sprintf("%d: %s:%04X %s:0000 0A 00000000:00000000 00:00000000 00000000 %d 0 %d 1 0 100 0 0 10 0\n",
				j, ip, address.Port(), strings.Repeat("0", len(ip)), a.uid, inode)
			put(link(linkTo(inode)), pid, "fd", strconv.Itoa(10+j))
		}
	}
	put(file(tables[true]), "net/tcp")
	put(file(tables[false]), "net/tcp6")
	return Finder{Proc: proc, Units: h, Unit: "nomad.service"}
}

func TestOneClientIsFoundAndTrustedOnlyAsNomadsUnit(t *testing.T) {
	own, other := []string{"10.0.0.5:4646"}, []string{"10.0.0.5:5656"}
	for name, c := range map[string]struct {
		host host
		only string
		want string
	}{
		"nothing":                    {want: ""},
		"the usual unit":             {host: host{{unit: "nomad.service", uid: 990, listens: own}}, want: "10.0.0.5:4646 trusted"},
		"another unit":               {host: host{{unit: "client.service", listens: own}}, want: "10.0.0.5:4646 trusted"},
		"a wrapper script":           {host: host{{unit: "client.service", main: parentPID, listens: own}}, want: "10.0.0.5:4646 trusted"},
		"a task in Nomad's cgroup":   {host: host{{unit: "nomad.service", main: 7, listens: own}}, want: "10.0.0.5:4646"},
		"started by hand":            {host: host{{unit: "session-1.scope", listens: own}}, want: "10.0.0.5:4646"},
		"no systemd":                 {host: host{{listens: own}}, want: "10.0.0.5:4646"},
		"another user's service":     {host: host{{unit: "web.service", uid: 33, listens: own}}, want: "10.0.0.5:4646"},
		"that service, named":        {host: host{{unit: "web.service", uid: 33, listens: own}}, only: "web.service", want: "10.0.0.5:4646 trusted"},
		"another user's process":     {host: host{{unit: "user@1000.service", uid: 1000, listens: own}}, want: ""},
		"a server":                   {host: host{{unit: "nomad.service", server: true, listens: own}}, want: ""},
		"dev mode":                   {host: host{{line: "nomad agent -dev-connect", server: true, listens: own}}, want: "10.0.0.5:4646"},
		"a container":                {host: host{{network: "net:[2]", listens: own}}, want: ""},
		"not an agent":               {host: host{{line: "nomad logmon", listens: own}, {line: "consul agent", listens: other}}, want: ""},
		"not listening yet":          {host: host{{unit: "nomad.service"}}, want: ""},
		"every address":              {host: host{{listens: []string{"[::]:5656"}}}, want: "127.0.0.1:5656"},
		"several sockets":            {host: host{{listens: []string{"10.0.0.5:80", "[fd00::5]:4646", "[::1]:4646"}}}, want: "[::1]:4646 [fd00::5]:4646 10.0.0.5:80"},
		"a client beside a server":   {host: host{{unit: "nomad.service", server: true, listens: own}, {unit: "client.service", listens: other}}, want: "10.0.0.5:5656 trusted"},
		"two clients, and one named": {host: host{{unit: "a.service", listens: own}, {unit: "b.service", listens: other}}, only: "b.service", want: "10.0.0.5:5656 trusted"},
		"two clients": {
			host: host{{unit: "nomad.service", listens: own}, {listens: other}},
			want: "several Nomad clients run on this host: nomad.service at 10.0.0.5:4646 and process 101 at 10.0.0.5:5656; choose one with nomad.address or NOMAD_ADDR",
		},
	} {
		finder := c.host.finder(t)
		finder.Unit, finder.Only = cmp.Or(c.only, finder.Unit), c.only != ""
		sockets, err := finder.Find(t.Context())
		var got []string
		for _, socket := range sockets {
			if got = append(got, socket.Address.String()); socket.Trusted {
				got = append(got, "trusted")
			}
		}
		if err != nil {
			got = append(got, err.Error())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheClientAtAnAddressIsKnownByItsUnit(t *testing.T) {
	finder := host{
		{unit: "a.service", listens: []string{"10.0.0.5:4646"}}, {unit: "b.service", listens: []string{"10.0.0.6:4646"}},
		{unit: "c.service", listens: []string{"0.0.0.0:5656"}},
	}.finder(t)
	for address, want := range map[string]string{"10.0.0.6:4646": "b.service", "10.0.0.5:5656": "c.service", "127.0.0.1:4646": "", "10.0.0.5:80": ""} {
		client, found := finder.At(t.Context(), netip.MustParseAddrPort(address))
		if client.Unit != want || found != (want != "") || (found && client.DockerHost != fmt.Sprintf("unix:///run/%d.sock", client.PID)) {
			t.Errorf("at %s is %+v, want %q", address, client, want)
		}
	}
}

func TestASocketIsOpenOnlyWhileItsProcessHasIt(t *testing.T) {
	finder := host{{listens: []string{"10.0.0.5:4646"}}}.finder(t)
	sockets, err := finder.Find(t.Context())
	if err != nil || !finder.Open(sockets[0]) {
		t.Fatalf("got %v, %v; want an open socket", sockets, err)
	}
	path := finder.path(100, "fd", "10")
	if err := errors.Join(os.Remove(path), os.Symlink(linkTo(77), path)); err != nil || finder.Open(sockets[0]) {
		t.Errorf("a later socket passes for it (%v)", err)
	}
}

func TestNoOtherClientStandsInForTheKnownOneWhileItsRecordsExist(t *testing.T) {
	finder, dir := host{{unit: "b.service", listens: []string{"10.0.0.5:5646"}}}.finder(t), t.TempDir()
	finder.LastKnown = func() port.Host { return port.Host{StateDir: dir} }
	want := func(when string, err error, count int) {
		t.Helper()
		sockets, findErr := finder.Find(t.Context())
		if _, runs := finder.At(t.Context(), netip.AddrPort{}); errors.Join(err, findErr) != nil || len(sockets) != count || runs != (count > 0) {
			t.Errorf("%s: got %v, %t, %v", when, sockets, runs, errors.Join(err, findErr))
		}
	}
	want("without records", nil, 1)
	records, alias, open := filepath.Join(dir, stateFile), filepath.Join(t.TempDir(), stateFile), finder.path(100, "fd", "3")
	want("with another's records", os.WriteFile(records, nil, 0o600), 0)
	want("with the same records by another path", errors.Join(os.Link(records, alias), os.Remove(open), os.Symlink(alias, open)), 1)
}
