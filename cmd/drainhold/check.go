package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
)

const (
	// exitBadCheck is "unknown" to monitoring systems, where 1 and 2 are answers.
	exitBadCheck = 3
	// checkWait is ample, since the agent answers from memory.
	checkWait = 2 * time.Second
)

func init() {
	register(command{
		name:    "check",
		summary: "Run a health check against the running agent",
		help: `  live     the agent's loop runs
  ready    the node is in service and can take work
  armed    the next shutdown will be held and can be drained
  drained  the node is clear now

It prints one line, and exits 0 if passing, 1 for a warning, 2 if critical and
3 for bad usage. Without a running agent every check is critical.`,
		example:   "drainhold check armed",
		arguments: strings.Join(api.CheckNames(), "|"),
		usageExit: exitBadCheck,
		define: func(*flag.FlagSet) func(context.Context, []string) error {
			return func(ctx context.Context, args []string) error {
				if len(args) != 1 || !slices.Contains(api.CheckNames(), args[0]) {
					return exitError{exitBadCheck, badCheck(args)}
				}
				result, err := runCheck(ctx, commandPaths(""), args[0])
				if err != nil {
					result = api.CheckResult{Check: args[0], Level: api.CheckCritical, Message: err.Error()}
				}
				fmt.Println(result)
				return exitError{code: result.Level.ExitCode()}
			}
		},
	})
}

func badCheck(args []string) error {
	names := strings.Join(api.CheckNames(), ", ")
	if len(args) != 1 {
		return fmt.Errorf("check needs one name: %s", names)
	}
	return fmt.Errorf("there is no check %q%s; use one of %s", args[0], suggestion(args[0], "", api.CheckNames()), names)
}

// runCheck never starts an agent: one that ends with the command holds nothing.
func runCheck(ctx context.Context, paths config.Paths, name string) (api.CheckResult, error) {
	client, err := control.Dial(paths.Sockets())
	if err != nil {
		return api.CheckResult{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	result, err := client.Check(ctx, name)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errSilent
	}
	return result, err
}
