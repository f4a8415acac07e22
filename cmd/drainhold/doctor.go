package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
)

func init() {
	register(command{
		name:    "doctor",
		summary: "Say whether the next shutdown will be held, and how to mend what is wrong",
		help: `It changes nothing. With a running agent it judges that agent's own token and
settings, and else those of this shell. It exits 0 if all is well, 1 for
warnings and 2 for critical findings.`,
		example: "sudo drainhold doctor",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			asJSON := flags.Bool("json", false, "Print the report as JSON.")
			return func(ctx context.Context, _ []string) error {
				report, err := examine(ctx, settings)
				if err != nil {
					return err
				} else if !*asJSON {
					printFindings(os.Stdout, report)
				} else if err := text.WriteJSON(os.Stdout, report); err != nil {
					return err
				}
				return exitError{code: report.ExitCode()}
			}
		},
	})
}

// examine turns what keeps it from examining the host into a finding too.
func examine(ctx context.Context, settings *settingsFlags) (api.DoctorReport, error) {
	silent := api.NewDoctorReport(api.Finding{
		Code: api.AgentSilent, Severity: api.Critical,
		Message: "the agent does not answer", Cure: "run `systemctl restart drainhold`, which does not drain the node",
	})
	switch _, err := runCheck(ctx, settings.paths(), "live"); {
	case errors.Is(err, errSilent):
		return silent, nil
	case errors.Is(err, control.ErrGone):
		if _, err := config.Load(settings.paths(), settings.overrides); err != nil {
			return api.NewDoctorReport(api.BrokenConfig(api.Critical, err)), nil
		}
	}
	report, err := ask(ctx, settings, agent.Observer, func(ctx context.Context, a control.Agent) (api.DoctorReport, error) {
		return a.Doctor(ctx, settings.address())
	})
	if errors.Is(err, errSilent) {
		return silent, nil
	}
	return report, err
}

func printFindings(w io.Writer, report api.DoctorReport) {
	line := func(format string, s ...any) { fmt.Fprintln(w, text.Clean(fmt.Sprintf(format, s...))) }
	if report.NomadVersion != "" {
		line("Nomad %s; a shutdown is held for up to %.0fs", report.NomadVersion, report.Timeout)
	}
	if cloud := report.Cloud; cloud != nil && cloud.Working {
		line("The notices of %s are watched, and its metadata service answers.", cloud.Provider)
	}
	if !report.Agent && report.Timeout > 0 {
		line("No agent is running, so this shell's token and settings were judged.")
	}
	for _, proof := range []api.Proof{api.Granted, api.NotVerified} {
		var names []string
		for _, c := range report.Capabilities {
			if c.State == proof {
				names = append(names, strings.TrimSuffix(c.Name+" in "+c.Namespace, " in "))
			}
		}
		if len(names) > 0 {
			line("%s: %s", strings.ReplaceAll(string(proof), "_", " "), strings.Join(names, ", "))
		}
	}
	counts := map[api.Severity]int{}
	for _, f := range report.Findings {
		counts[f.Severity]++
		line("")
		line("%s %s: %s", f.Severity, f.Code, f.Message)
		line("  cure: %s", f.Cure)
	}
	line("")
	if report.ExitCode() == 0 {
		line("ok: the next shutdown will be held and drained")
	} else {
		line("%s: %d critical, %d warning(s)", report.Status, counts[api.Critical], counts[api.Warning])
	}
}
