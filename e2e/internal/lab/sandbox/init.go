package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// runInit starts the payload, reaps whatever is orphaned, and returns the payload's exit status.
func runInit(inside *Inside) int {
	if err := setUp(inside); err != nil {
		complain(err)
		return exitNoSandbox
	}
	// Programs may signal a parent that they have lost.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)

	payload := again("payload", inside)
	payload.Env = append(payload.Env, "TMPDIR="+filepath.Join(inside.Dir, "tmp"))
	if err := payload.Start(); err != nil {
		complain(err)
		return 1
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			complain(err)
			return 1
		case pid == payload.Process.Pid && status.Signaled():
			return 128 + int(status.Signal())
		case pid == payload.Process.Pid:
			return status.ExitStatus()
		}
	}
}

func setUp(inside *Inside) error {
	unix.Umask(0o022)
	if inside.Mode != Shared {
		if err := isolate(inside.Mode); err != nil {
			return err
		}
	}
	tmp := filepath.Join(inside.Dir, "tmp")
	return errors.Join(os.MkdirAll(tmp, 0o755), os.Chmod(inside.Dir, 0o755), os.Chmod(tmp, 0o777|os.ModeSticky))
}

func isolate(mode Mode) error {
	if os.Getpid() != 1 {
		return errors.New("not in namespaces of its own")
	}
	resolvConf, _ := filepath.EvalSymlinks("/etc/resolv.conf")
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	// This hides the host's sockets, and holds the sandbox's directory.
	if err := mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if strings.HasPrefix(resolvConf, "/run/") {
		if err := errors.Join(os.MkdirAll(filepath.Dir(resolvConf), 0o755), os.WriteFile(resolvConf, nil, 0o644)); err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Sethostname([]byte("lab")), raiseLoopback()); err != nil {
		return err
	}
	if mode == Root {
		return enterCgroups()
	}
	if err := mount("tmpfs", cgroupMount, "tmpfs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}
