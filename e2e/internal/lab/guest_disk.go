package lab

import (
	"fmt"
	"os"
	"strings"
)

// nomadUnit behaves as the unit in Nomad's package: it is not ordered against Docker or Consul,
// and its stop leaves the tasks running.
const nomadUnit = `[Unit]
Description=Nomad
Wants=network-online.target
After=network-online.target

[Service]
Type=%s
ExecStart=/usr/bin/nomad agent -config /etc/nomad.d
ExecReload=/bin/kill -HUP $MAINPID
KillMode=process
KillSignal=SIGINT
Restart=on-failure
RestartSec=2
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`

// On a busy host Consul 1.7.3 can leave its start-up signal handler running, which then swallows
// SIGTERM. So consulUnit does not wait for systemd's usual 90 s.
const consulUnit = `[Unit]
Description=Consul
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=/usr/bin/consul agent -config-dir /etc/consul.d
KillMode=process
Restart=on-failure
TimeoutStopSec=10

[Install]
WantedBy=multi-user.target
`

// maskedUnits would act on their own, or wait for a login.
var maskedUnits = []string{
	"apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "e2scrub_all.timer",
	"e2scrub_reap.service", "fstrim.timer", "systemd-tmpfiles-clean.timer", "console-getty.service",
}

// installGuest lays a writable disk over the cached image, and sets the host up on it.
func (l *Lab) installGuest(image string, opts GuestOptions) *Guest {
	l.Helper()
	cable := l.newCable("guest")
	config := l.newAgentConfig(cable.name, lanIP(cable.host))
	config.BindIP, config.DataDir = "0.0.0.0", "/opt/nomad/data"
	config.Client = l.newClientConfig(0, "unix:///var/run/docker.sock")
	config.Client.Interface = "eth0"

	g := &Guest{Node: l.newNode(config), IP: config.IP, cable: cable}
	g.Docker = l.dockerClient("unix://" + l.Path(g.Name, "docker.sock"))
	l.overlay(image, g.Path(), l.Path(g.Name, "disk"))
	l.Must(os.Mkdir(l.Path(g.Name, "docker"), 0o710))
	g.installSystem()
	if l.opts.Consul {
		g.installConsul()
		config.Consul = &g.Consul.access
	}
	if l.opts.Podman {
		g.installPodman()
	}
	g.installNomad(config, opts.ClientHCL)
	for path, content := range opts.Files {
		g.WriteFile(path, content)
	}

	g.Env = l.accessEnv(config.Consul)
	if l.opts.TLS {
		g.Env = append(g.Env, "NOMAD_ADDR=https://127.0.0.1:4646")
	}
	if l.opts.ACL {
		g.Env = append(g.Env, "NOMAD_TOKEN="+l.Token)
	}
	return g
}

func (g *Guest) installSystem() {
	l := g.lab
	l.Helper()
	l.Must(os.RemoveAll(g.Path("/etc/resolv.conf")))
	g.WriteFile("/etc/resolv.conf", "")
	g.WriteFile("/etc/hostname", g.Name+"\n")
	g.WriteFile("/etc/hosts", "127.0.0.1 localhost\n"+g.IP+" "+g.Name+"\n")
	g.WriteFile("/etc/machine-id", strings.ReplaceAll(readText("/proc/sys/kernel/random/uuid"), "-", ""))
	g.WriteFile("/etc/systemd/journald.conf.d/lab.conf", "[Journal]\nStorage=persistent\nRateLimitBurst=0\n")
	for _, unit := range maskedUnits {
		l.Must(os.Symlink("/dev/null", g.Path("/etc/systemd/system", unit)))
	}
	if l.opts.Bridge {
		l.sh("cp", "-r", cniPlugins, g.Path(cniPlugins))
		// Nomad looks for the bridge module, and a guest has no /sys/module.
		kernel := strings.TrimSpace(readText("/proc/sys/kernel/osrelease"))
		g.WriteFile("/lib/modules/"+kernel+"/modules.builtin", "kernel/net/bridge/bridge.ko\n")
	}
}

func (g *Guest) installNomad(config *agentConfig, extraHCL string) {
	l := g.lab
	l.Helper()
	g.WriteFile("/etc/nomad.d/00-lab.hcl", l.render(nomadTemplate, config))
	g.WriteFile("/etc/nomad.d/01-extra.hcl", l.opts.ClientHCL+"\n")
	g.WriteFile("/etc/nomad.d/02-extra.hcl", extraHCL+"\n")
	serviceType := "simple"
	if l.NomadAtLeast("1.8") {
		serviceType = "notify"
	}
	g.installService("nomad", l.nomadBin, fmt.Sprintf(nomadUnit, serviceType))
}

func (g *Guest) installConsul() {
	l := g.lab
	l.Helper()
	config := l.newConsulConfig(g.Name, g.IP, g.IP)
	g.Consul = l.newConsulAgent(config)
	g.Consul.access.Address = hostPort("127.0.0.1", config.API)
	config.APIIP, config.DataDir = "0.0.0.0", "/opt/consul"
	g.WriteFile("/etc/consul.d/consul.hcl", l.render(consulTemplate, config))
	g.installService("consul", l.consulBin, consulUnit)
}

// installService mounts the program, which is too large to copy for each guest, and enables its unit.
func (g *Guest) installService(name, program, unit string) {
	l := g.lab
	l.Helper()
	l.mountReadOnly(program, g.Path("/usr/bin", name), 0)

	unitFile := "/lib/systemd/system/" + name + ".service"
	g.WriteFile(unitFile, unit)
	l.Must(os.Symlink(unitFile, g.Path("/etc/systemd/system/multi-user.target.wants", name+".service")))
}
