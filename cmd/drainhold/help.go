package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/agext/levenshtein"

	"github.com/drainhold/drainhold/internal/api"
)

const overview = `drainhold drains this Nomad node, confirms that every allocation has really
left, and holds the host's shutdown until then.`

func printOverview(w io.Writer) {
	fmt.Fprintf(w, "%s\n\nUsage: drainhold COMMAND [flags]\n\n", overview)
	printCommands(w, "")
	fmt.Fprintln(w, "\n`drainhold COMMAND -help` gives a command's flags and an example.")
}

func printCommands(w io.Writer, prefix string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range commands {
		if strings.HasPrefix(c.name, prefix) {
			fmt.Fprintf(table, "  %s\t%s\n", c.name, c.summary)
		}
	}
	_ = table.Flush()
}

func (c command) printHelp(w io.Writer, flags *flag.FlagSet) {
	fmt.Fprintf(w, "Usage: %s\n\n%s.\n", strings.TrimSpace("drainhold "+c.name+" [flags] "+c.arguments), c.summary)
	if c.help != "" {
		fmt.Fprintf(w, "\n%s\n", c.help)
	}
	fmt.Fprintf(w, "\nExample:\n  %s\n", strings.ReplaceAll(c.example, "\n", "\n  "))
	heading := "\nFlags:\n"
	flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		fmt.Fprintf(w, "%s  %s\n      %s\n", heading, strings.TrimSpace("-"+f.Name+" "+value), usage)
		heading = ""
	})
}

func unknownCommand(args []string) error {
	var names, family []string
	for _, c := range commands {
		names = append(names, strings.Fields(c.name)[0])
		if strings.HasPrefix(c.name, args[0]+" ") {
			family = append(family, "`"+c.name+"`")
		}
	}
	switch last := strings.TrimLeft(args[len(args)-1], "-"); {
	case len(family) > 0 && (last == "help" || last == "h"):
		fmt.Printf("Usage: drainhold %s COMMAND [flags]\n\n", args[0])
		printCommands(os.Stdout, args[0]+" ")
		return nil
	case len(family) > 0:
		return fmt.Errorf("%s needs a second word: use %s", args[0], strings.Join(family, " or "))
	}
	return fmt.Errorf("there is no command %q%s; see `drainhold help`", args[0], suggestion(args[0], "", names))
}

func explainFlagError(err error, flags *flag.FlagSet) string {
	typed, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !unknown {
		return err.Error()
	}
	var names []string
	flags.VisitAll(func(f *flag.Flag) { names = append(names, f.Name) })
	return "there is no flag -" + typed + suggestion(typed, "-", names)
}

// oddIn names a character that came with a paste, in words that a message repeats.
func oddIn(words string) string {
	if name := api.FirstOdd(words); name != "" {
		return " (it has " + name + ")"
	}
	return ""
}

func suggestion(typed, prefix string, names []string) string {
	best, least := "", 3
	for _, name := range names {
		if distance := levenshtein.Distance(typed, name, nil); distance < least && distance < len(typed) {
			best, least = name, distance
		}
	}
	if best == "" {
		return ""
	}
	return " (did you mean " + prefix + best + "?)"
}
