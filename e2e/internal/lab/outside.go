package lab

import (
	"context"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/e2e/internal/provision"
)

const (
	module         = "github.com/drainhold/drainhold"
	drainholdPkg   = "cmd/drainhold"
	labtaskPackage = "e2e/internal/labtask"
)

// outside does for a scenario what cannot be done in the sandbox, because it needs the network or
// is shared with other scenarios. Its exported methods are called through net/rpc.
type outside struct {
	ctx  context.Context
	mu   sync.Mutex
	seen Progress
}

// Progress is what a scenario tells its test. It is exported only for net/rpc.
type Progress struct {
	Began   bool
	Skipped string
}

func (o *outside) serve(conn io.ReadWriteCloser) error {
	server := rpc.NewServer()
	if err := server.RegisterName("outside", o); err != nil {
		return err
	}
	go server.ServeConn(conn)
	return nil
}

func (o *outside) progress() Progress {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen
}

func (o *outside) Report(seen Progress, _ *struct{}) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen = seen
	return nil
}

func (o *outside) Nomad(version string, program *provision.Program) (err error) {
	*program, err = provision.Nomad(o.ctx, version)
	return err
}

func (o *outside) Consul(_ struct{}, program *provision.Program) (err error) {
	*program, err = provision.Consul(o.ctx)
	return err
}

func (o *outside) GuestRoot(suite string, dir *string) (err error) {
	*dir, err = provision.GuestRoot(o.ctx, suite)
	return err
}

func (o *outside) SSHGuestRoot(suite string, dir *string) (err error) {
	*dir, err = provision.SSHGuestRoot(o.ctx, suite)
	return err
}

func (o *outside) Build(pkg string, binary *[]byte) (err error) {
	*binary, err = once("build "+pkg, func() ([]byte, error) {
		if override := os.Getenv("DRAINHOLD_LAB_BINARY"); override != "" && pkg == drainholdPkg {
			return os.ReadFile(override)
		}
		// A file in memory leaves nothing to remove after a Ctrl-C.
		fd, err := unix.MemfdCreate("binary", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		defer unix.Close(fd)
		file := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
		if _, err := runInCheckout("env", "CGO_ENABLED=0", "go", "build", "-tags", "grpcnotrace", "-gcflags=all=-l", "-o", file, "./"+pkg); err != nil {
			return nil, err
		}
		return os.ReadFile(file)
	})
	return err
}

func (o *outside) Command(argv []string, output *[]byte) (err error) {
	*output, err = once(fmt.Sprintf("%q", argv), func() ([]byte, error) { return runInCheckout(argv...) })
	return err
}

var results sync.Map

// once shares one result among all the scenarios of this test binary.
func once(key string, produce func() ([]byte, error)) ([]byte, error) {
	result, _ := results.LoadOrStore(key, sync.OnceValues(produce))
	return result.(func() ([]byte, error))()
}

func runInCheckout(argv ...string) ([]byte, error) {
	root, err := checkout()
	if err != nil {
		return nil, err
	}
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = root, &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, output, &stderr)
	}
	return output, nil
}

func checkout() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("run this from a checkout of %s", module)
}

// Checkout returns the path of a file in the repository.
func (l *Lab) Checkout(elem ...string) string {
	l.Helper()
	root, err := checkout()
	l.Must(err)
	return filepath.Join(root, filepath.Join(elem...))
}

// ShippedPolicy returns the text of an ACL policy in the packages.
func (l *Lab) ShippedPolicy(name string) string {
	l.Helper()
	text, err := os.ReadFile(l.Checkout("packaging", "acl", name))
	l.Must(err)
	return string(text)
}

// Outside runs a command such as `make packages` at the top of the repository, on the host and
// with its network, and returns its stdout. Each command runs once for all scenarios of a package.
func (l *Lab) Outside(argv ...string) string {
	l.Helper()
	var output []byte
	l.Must(l.outside.Call("outside.Command", argv, &output))
	return string(output)
}

// Build compiles a main package such as "cmd/drainhold" to a static binary, once for all scenarios
// of a package. The path that it returns is valid in guests too.
func (l *Lab) Build(pkg string) string {
	l.Helper()
	pkg = path.Clean(pkg)
	file := l.Path("bin", path.Base(pkg))
	if _, err := os.Stat(file); err == nil {
		return file
	}
	var binary []byte
	l.Must(l.outside.Call("outside.Build", pkg, &binary))
	// A child forked during the write would keep the file busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	l.Must(os.WriteFile(file, binary, 0o755))
	return file
}
