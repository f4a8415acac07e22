package trusted

import (
	"path/filepath"
	"regexp"
)

var interpreter = regexp.MustCompile(`^((ba|da|z|k)?sh|python[0-9.]*|perl|ruby|node|env)$`)

// Command checks a step's program, and the script that an interpreter is given as its first
// argument that is no option.
func Command(argv []string) error {
	if err := Program(argv[0], "step"); err != nil || !interpreter.MatchString(filepath.Base(argv[0])) {
		return err
	}
	for _, arg := range argv[1:] {
		switch {
		case arg == "" || isInline.MatchString(arg):
			return nil
		case arg[0] == '-':
		case filepath.IsAbs(arg):
			return File(arg, "step")
		default:
			return nil
		}
	}
	return nil
}

// isInline matches a shell's -c, alone or as in -ec, after which the script itself follows.
var isInline = regexp.MustCompile(`^-[a-z]*c$`)
