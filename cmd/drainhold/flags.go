package main

import (
	"cmp"
	"errors"
	"flag"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/drainhold/drainhold/internal/config"
)

// settingsFlags are the flags that every command which loads settings has.
type settingsFlags struct {
	config    string
	overrides config.Overrides
	// ownAddress is NOMAD_ADDR before the service's environment is added.
	ownAddress string
}

func defineSettings(flags *flag.FlagSet) *settingsFlags {
	s := &settingsFlags{overrides: config.Overrides{}, ownAddress: strings.TrimSpace(os.Getenv("NOMAD_ADDR"))}
	flags.StringVar(&s.config, "config", "", "The configuration file or directory at `PATH`. Overrides DRAINHOLD_CONFIG.")
	for _, f := range []struct{ name, variable, usage string }{
		{"address", "NOMAD_ADDR", "The `URL` of this host's Nomad client."},
		{"token", "NOMAD_TOKEN", "Nomad's ACL `TOKEN`. A running agent uses its own."},
		{"region", "NOMAD_REGION", "Nomad's `REGION`."},
		{"ca-cert", "NOMAD_CACERT", "The `FILE` with Nomad's CA certificate."},
		{"ca-path", "NOMAD_CAPATH", "A `DIRECTORY` of CA certificates."},
		{"client-cert", "NOMAD_CLIENT_CERT", "The `FILE` with the client certificate."},
		{"client-key", "NOMAD_CLIENT_KEY", "The `FILE` with its key."},
		{"tls-server-name", "NOMAD_TLS_SERVER_NAME", "The `NAME` in Nomad's certificate."},
	} {
		flags.Func(f.name, f.usage+" Overrides "+f.variable+".", func(value string) error {
			s.overrides[f.variable] = value
			return nil
		})
	}
	flags.BoolFunc("tls-skip-verify", "Do not verify Nomad's certificate. Overrides NOMAD_SKIP_VERIFY.", func(value string) error {
		_, err := strconv.ParseBool(value)
		s.overrides["NOMAD_SKIP_VERIFY"] = value
		return err
	})
	return s
}

func (s *settingsFlags) paths() config.Paths {
	paths, _ := config.FindServicePaths(s.config, s.overrides)
	return paths
}

func commandPaths(configFlag string) config.Paths {
	paths, _ := config.FindServicePaths(configFlag, nil)
	return paths
}

// address is the Nomad address that the user named for this command, if any.
func (s *settingsFlags) address() string {
	return cmp.Or(strings.TrimSpace(s.overrides["NOMAD_ADDR"]), s.ownAddress)
}

// longestDuration leaves room for sums of durations, which overflow at 292 years.
const longestDuration = 876_000 * time.Hour

func durationFlag(flags *flag.FlagSet, target *time.Duration, name, usage string) {
	flags.Func(name, usage, func(value string) (err error) {
		if *target, err = time.ParseDuration(value); err != nil || *target <= 0 {
			return errors.New("give a positive duration with its unit, such as 90s or 10m")
		} else if *target > longestDuration {
			return errors.New("give at most 876000h, which is a hundred years")
		}
		return nil
	})
}

func metaFlag(flags *flag.FlagSet, target *map[string]string) {
	flags.Func("meta", "Put `KEY=VALUE` in the drain's metadata. May be repeated.", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		switch {
		case !ok || key == "":
			return errors.New("write it as KEY=VALUE")
		case key == "drainhold":
			return errors.New("that key marks the drain as drainhold's; choose another")
		case !utf8.ValidString(pair):
			return errors.New("it is not valid UTF-8")
		case *target == nil:
			*target = map[string]string{}
		}
		(*target)[key] = value
		return nil
	})
}
