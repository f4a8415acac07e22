package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
)

// GuestOptions shape a guest.
type GuestOptions struct {
	// Debian is the release, such as provision.Debian13, for a scenario that needs a certain one.
	Debian string
	// ClientHCL is one more configuration file for the guest's Nomad, after Options.ClientHCL.
	ClientHCL string
	// Files are written, by absolute path, before the first boot.
	Files map[string]string
	// SSH boots a larger image, with sshd, sudo and Python. It is for slow scenarios.
	SSH bool
}

// Guest is a host with systemd, Docker and a Nomad client on the default addresses, in a
// systemd-nspawn container that can be shut down. The lab's "bin" and "shared" folders have the
// same paths inside.
type Guest struct {
	*Node
	// IP is the guest's address on the lab's network.
	IP string
	// Consul is the guest's Consul agent, in a lab that has Consul.
	Consul *ConsulAgent
	// Env holds what a program in the guest needs for the lab's ACLs and TLS. It is empty in a lab
	// without them, and Exec uses it.
	Env []string

	cable  *cable
	nspawn *Process
}

// exitReboot is how systemd-nspawn says that the guest asked for a reboot.
const exitReboot = 133

// AddGuest boots a guest and waits until its Nomad client is ready.
func (l *Lab) AddGuest(opts GuestOptions) *Guest {
	l.Helper()
	return l.AddGuests(1, opts)[0]
}

// AddGuests boots several guests at once.
func (l *Lab) AddGuests(count int, opts GuestOptions) []*Guest {
	l.Helper()
	l.NeedRoot("a systemd guest", "systemd-nspawn", "journalctl", "mmdebstrap", "nsenter", "ip")
	image, provider := "", "outside.GuestRoot"
	if opts.SSH {
		provider = "outside.SSHGuestRoot"
	}
	if err := l.outside.Call(provider, opts.Debian, &image); err != nil {
		l.Skipf("needs the guest's root file system: %v", err)
	}
	var guests []*Guest
	for range count {
		guest := l.installGuest(image, opts)
		guest.powerOn()
		guests = append(guests, guest)
	}
	for _, guest := range guests {
		guest.WaitBooted()
		l.loadImages(guest.Docker)
		if l.opts.Podman {
			guest.Exec(append([]string{"podman"}, l.podmanLoad(guestPodmanSettings)...)...).WantExit(0)
		}
		guest.connect()
		if guest.Consul != nil {
			l.Retry(guest.Name+"'s Consul", guest.Consul.inCatalog)
		}
	}
	return guests
}

// nspawnLoop starts systemd-nspawn in a new cgroup for each boot, and again when the guest reboots.
var nspawnLoop = fmt.Sprintf(`name=$1; shift
while :; do
	boot=$name-$(cat /proc/sys/kernel/random/uuid)
	for hierarchy in /sys/fs/cgroup /sys/fs/cgroup/unified /sys/fs/cgroup/systemd; do
		[ -e $hierarchy/cgroup.procs ] && mkdir $hierarchy/$boot && cgroups="$cgroups $hierarchy/$boot"
	done
	sh -ec 'for cgroup in $0; do echo $$ > $cgroup/cgroup.procs; done; exec "$@"' "$cgroups" "$@"
	status=$? cgroups=
	[ $status = %d ] || exit $status
done`, exitReboot)

func (g *Guest) powerOn() {
	l := g.lab
	l.Helper()
	if g.nspawn == nil {
		g.nspawn = l.daemon(g.Name+" console", nil, "sh", "-c", nspawnLoop, "sh", g.Name,
			"systemd-nspawn", "--boot", "--directory="+g.Path(), "--machine="+g.Name,
			"--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off", "--timezone=off",
			"--console=read-only", "--capability=CAP_NET_ADMIN,CAP_BPF", "--system-call-filter=@keyring bpf",
			"--network-namespace-path="+g.cable.namespace(),
			// Docker's overlays cannot lie on the overlay that is the root.
			"--bind="+l.Path(g.Name, "docker")+":/var/lib/docker",
			"--bind="+l.Path("shared"), "--bind-ro="+l.Path("bin"))
		g.nspawn.Env = []string{"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1", "SYSTEMD_NSPAWN_API_VFS_WRITABLE=network"}
		l.addLog(g.Name+" journal", func() string {
			text, _ := g.journalctl().Output()
			return string(text)
		})
	}
	if g.On() {
		l.Fatalf("%s is already on", g.Name)
	}
	g.cable.plug()
	g.nspawn.Start()
}

// On reports whether the guest has power. It stays true through a reboot.
func (g *Guest) On() bool { return g.nspawn.Running() }

// Boot starts a guest that is off, with the same disk, and then does WaitBooted.
func (g *Guest) Boot() {
	g.lab.Helper()
	g.powerOn()
	g.WaitBooted()
}

// PowerOn is Boot without the wait, for a boot that will not finish.
func (g *Guest) PowerOn() {
	g.lab.Helper()
	g.powerOn()
}

// WaitBooted waits until systemd has finished starting and Docker answers. WaitReady waits for
// the servers' view of Nomad.
func (g *Guest) WaitBooted() {
	g.lab.Helper()
	g.nspawn.await("to boot", func() error {
		state, err := g.output("systemctl", "is-system-running")
		if state != "running" && state != "degraded" {
			return errors.Join(fmt.Errorf("systemd is %q", state), err)
		}
		// A link to the socket gives the Docker client one address for all boots.
		link := g.lab.Path(g.Name, "docker.sock")
		_ = os.Remove(link)
		pid, err := g.initPID()
		return errors.Join(err, os.Symlink(fmt.Sprintf("/proc/%d/root/run/docker.sock", pid), link))
	})
	if state, _ := g.output("systemctl", "is-active", "docker.service"); state == "active" {
		g.lab.Retry(g.Name+"'s Docker", func() error { return ping(g.Docker) })
	}
}

// BootID is the running guest's /proc/sys/kernel/random/boot_id.
func (g *Guest) BootID() string {
	g.lab.Helper()
	id, err := g.bootID()
	g.lab.Must(err)
	return id
}

func (g *Guest) bootID() (string, error) {
	return g.output("cat", "/proc/sys/kernel/random/boot_id")
}

// WaitRebooted waits until the guest is up in a boot other than the given one.
func (g *Guest) WaitRebooted(oldBootID string) {
	g.lab.Helper()
	for id, err := g.bootID(); err != nil || id == oldBootID; id, err = g.bootID() {
		if !g.On() {
			g.lab.Fatalf("%s went off instead of rebooting", g.Name)
		}
		time.Sleep(200 * time.Millisecond)
	}
	g.WaitBooted()
}

// Reboot runs `systemctl reboot` and waits for the next boot.
func (g *Guest) Reboot() {
	g.lab.Helper()
	before := g.BootID()
	g.request("reboot")
	g.WaitRebooted(before)
}

// Poweroff runs `systemctl poweroff`, which only begins the shutdown. See WaitOff.
func (g *Guest) Poweroff() {
	g.lab.Helper()
	g.request("poweroff")
}

func (g *Guest) request(verb string) {
	g.lab.Helper()
	// A quick shutdown kills systemctl itself.
	if result := g.Exec("systemctl", verb); result.ExitCode > 0 && result.ExitCode < 128 {
		result.WantExit(0)
	}
}

// WaitOff waits until the guest is off, and returns when that happened. Only the scenario's
// timeout bounds it.
func (g *Guest) WaitOff() time.Time { return g.nspawn.Wait().Ended }

// CutPower kills everything in the guest at once. What it has written stays on its disk, synced or not.
func (g *Guest) CutPower() {
	g.lab.Helper()
	pid, err := g.initPID()
	g.lab.Must(err)
	g.lab.Must(syscall.Kill(pid, syscall.SIGKILL))
	g.WaitOff()
}

// CutLink pulls the guest's network cable, until RestoreLink and across boots. Exec and Docker
// still work.
func (g *Guest) CutLink() {
	g.lab.Helper()
	g.cable.setCut(true)
}

// RestoreLink undoes CutLink.
func (g *Guest) RestoreLink() {
	g.lab.Helper()
	g.cable.setCut(false)
}

// initPID finds the guest's systemd: the loop's child is systemd-nspawn, whose child it is.
func (g *Guest) initPID() (int, error) {
	if g.On() {
		for _, nspawn := range sandbox.Children(g.nspawn.PID()) {
			for _, pid := range sandbox.Children(nspawn) {
				if name := readText(fmt.Sprintf("/proc/%d/comm", pid)); name == "systemd\n" || name == "systemd-shutdow\n" {
					return pid, nil
				}
			}
		}
	}
	return 0, fmt.Errorf("%s is not running", g.Name)
}

func (g *Guest) enter(argv []string) ([]string, error) {
	pid, err := g.initPID()
	command := []string{
		// sh forks instead of nsenter, which stops itself when its child is stopped. Nothing in the
		// guest could continue it, and its unreaped child would keep the guest from ending.
		"nsenter", "--no-fork", "--all", "--root", "--wd", "--target", strconv.Itoa(pid),
		"/bin/sh", "-c", `"$@"; exit`, "sh",
		"/usr/bin/env", "-i", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LANG=C.UTF-8",
	}
	return append(append(command, g.Env...), argv...), err
}

// output runs a probe, which leaves no log.
func (g *Guest) output(argv ...string) (string, error) {
	command, err := g.enter(argv)
	if err != nil {
		return "", err
	}
	out, err := exec.Command(command[0], command[1:]...).Output()
	return strings.TrimSpace(string(out)), err
}

// Start runs a program in the guest, as root and in the background. Signals to the Process do not
// reach it; use `kill` or `systemctl kill` in the guest.
func (g *Guest) Start(argv ...string) *Process {
	g.lab.Helper()
	command, err := g.enter(argv)
	g.lab.Must(err)
	p := g.lab.namedCommand(g.Name+" "+strings.Join(argv, " "), command)
	p.Start()
	return p
}

// Exec runs a program in the guest to its end.
func (g *Guest) Exec(argv ...string) Result {
	g.lab.Helper()
	return g.Start(argv...).Wait()
}

// Sh runs a shell script in the guest, which must succeed, and returns its trimmed stdout.
func (g *Guest) Sh(script string) string {
	g.lab.Helper()
	return strings.TrimSpace(g.Exec("sh", "-ec", script).WantExit(0).Stdout)
}

// Journal is the guest's journal of all boots, whether it is on or off. The args are
// journalctl's, such as "-u", "nomad.service".
func (g *Guest) Journal(args ...string) string {
	g.lab.Helper()
	text, err := g.journalctl(args...).CombinedOutput()
	if err != nil {
		g.lab.Fatalf("journalctl %q: %v\n%s", args, err, text)
	}
	return string(text)
}

func (g *Guest) journalctl(args ...string) *exec.Cmd {
	return exec.Command("journalctl", append([]string{
		"--directory", g.Path("var/log/journal"), "--no-pager", "--quiet", "--output", "short-precise",
	}, args...)...)
}

// Path is where a file on the guest's disk is in the lab, whether the guest is on or off.
// The guest's /run and /tmp are not on its disk.
func (g *Guest) Path(elem ...string) string {
	return g.lab.Path(g.Name, "root", filepath.Join(elem...))
}

// WriteFile writes a file to the guest's disk.
func (g *Guest) WriteFile(path, content string) {
	g.lab.Helper()
	g.lab.Must(os.MkdirAll(filepath.Dir(g.Path(path)), 0o755))
	g.lab.Must(os.WriteFile(g.Path(path), []byte(content), 0o644))
}

// CopyIn copies a file of the lab or the host to the guest's disk, with its mode.
func (g *Guest) CopyIn(source, path string) {
	g.lab.Helper()
	g.lab.Must(os.MkdirAll(filepath.Dir(g.Path(path)), 0o755))
	g.lab.sh("cp", "--preserve=mode", "--remove-destination", source, g.Path(path))
}
