// Package probe runs a command or sends a request, and says only whether it worked.
package probe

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
)

// Check is one of the operator's conditions: a command that exits 0, or a URL that answers 2xx.
type Check struct {
	Name    string
	HTTP    string
	Command []string
	Timeout time.Duration
}

// Run says why the check does not pass.
func (check Check) Run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, check.Timeout)
	defer cancel()
	if check.HTTP != "" {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, check.HTTP, nil)
		if err != nil {
			return err
		}
		return Send(http.DefaultClient, request)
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

// Send fails unless the answer is a success. Its error leaves out the URL, which may be a secret.
func Send(client *http.Client, request *http.Request) error {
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
