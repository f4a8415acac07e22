// Command drainhold drains the local Nomad node, confirms that every allocation
// has really left, and holds the host's shutdown until then.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/drainhold/drainhold/internal/text"
)

// The exit codes of every command but check, which has its own.
const (
	exitDone       = 0
	exitNotClear   = 1
	exitNotStarted = 2
	exitHarmed     = 3
)

// command is one subcommand. Its file registers it.
type command struct {
	// name may be two words, as in "hook stop".
	name    string
	summary string
	// help follows the summary in the command's own help.
	help    string
	example string
	// arguments describes the words after the flags. If empty, there may be none.
	arguments string
	// usageExit replaces exitNotStarted for bad usage.
	usageExit int
	// define declares the flags, and returns what runs once they are parsed.
	define func(flags *flag.FlagSet) func(ctx context.Context, args []string) error
}

var commands []command

func register(c command) {
	commands = append(commands, c)
	slices.SortFunc(commands, func(a, b command) int { return strings.Compare(a.name, b.name) })
}

// exitError chooses the exit code. Any other error means exitNotStarted.
type exitError struct {
	code int
	// err is nil if all has been said already.
	err error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }
func (e exitError) Unwrap() error { return e.err }

func main() {
	// A closed pipe must not kill a drain half way.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second Ctrl-C ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:]))
}

func run(ctx context.Context, args []string) int {
	err := dispatch(ctx, args)
	if err == nil {
		return exitDone
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitNotStarted, err}
	}
	if exit.err != nil {
		for _, line := range errorLines(exit.err) {
			fmt.Fprintln(os.Stderr, "drainhold:", text.Clean(line))
		}
	}
	return exit.code
}

// errorLines gives each of several joined errors a line of its own.
func errorLines(err error) []string {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var lines []string
		for _, inner := range joined.Unwrap() {
			lines = append(lines, errorLines(inner)...)
		}
		if strings.Join(lines, "\n") == err.Error() {
			return lines
		}
	}
	return []string{err.Error()}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 {
		printOverview(os.Stderr)
		return exitError{code: exitNotStarted}
	}
	switch strings.TrimLeft(args[0], "-") {
	case "help", "h":
		if len(args) == 1 {
			printOverview(os.Stdout)
			return nil
		}
		args = append(args[1:], "-help")
	case "version", "v":
		args[0] = "version"
	}
	for _, c := range commands {
		if words := strings.Fields(c.name); len(args) >= len(words) && slices.Equal(args[:len(words)], words) {
			return c.run(ctx, args[len(words):])
		}
	}
	return unknownCommand(args)
}

func (c command) run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	action := c.define(flags)
	// Flags may come after the other words too.
	var words []string
	err := flags.Parse(args)
	for ; err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		words = append(words, flags.Arg(0))
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		c.printHelp(os.Stdout, flags)
		return nil
	case err != nil:
		return c.badUsage(explainFlagError(err, flags))
	case c.arguments == "" && len(words) > 0 && strings.HasPrefix(c.name, "fleet "):
		return c.badUsage(fmt.Sprintf("unexpected argument %q: %s takes only flags", words[0], c.name))
	case c.arguments == "" && len(words) > 0:
		return c.badUsage(fmt.Sprintf("unexpected argument %q: %s takes only flags, and acts on this host's node", words[0], c.name))
	}
	return action(ctx, words)
}

func (c command) badUsage(cause string) error {
	return exitError{max(c.usageExit, exitNotStarted), fmt.Errorf("%s%s; see `drainhold %s -help`", cause, oddIn(cause), c.name)}
}
