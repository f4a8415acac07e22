package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
)

// healthyEnough's error completes "waiting for ...".
func (a *Agent) healthyEnough(l *link, node drain.Node, pending returnNote) error {
	if !node.Ready {
		return errors.New("the node to be ready")
	}
	for _, driver := range pending.Drivers {
		if !slices.Contains(l.Node.Facts().Drivers, driver) {
			return fmt.Errorf("the %s driver to be healthy", driver)
		}
	}
	// The servers may still hold the fingerprint from before the boot.
	if slices.Contains(pending.Drivers, "docker") {
		ctx, cancel := context.WithTimeout(a.ctx, dockerProbe)
		defer cancel()
		if _, err := l.Docker.Containers(ctx, nil); err != nil {
			return fmt.Errorf("Docker (%w)", err) //nolint:staticcheck // A name.
		}
	}
	status := a.cached.Load().status
	if status.Node == nil {
		return errors.New("the list of allocations")
	}
	if i := slices.IndexFunc(status.Rows, func(row drain.Row) bool { return row.Stopping }); i >= 0 {
		return fmt.Errorf("%s to stop", status.Rows[i].Ref)
	}
	for _, check := range a.config().Boot.Checks {
		if err := runCheck(a.ctx, check); err != nil {
			return fmt.Errorf("check %q to pass (%w)", check.Name, err)
		}
	}
	return nil
}

// runCheck runs one of the operator's conditions for the node's return.
func runCheck(ctx context.Context, check config.Check) error {
	ctx, cancel := context.WithTimeout(ctx, check.Timeout)
	defer cancel()
	if check.HTTP != "" {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, check.HTTP, nil)
		if err != nil {
			return err
		}
		return expectSuccess(http.DefaultClient, request)
	}
	command := exec.CommandContext(ctx, check.Command[0], check.Command[1:]...)
	// The agent's own environment holds its tokens.
	command.Env = []string{"PATH=" + os.Getenv("PATH")}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	err := command.Run()
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("it took longer than %s", check.Timeout)
	}
	return err
}

// expectSuccess sends a request. Its error leaves out the URL, which may be a secret.
func expectSuccess(client *http.Client, request *http.Request) error {
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}
