package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

func init() {
	register(command{
		name:      "completion",
		summary:   "Print the completion script for a shell",
		help:      "The packages install these scripts already.",
		example:   "source <(drainhold completion bash)",
		arguments: "bash|zsh|fish",
		define:    func(*flag.FlagSet) func(context.Context, []string) error { return printCompletion },
	})
}

func printCompletion(_ context.Context, args []string) error {
	write := map[string]func([]menu) string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}[strings.Join(args, " ")]
	if write == nil {
		return command{name: "completion"}.badUsage("name one shell: bash, zsh or fish")
	}
	_, err := fmt.Print(write(menus()))
	return err
}

// option is a flag as its help shows it. A boolean one has no value.
type option struct{ name, value, usage string }

func (o option) takesFile() bool      { return o.value == "FILE" || o.value == "PATH" }
func (o option) takesDirectory() bool { return o.value == "DIRECTORY" }

// hint is the usage's first sentence.
func (o option) hint() string {
	first, _, _ := strings.Cut(o.usage, ". ")
	return strings.TrimSuffix(first, ".")
}

func (c command) options() []option {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	c.define(flags)
	var options []option
	flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		options = append(options, option{f.Name, value, usage})
	})
	return options
}

// menu is what may follow some words on the command line.
type menu struct {
	after   string
	words   []menuWord
	options []option
	// final is set if after is a whole command, so that the menu applies to the rest of the line.
	final bool
	// paths is set if the command takes paths after its flags.
	paths bool
}

type menuWord struct{ text, hint string }

var argumentChoices = regexp.MustCompile(`^[a-z]+(\|[a-z]+)+$`)

func menus() []menu {
	all := []menu{{words: []menuWord{{"help", "List the commands"}}}}
	offer := func(after string, word menuWord) {
		i := slices.IndexFunc(all, func(m menu) bool { return m.after == after })
		if i < 0 {
			i, all = len(all), append(all, menu{after: after})
		}
		if !slices.Contains(all[i].words, word) {
			all[i].words = append(all[i].words, word)
		}
	}
	for _, c := range commands {
		if family, second, isTwo := strings.Cut(c.name, " "); isTwo {
			offer("", menuWord{family, "The " + family + " commands"})
			offer(family, menuWord{second, c.summary})
		} else {
			offer("", menuWord{c.name, c.summary})
		}
		all = append(all, menu{
			after: c.name, final: true, paths: strings.Contains(c.arguments, "PATH"),
			options: append(c.options(), option{name: "help", usage: "Show this command's help"}),
		})
		if argumentChoices.MatchString(c.arguments) {
			for choice := range strings.SplitSeq(c.arguments, "|") {
				offer(c.name, menuWord{text: choice})
			}
		}
	}
	return all
}

func (m menu) wordList() string {
	var texts []string
	for _, word := range m.words {
		texts = append(texts, word.text)
	}
	return strings.Join(texts, " ")
}

// flagList names the options for which wanted is true.
func (m menu) flagList(wanted func(option) bool) string {
	var names []string
	for _, o := range m.options {
		if wanted(o) {
			names = append(names, "-"+o.name)
		}
	}
	return strings.Join(names, " ")
}

// pattern matches the words before the cursor, each followed by a space, in a `case` of bash or zsh.
func (m menu) pattern() string {
	if m.final {
		return shellQuote(m.after+" ") + "*"
	}
	return shellQuote(strings.TrimLeft(m.after+" ", " "))
}

func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

const bashScript = `# bash completion for drainhold
_drainhold() {
	local current=$2 previous=$3 typed='' word words='' flags='' valued='' files='' directories='' paths=false
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do typed+="$word "; done
	case $typed in
%s	esac
	# bash splits -flag=value at the sign.
	if [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD-2]}; fi
	COMPREPLY=()
	if [[ " $files " == *" $previous "* ]]; then
		compopt -o default
	elif [[ " $directories " == *" $previous "* ]]; then
		compopt -o dirnames
	elif [[ " $valued " != *" $previous "* ]]; then
		if $paths && [[ $current != -* ]]; then compopt -o default; return; fi
		if [[ $current == -* || -z $words ]]; then words=$flags; fi
		mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
	fi
}
complete -F _drainhold drainhold
`

func bashCompletion(menus []menu) string {
	var cases strings.Builder
	for _, m := range menus {
		fmt.Fprintf(&cases, "\t%s) words='%s' flags='%s' valued='%s' files='%s' directories='%s' paths=%t ;;\n",
			m.pattern(), m.wordList(), m.flagList(func(option) bool { return true }),
			m.flagList(func(o option) bool { return o.value != "" }), m.flagList(option.takesFile), m.flagList(option.takesDirectory), m.paths)
	}
	return fmt.Sprintf(bashScript, &cases)
}

const zshScript = `#compdef drainhold
_drainhold() {
	local typed='' word
	local -a choices
	for word in "${(@)words[2,CURRENT-1]}"; do typed+="$word "; done
	case $typed in
%s	esac
}
if [[ $funcstack[1] == _drainhold ]]; then _drainhold "$@"; else compdef _drainhold drainhold; fi
`

var zshSpecial = strings.NewReplacer(`\`, `\\`, `[`, `\[`, `]`, `\]`, `:`, `\:`)

func zshCompletion(menus []menu) string {
	var cases strings.Builder
	for _, m := range menus {
		fmt.Fprintf(&cases, "\t%s)\n", m.pattern())
		if !m.final {
			cases.WriteString("\t\tchoices=(\n")
			for _, word := range m.words {
				fmt.Fprintf(&cases, "\t\t\t%s\n", shellQuote(word.text+":"+word.hint))
			}
			cases.WriteString("\t\t)\n\t\t_describe command choices ;;\n")
			continue
		}
		fmt.Fprintf(&cases, "\t\tshift %[1]d words; (( CURRENT -= %[1]d ))\n\t\t_arguments", len(strings.Fields(m.after)))
		for _, o := range m.options {
			fmt.Fprintf(&cases, " \\\n\t\t\t%s", shellQuote(zshOption(o)))
		}
		if len(m.words) > 0 {
			fmt.Fprintf(&cases, " '1:choice:(%s)'", m.wordList())
		} else if m.paths {
			cases.WriteString(" '*:path:_files'")
		}
		cases.WriteString(" ;;\n")
	}
	return fmt.Sprintf(zshScript, &cases)
}

func zshOption(o option) string {
	spec := "*-" + o.name + "[" + zshSpecial.Replace(o.hint()) + "]"
	switch value := ":" + zshSpecial.Replace(o.value) + ":"; {
	case o.takesFile():
		return spec + value + "_files"
	case o.takesDirectory():
		return spec + value + "_files -/"
	case o.value != "":
		return spec + value + " "
	}
	return spec
}

const fishScript = `# fish completion for drainhold
function __drainhold_after
	string match --quiet -- $argv[1] (string join ' ' -- drainhold (commandline -opc)[2..-1] '')
end
complete -c drainhold -f
`

var fishSpecial = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

func fishCompletion(menus []menu) string {
	var script strings.Builder
	script.WriteString(fishScript)
	for _, m := range menus {
		pattern := strings.TrimSpace("drainhold "+m.after) + " "
		if m.final {
			pattern += "*"
		}
		offer := func(what, hint string) {
			fmt.Fprintf(&script, "complete -c drainhold -n '__drainhold_after \"%s\"' %s -d '%s'\n", pattern, what, fishSpecial.Replace(hint))
		}
		if m.paths {
			offer("-F", "Path")
		}
		for _, word := range m.words {
			offer("-a "+word.text, word.hint)
		}
		for _, o := range m.options {
			what := "-o " + o.name
			switch {
			case o.takesFile():
				what += " -r -F"
			case o.takesDirectory():
				what += " -x -a '(__fish_complete_directories)'"
			case o.value != "":
				what += " -x"
			}
			offer(what, o.hint())
		}
	}
	return script.String()
}
