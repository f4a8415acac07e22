package config

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/trusted"
)

const defaultStepTimeout = 10 * time.Minute

// Step is a command of the operator's.
type Step = life.Step

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func stepSection(c *Config, name string) section {
	step, when := Step{Name: name, Timeout: defaultStepTimeout}, ""
	return section{
		settings: map[string]setter{
			"when":    text(&when, oneOf(string(life.BeforeDrain), string(life.BeforeReboot), string(life.AfterReturn))),
			"command": checked(words(&step.Command), func() error { return checkCommand(step.Command) }),
			"env":     checked(typed(&step.Env, cty.Map(cty.String), `a map of text, such as { LANG = "C" }`), func() error { return checkEnv(step.Env) }),
			"timeout": span(&step.Timeout, time.Second, day),
		},
		finish: func() error {
			switch step.When = life.When(strings.ToLower(when)); {
			case !pluginName.MatchString(name):
				return errors.New("needs a name of at most 32 letters, digits, dashes and underscores")
			case when == "":
				return errors.New(`needs when = "before_drain", "before_reboot" or "after_return"`)
			case len(step.Command) == 0:
				return errors.New(`needs a command, such as ["/usr/bin/apt-get", "-y", "upgrade"]`)
			}
			// Steps run in order, so one that a later file replaces keeps its place.
			i := slices.IndexFunc(c.Steps, func(old Step) bool { return old.Name == name })
			if i < 0 {
				i, c.Steps = len(c.Steps), append(c.Steps, step)
			} else if c.Steps[i].Distrust == unvetted {
				return errors.New("is in this file twice; give each step a name of its own")
			}
			c.Steps[i], c.Steps[i].Distrust = step, unvetted
			return nil
		},
	}
}

func checked(set setter, check func() error) setter {
	return func(value cty.Value) error {
		if err := set(value); err != nil {
			return err
		}
		return check()
	}
}

func checkCommand(argv []string) error {
	switch {
	case len(argv) == 0:
		return nil
	case !filepath.IsAbs(argv[0]) || strings.ContainsAny(argv[0], " \t\n"):
		return fmt.Errorf(`starts with %q; there is no shell, so give the program's absolute path and then each argument by itself, as in ["/usr/bin/apt-get", "update"]`, argv[0])
	case strings.Contains(strings.Join(argv, ""), "\x00"):
		return errors.New("has a NUL character, which no program can be given; delete it")
	}
	return nil
}

func checkEnv(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		switch {
		case !variableName.MatchString(name):
			return fmt.Errorf("has the name %q; use letters, digits and underscores", name)
		case strings.HasPrefix(name, "DRAINHOLD_"):
			return fmt.Errorf("sets %s, but drainhold sets the variables that start with DRAINHOLD_; choose another name", name)
		case slices.Contains(life.TokenVariables(), name):
			return fmt.Errorf("sets %s, but a step is given no token; have its program read one from a file", name)
		case strings.ContainsFunc(env[name], func(r rune) bool { return r < ' ' || r == 0x7f }):
			return fmt.Errorf("has a control character in %s, which systemd may refuse; delete it", name)
		}
	}
	return nil
}

// unvetted marks the steps of the file that is being read.
const unvetted = "its settings have not been checked"

// vetSettings notes, in the steps that were just read from a file, whether others could have written it.
func vetSettings(steps []Step, path string, fromFile func(Step) bool) {
	for i := range steps {
		if !fromFile(steps[i]) {
			continue
		}
		full, err := filepath.Abs(path)
		if steps[i].Distrust = ""; err == nil {
			err = trusted.File(full, "step")
		}
		if err != nil {
			steps[i].Distrust = err.Error()
		}
	}
}

// VetStep refuses a step whose settings, when they were read, or whose program now, someone but root could change.
func VetStep(step Step) error {
	if step.Distrust != "" {
		return errors.New(step.Distrust)
	} else if len(step.Command) == 0 {
		return errors.New("it has no command")
	}
	return trusted.Command(step.Command)
}
