package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	docker "github.com/fsouza/go-dockerclient"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

// PodmanImage is TaskImage by the name that Podman gives it.
const PodmanImage = localImages + TaskImage

const localImages = "localhost/"

// Podman is the lab's own API service. Its containers run on without it.
type Podman struct {
	*Process
	API *docker.Client
	// Socket is the path at which it listens.
	Socket string
}

func (o *outside) Podman(_ struct{}, prefix *string) (err error) {
	*prefix, err = provision.Podman(o.ctx)
	return err
}

// providePodman mounts Podman where guests and other users can see it too.
func (l *Lab) providePodman() {
	l.Helper()
	// The runc that comes with Podman needs a newer libseccomp than comes with it, so the host's is used.
	l.NeedRoot("Podman", "runc")
	var prefix string
	if err := l.outside.Call("outside.Podman", struct{}{}, &prefix); err != nil {
		l.Skipf("needs Podman: %v", err)
	}
	l.mountReadOnly(prefix, l.podmanPath(), os.ModeDir)
	l.mountReadOnly(l.podmanPath("bin", "nomad-driver-podman"), l.Path("bin", "plugins", "nomad-driver-podman"), 0)
}

func (l *Lab) mountReadOnly(source, target string, kind os.FileMode) {
	l.Helper()
	l.Must(os.MkdirAll(filepath.Dir(target), 0o755))
	if kind.IsDir() {
		l.Must(os.Mkdir(target, 0o755))
	} else {
		l.Must(os.WriteFile(target, nil, 0o644))
	}
	l.Must(syscall.Mount(source, target, "", syscall.MS_BIND, ""))
	l.Must(syscall.Mount("", target, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
}

func (l *Lab) podmanPath(elem ...string) string {
	return l.Path("bin", "podman", filepath.Join(elem...))
}

// podmanFiles are the settings of a Podman that keeps all it has in two directories, by name.
func (l *Lab) podmanFiles(cgroupManager, runtime, runDir, dataDir string) map[string]string {
	return map[string]string{
		"containers.conf": fmt.Sprintf(`[containers]
default_ulimits = []
default_sysctls = []
pids_limit = 0
[network]
network_config_dir = "%[4]s/networks"
[engine]
cgroup_manager = %[1]q
events_logger = "file"
lock_type = "file"
runtime = "runc"
tmp_dir = "%[3]s/libpod"
helper_binaries_dir = [%[5]q]
conmon_path = [%[6]q]
[engine.runtimes]
runc = [%[2]q]
`, cgroupManager, runtime, runDir, dataDir, l.podmanPath("lib", "podman"), l.podmanPath("bin", "conmon")),
		"storage.conf": fmt.Sprintf("[storage]\ndriver = \"vfs\"\nrunroot = \"%s/storage\"\ngraphroot = \"%s/storage\"\n", runDir, dataDir),
		"policy.json":  `{"default": [{"type": "insecureAcceptAnything"}]}`,
	}
}

func podmanEnv(settingsDir string) []string {
	return []string{"CONTAINERS_CONF=" + settingsDir + "/containers.conf", "CONTAINERS_STORAGE_CONF=" + settingsDir + "/storage.conf"}
}

// podmanLoad gives the arguments that load the lab's images.
func (l *Lab) podmanLoad(settingsDir string) []string {
	l.Helper()
	archive := l.WriteFile("bin/images.tar", string(l.imageArchive(localImages)))
	return []string{"load", "--quiet", "--signature-policy", settingsDir + "/policy.json", "--input", archive}
}

func (l *Lab) startPodman() {
	l.Helper()
	dir := l.Path("podman")
	runc, err := exec.LookPath("runc")
	l.Must(err)
	for name, content := range l.podmanFiles("cgroupfs", runc, dir+"/run", dir+"/data") {
		l.WriteFile("podman/"+name, content)
	}
	// Podman keeps a cache there, whatever its settings say.
	if !l.opts.Bridge {
		l.shadow("/var/lib")
	}
	p := &Podman{Socket: dir + "/podman.sock"}
	home := fmt.Sprint("/run/user/", sandbox.Nobody)
	if l.opts.RootlessPodman {
		p.Socket = home + "/podman/podman.sock"
		l.Must(os.MkdirAll(filepath.Dir(p.Socket), 0o755))
	}
	p.API = l.dockerClient("unix://" + p.Socket)
	p.Process = l.daemon("podman", func() error { return ping(p.API) }, l.podmanPath("bin", "podman"), "system", "service", "--time=0", "unix://"+p.Socket)
	p.Env, p.stopSignal = podmanEnv(dir), syscall.SIGTERM
	if l.opts.RootlessPodman {
		p.user = &syscall.Credential{Uid: sandbox.Nobody, Gid: sandbox.Nobody}
		p.Env = append(p.Env, "HOME="+home, "XDG_RUNTIME_DIR="+home)
		l.sh("chown", "-R", fmt.Sprintf("%d:%[1]d", sandbox.Nobody), dir, home)
	}
	l.Podman = p
	p.Command(l.podmanLoad(dir)...)
	p.Start()
}

// Command runs `podman`, which needs no service, and returns its trimmed stdout.
func (p *Podman) Command(args ...string) string {
	p.lab.Helper()
	command := p.lab.command(append([]string{p.Args[0]}, args...)...)
	command.Env, command.user = p.Env, p.user
	command.Start()
	return strings.TrimSpace(command.Wait().WantExit(0).Stdout)
}

// Names lists all containers, running or not.
func (p *Podman) Names() []string {
	p.lab.Helper()
	return strings.Fields(p.Command("ps", "--all", "--format", "{{.Names}}"))
}

// podmanUnits are as Podman's packages have them: the service ends when it has been idle for 5 s.
var podmanUnits = map[string]string{
	"podman.socket": "[Socket]\nListenStream=/run/podman/podman.sock\nSocketMode=0660\n[Install]\nWantedBy=sockets.target\n",
	"podman.service": "[Unit]\nRequires=podman.socket\nAfter=podman.socket\nStartLimitIntervalSec=0\n" +
		"[Service]\nDelegate=true\nType=exec\nKillMode=process\nExecStart=/usr/bin/podman system service\n",
}

// limitlessRunc drops a container's limits, for a guest that has no cgroup controllers.
const limitlessRunc = `#!/bin/sh
for arg; do
	if [ "$last" = --bundle ]; then
		spec=$(%s/jq 'del(.linux.resources)' "$arg/config.json") && printf %%s "$spec" > "$arg/config.json"
	fi
	last=$arg
done
exec /usr/sbin/runc "$@"
`

const (
	guestPodmanSettings = "/etc/containers"
	guestRunc           = "/usr/local/bin/podman-runc"
)

func (g *Guest) installPodman() {
	l := g.lab
	l.Helper()
	for name, content := range l.podmanFiles("systemd", guestRunc, "/run/containers", "/var/lib/containers") {
		g.WriteFile(guestPodmanSettings+"/"+name, content)
	}
	for path, script := range map[string]string{
		guestRunc:         fmt.Sprintf(limitlessRunc, l.podmanPath("bin")),
		"/usr/bin/podman": fmt.Sprintf("#!/bin/sh\nexport %s\nexec %s \"$@\"\n", strings.Join(podmanEnv(guestPodmanSettings), " "), l.podmanPath("bin", "podman")),
	} {
		g.WriteFile(path, script)
		l.Must(os.Chmod(g.Path(path), 0o755))
	}
	for name, unit := range podmanUnits {
		g.WriteFile("/lib/systemd/system/"+name, unit)
	}
	l.Must(os.MkdirAll(g.Path("/etc/systemd/system/sockets.target.wants"), 0o755))
	l.Must(os.Symlink("/lib/systemd/system/podman.socket", g.Path("/etc/systemd/system/sockets.target.wants/podman.socket")))
}
