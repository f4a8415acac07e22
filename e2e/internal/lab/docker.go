package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"

	docker "github.com/fsouza/go-dockerclient"
)

// The images that each Docker in the lab has. All run labtask.
const (
	TaskImage  = "labtask:1"
	PauseImage = "labpause:1"
	// These two have a stop signal of their own: 3, and SIGRTMIN+3.
	QuitImage     = "labtask:quit"
	RealTimeImage = "labtask:real-time"
)

const cniPlugins = "/usr/lib/cni"

var dockerPrograms = []string{"dockerd", "containerd", "iptables"}

// Docker is the lab's own daemon. Stopping it stops its containers; after Kill they run on until
// the next Start.
type Docker struct {
	*Process
	API *docker.Client
	// Host is the value for DOCKER_HOST.
	Host string
}

func (l *Lab) dockerHost() string { return "unix://" + l.Path("docker.sock") }

// startDocker returns before the daemon answers, so that Nomad's servers can start meanwhile.
func (l *Lab) startDocker() {
	l.Helper()
	// Docker keeps a key in the first, and CNI its leases in the second.
	l.shadow("/etc/docker")
	if l.opts.Bridge {
		l.shadow("/var/lib")
	}

	// Docker's built-in containerd would write to /opt.
	socket := l.Path("containerd.sock")
	config := l.WriteFile("docker/containerd.toml", fmt.Sprintf(`version = 2
root = %q
state = "/run/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[grpc]
address = %q
`, l.Path("docker", "containerd"), socket))
	l.daemon("containerd", func() error {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	}, "containerd", "--log-level", "warn", "--config", config).Start()

	l.Docker = &Docker{API: l.dockerClient(l.dockerHost()), Host: l.dockerHost()}
	l.Docker.Process = l.daemon("dockerd", func() error { return ping(l.Docker.API) },
		"dockerd", "--host", l.dockerHost(), "--containerd", socket,
		"--config-file", l.WriteFile("docker/daemon.json", "{}"), "--pidfile", l.Path("docker", "pid"),
		"--data-root", l.Path("docker", "data"), "--exec-root", "/run/docker",
		"--exec-opt", "native.cgroupdriver=cgroupfs")
	l.Docker.stopSignal = syscall.SIGTERM
	l.Docker.spawn()
}

func (l *Lab) dropBrokenDocker() {
	l.Helper()
	d := l.Docker
	poll(patience, func() bool { return !d.Running() || d.ready() == nil })
	err := d.ready()
	if err == nil {
		l.loadImages(d.API)
		_, err = d.runContainer("probe", nil)
	}
	if err == nil {
		err = d.API.RemoveContainer(docker.RemoveContainerOptions{ID: "probe", Force: true})
	}
	if err != nil {
		l.Logf("going on without Docker: %v\n%s", err, d.Kill().LastLine())
		l.Docker = nil
	}
}

// shadow keeps the lab's writes to a directory of the host inside the lab.
func (l *Lab) shadow(dir string) {
	l.Helper()
	if _, err := os.Stat(dir); err == nil {
		l.overlay(dir, dir, l.Path("shadow", dir))
	}
}

func (l *Lab) overlay(lower, target, scratch string) {
	l.Helper()
	for _, dir := range []string{target, scratch + "/upper", scratch + "/work"} {
		l.Must(os.MkdirAll(dir, 0o755))
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%s/work", lower, scratch, scratch)
	if err := syscall.Mount("overlay", target, "overlay", 0, options); err != nil {
		l.Fatalf("mount an overlay of %s: %v", lower, err)
	}
}

func (l *Lab) dockerClient(host string) *docker.Client {
	l.Helper()
	client, err := docker.NewClient(host)
	l.Must(err)
	return client
}

func ping(client *docker.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	return client.PingWithContext(ctx)
}

// imageArchive holds all the images, each with a prefix to its name.
func (l *Lab) imageArchive(prefix string) []byte {
	l.Helper()
	program, err := os.ReadFile(l.Build(labtaskPackage))
	l.Must(err)
	layer := l.archive(map[string][]byte{"labtask": program})
	files := map[string][]byte{"layer.tar": layer}
	var manifest []string
	for i, image := range []struct{ name, stopSignal string }{
		{TaskImage, ""}, {PauseImage, ""}, {QuitImage, "3"}, {RealTimeImage, "SIGRTMIN+3"},
	} {
		config := fmt.Sprintf("config%d.json", i)
		files[config] = fmt.Appendf(nil,
			`{"architecture":%q,"os":"linux","config":{"Entrypoint":["/labtask"],"StopSignal":%q},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, image.stopSignal, sha256.Sum256(layer))
		manifest = append(manifest, fmt.Sprintf(`{"Config":%q,"Layers":["layer.tar"],"RepoTags":[%q]}`, config, prefix+image.name))
	}
	files["manifest.json"] = []byte("[" + strings.Join(manifest, ",") + "]")
	return l.archive(files)
}

func (l *Lab) loadImages(client *docker.Client) {
	l.Helper()
	image := l.imageArchive("")
	var output bytes.Buffer
	l.Must(client.LoadImage(docker.LoadImageOptions{InputStream: bytes.NewReader(image), OutputStream: &output}))
	if _, err := client.InspectImage(TaskImage); err != nil {
		l.Fatalf("load %s: %v\n%s", TaskImage, err, &output)
	}
}

func (l *Lab) archive(files map[string][]byte) []byte {
	l.Helper()
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for name, content := range files {
		l.Must(writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := writer.Write(content)
		l.Must(err)
	}
	l.Must(writer.Close())
	return buffer.Bytes()
}

// RunContainer starts a container that Nomad knows nothing of, and returns its ID. The args are
// labtask's flags.
func (d *Docker) RunContainer(name string, labels map[string]string, args ...string) string {
	d.lab.Helper()
	id, err := d.runContainer(name, labels, args...)
	d.lab.Must(err)
	return id
}

func (d *Docker) runContainer(name string, labels map[string]string, args ...string) (string, error) {
	container, err := d.API.CreateContainer(docker.CreateContainerOptions{
		Name:       name,
		Config:     &docker.Config{Image: TaskImage, Labels: labels, Cmd: args},
		HostConfig: &docker.HostConfig{NetworkMode: "none"},
	})
	if err != nil {
		return "", err
	}
	return container.ID, d.API.StartContainer(container.ID, nil)
}
