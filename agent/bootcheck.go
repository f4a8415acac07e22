package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/internal/config"
)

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
