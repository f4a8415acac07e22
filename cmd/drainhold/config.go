package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"

	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/text"
)

func init() {
	register(command{
		name:    "config validate",
		summary: "Check a configuration file or directory",
		help: `It names the file and line of each mistake, and contacts nothing. Exit 0 means
valid, and 2 not valid. Without PATH it checks what the agent would read.`,
		example:   "drainhold config validate /etc/drainhold/drainhold.hcl",
		arguments: "[PATH]",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			path := flags.String("config", "", "The configuration file or directory at `PATH`. Overrides DRAINHOLD_CONFIG.")
			return func(_ context.Context, args []string) error {
				if len(args) > 1 || (len(args) == 1 && *path != "" && *path != args[0]) {
					return command{name: "config validate"}.badUsage("give one file or directory")
				} else if len(args) == 1 {
					*path = args[0]
				}
				return validateConfig(commandPaths(*path))
			}
		},
	})
}

func validateConfig(paths config.Paths) error {
	c, err := config.Load(paths, nil)
	for _, step := range c.Steps {
		switch refusal := config.VetStep(step); {
		case errors.Is(refusal, fs.ErrNotExist):
			// The settings may be meant for another host.
			fmt.Fprintln(os.Stderr, text.Clean(fmt.Sprintf("drainhold: warning: step %q could not run on this host: %v", step.Name, refusal)))
		case refusal != nil:
			err = errors.Join(err, fmt.Errorf("step %q is refused: %w", step.Name, refusal))
		}
	}
	if err != nil {
		return err
	}
	if _, err := os.Stat(paths.Config); err != nil {
		fmt.Println(text.Clean(paths.Config + " does not exist, so the default settings apply"))
	} else {
		fmt.Println(text.Clean(paths.Config + " is valid"))
	}
	return nil
}
