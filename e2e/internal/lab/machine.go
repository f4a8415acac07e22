package lab

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/provision"
)

// Machine is a Guest with a kernel of its own, in qemu: it has cgroup v2 alone, with its
// controllers, so it can run every driver. It is emulated, and many times slower than a Guest.
type Machine struct {
	*Node
	ip   string
	qemu *Process
}

const (
	// MachinePatience bounds a wait for a Machine.
	MachinePatience = 10 * time.Minute
	// shellPort is where a Machine runs scripts. Only the lab's own network reaches it.
	shellPort = 2323
	// SharedVolume is a Machine's host volume with the lab's "shared" folder.
	SharedVolume = "shared"
)

func (o *outside) MachineRoot(_ struct{}, dir *string) (err error) {
	*dir, err = provision.MachineRoot(o.ctx)
	return err
}

// machineFiles give a Machine what systemd-nspawn gives a Guest: a network, the lab's folders and a way in.
func (l *Lab) machineFiles(ip string) map[string]string {
	return map[string]string{
		"/etc/fstab": fmt.Sprintf("/dev/vda / ext4 defaults 0 0\n/lab-bin %s none bind 0 0\nshared %s 9p trans=virtio,cache=none 0 0\n", l.Path("bin"), l.Path("shared")),
		"/etc/systemd/system/lab-network.service": "[Unit]\nAfter=sys-subsystem-net-devices-eth0.device\nWants=sys-subsystem-net-devices-eth0.device network.target\n" +
			"Before=network.target network-online.target\n[Service]\nType=oneshot\nRemainAfterExit=yes\n" +
			"ExecStart=ip address add " + ip + "/24 dev eth0\nExecStart=ip link set eth0 up\nExecStop=ip link set eth0 down\n",
		"/etc/systemd/system/lab-shell.socket":                     fmt.Sprintf("[Socket]\nListenStream=%d\nAccept=yes\n", shellPort),
		"/etc/systemd/system/lab-shell@.service":                   "[Service]\nExecStart=-/bin/sh -e\nStandardInput=socket\n",
		"/etc/systemd/system/multi-user.target.d/lab.conf":         "[Unit]\nWants=lab-network.service lab-shell.socket\n",
		"/etc/systemd/system.conf.d/lab.conf":                      "[Manager]\nDefaultTimeoutStartSec=10min\nDefaultDeviceTimeoutSec=10min\nShowStatus=no\n",
		"/etc/systemd/journald.conf.d/console.conf":                "[Journal]\nForwardToConsole=yes\n",
		"/etc/systemd/system/serial-getty@ttyS0.service.d/no.conf": "[Unit]\nConditionPathExists=/nowhere\n",
		guestRunc: "#!/bin/sh\nexec /usr/sbin/runc \"$@\"\n",
	}
}

// AddMachine boots one, and waits until its Nomad client is ready.
func (l *Lab) AddMachine() *Machine {
	l.Helper()
	l.NeedRoot("a virtual machine", "qemu-system-x86_64", "mkfs.ext4", "mmdebstrap", "ip")
	if runtime.GOARCH != "amd64" {
		l.Skipf("needs amd64 for a virtual machine")
	}
	var image string
	if err := l.outside.Call("outside.MachineRoot", struct{}{}, &image); err != nil {
		l.Skipf("needs the machine's root file system: %v", err)
	}
	// By default an exec task gets a copy of most of the disk.
	g := l.installGuest(image, GuestOptions{ClientHCL: fmt.Sprintf("client {\n chroot_env { %[1]q = %[1]q }\n host_volume %q { path = %q }\n}",
		l.Build(labtaskPackage), SharedVolume, l.Path("shared"))})
	for path, content := range l.machineFiles(g.IP) {
		g.WriteFile(path, content)
	}
	setUp := "docker load --input " + l.WriteFile("bin/docker-images.tar", string(l.imageArchive("")))
	if l.opts.Podman {
		setUp += "\npodman " + strings.Join(l.podmanLoad(guestPodmanSettings), " ")
	}
	l.Package("deb", PackageVersion)
	l.Must(os.Mkdir(g.Path("lab-bin"), 0o755))
	l.sh("mount", "--rbind", l.Path("bin"), g.Path("lab-bin"))
	disk := l.Path(g.Name, "disk.img")
	l.sh("mkfs.ext4", "-q", "-d", g.Path(), disk, "4G")
	l.sh("ip", "tuntap", "add", g.Name, "mode", "tap")
	l.sh("ip", "link", "set", g.Name, "master", lanDevice, "up")

	kernels, _ := filepath.Glob(filepath.Join(image, "boot", "vmlinuz-*"))
	if len(kernels) != 1 {
		l.Fatalf("want one kernel, got %q", kernels)
	}
	m := &Machine{Node: g.Node, ip: g.IP}
	// Its Docker has no socket in the lab.
	m.Docker = nil
	m.qemu = l.daemon(m.Name+" console", nil, "qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-device", "virtio-rng-pci",
		"-kernel", kernels[0], "-initrd", strings.Replace(kernels[0], "vmlinuz-", "initrd.img-", 1),
		"-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off apparmor=0 panic=-1",
		"-drive", "if=virtio,format=raw,file="+disk,
		"-virtfs", "local,mount_tag=shared,security_model=none,path="+l.Path("shared"),
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname="+m.Name, "-device", "virtio-net-pci,romfile=,netdev=lan,mac="+macOf(g.cable.host))
	m.Boot()
	m.Sh(setUp)
	m.connect()
	return m
}

// Boot starts a machine that is off, and waits until systemd has finished starting.
func (m *Machine) Boot() {
	m.lab.Helper()
	m.qemu.Start()
	m.lab.Within(MachinePatience, m.Name+" to boot", func() bool {
		if !m.qemu.Running() {
			m.lab.Fatalf("qemu has ended")
		}
		_, err := m.run("systemctl is-system-running --wait || true")
		return err == nil
	})
}

func (m *Machine) run(script string) (string, error) {
	const success = "the script has succeeded\n"
	conn, err := net.DialTimeout("tcp", hostPort(m.ip, shellPort), probeTimeout)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(MachinePatience))
	if _, err := fmt.Fprintf(conn, "{\n%s\nprintf %q; exit\n} </dev/null\n", script, success); err != nil {
		return "", err
	}
	all, _ := io.ReadAll(conn)
	output, succeeded := strings.CutSuffix(string(all), success)
	if !succeeded {
		return "", fmt.Errorf("%s failed:\n%s", script, output)
	}
	return strings.TrimSpace(output), nil
}

// Sh runs a shell script as root, which must succeed, and returns its trimmed output.
func (m *Machine) Sh(script string) string {
	m.lab.Helper()
	output, err := m.run(script)
	m.lab.Must(err)
	return output
}

// Shutdown runs a script that powers the machine off, and returns its log of that boot once it is off.
func (m *Machine) Shutdown(script string) string {
	m.lab.Helper()
	// The shutdown may end the script itself.
	_, _ = m.run(script)
	m.lab.Within(MachinePatience, m.Name+" to be off", func() bool { return !m.qemu.Running() })
	return m.qemu.Stdout()
}
