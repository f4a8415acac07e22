package trusted

import (
	"path/filepath"
	"regexp"
)

var (
	interpreter = regexp.MustCompile(`^((ba|da|z|k)?sh|python[0-9.]*|perl|ruby|node|env)$`)
	// isInline matches a shell's -c, alone or as in -ec, after which the script itself follows.
	isInline = regexp.MustCompile(`^-[a-z]*c$`)
	// beforeScript matches an option, and a variable that env sets.
	beforeScript = regexp.MustCompile(`^([-+]|\w+=)`)
	// takesWord matches the options whose value may follow, as in -euo pipefail, -W ignore or -u NAME.
	takesWord = regexp.MustCompile(`^([-+][a-z]*[oO]|-[WXu])$`)
)

// Command checks a step's program, and the script that an interpreter is given after its options.
func Command(argv []string) error {
	if err := Program(argv[0], "step"); err != nil {
		return err
	}
	return script(argv)
}

func script(argv []string) error {
	name := filepath.Base(argv[0])
	if !interpreter.MatchString(name) {
		return nil
	}
	for i := 1; i < len(argv) && !isInline.MatchString(argv[i]); i++ {
		arg := argv[i]
		if filepath.IsAbs(arg) {
			if err := File(arg, "step"); err != nil || name != "env" {
				return err
			}
		} else if beforeScript.MatchString(arg) || takesWord.MatchString(argv[i-1]) {
			continue
		} else if name != "env" {
			return nil
		}
		// What env runs may be an interpreter in its turn.
		return script(argv[i:])
	}
	return nil
}
