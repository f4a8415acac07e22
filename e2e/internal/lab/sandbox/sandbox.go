// Package sandbox runs the current executable again, cut off from the host, and removes all that
// it leaves behind, however the run or its caller ends.
//
// Two more copies of the executable stand between the caller and the payload. The keeper stays on
// the host and cleans up; it has a session of its own, so that it outlives a Ctrl-C. Init is
// process 1 of the new namespaces: it sets them up and reaps orphans.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// Mode is how far a sandbox is cut off from the host.
type Mode string

const (
	// Root has its own network, mounts, processes, host name and cgroups.
	Root Mode = "root"
	// User has the same but for cgroups, in a user namespace and without privileges.
	User Mode = "user"
	// Shared has no namespaces, only a directory of its own.
	Shared Mode = "shared"
)

// Nobody is the user and group that stand in for root where root has no privileges.
const Nobody = 65534

const (
	roleVar = "SANDBOX_ROLE"
	modeVar = "SANDBOX_MODE"
	dirVar  = "SANDBOX_DIR"
	// forceVar picks a mode, instead of the best that the host allows.
	forceVar = "DRAINHOLD_LAB_SANDBOX"

	linkFD = 3
	// exitNoSandbox is init's exit status when it could not set up, and started no payload.
	exitNoSandbox = 125
)

// Inside describes the sandbox to its payload.
type Inside struct {
	Mode Mode
	// Dir is an empty directory that goes away with the sandbox.
	Dir string
	// Link is the file that was given to Run.
	Link *os.File
}

// Current is nil except in the payload.
var Current *Inside

// Taking over in init spares each user a TestMain, and keeps us on the main thread, which
// matters because unshare acts on one thread.
func init() {
	role := os.Getenv(roleVar)
	if role == "" {
		return
	}
	syscall.CloseOnExec(linkFD)
	inside := &Inside{Mode(os.Getenv(modeVar)), os.Getenv(dirVar), os.NewFile(linkFD, "link")}
	for _, name := range []string{roleVar, modeVar, dirVar} {
		_ = os.Unsetenv(name)
	}
	switch role {
	case "keeper":
		os.Exit(keep(inside.Link))
	case "init":
		os.Exit(runInit(inside))
	default:
		Current = inside
	}
}

// Run runs this executable with the given arguments and environment in a sandbox, and returns
// its exit status once the sandbox is gone. Cancelling ctx kills everything inside.
func Run(ctx context.Context, args, env []string, output io.Writer, link *os.File) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	keeper := exec.CommandContext(ctx, self, args...)
	keeper.Env = append(env[:len(env):len(env)], roleVar+"=keeper")
	keeper.Stdout, keeper.Stderr = output, output
	keeper.ExtraFiles = []*os.File{link}
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := keeper.StdinPipe()
	if err != nil {
		return 0, err
	}
	keeper.Cancel = lifeline.Close

	var exit *exec.ExitError
	switch err := keeper.Run(); {
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case errors.As(err, &exit):
		return exit.ExitCode(), nil
	default:
		return 0, err
	}
}

// again prepares the next copy of this executable.
func again(role string, inside *Inside) *exec.Cmd {
	self, err := os.Executable()
	cmd := exec.Command(self, os.Args[1:]...)
	if err != nil {
		cmd.Err = err
	}
	cmd.Env = append(os.Environ(), roleVar+"="+role, modeVar+"="+string(inside.Mode), dirVar+"="+inside.Dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{inside.Link}
	return cmd
}

func complain(err error) { fmt.Fprintln(os.Stderr, "sandbox:", err) }
