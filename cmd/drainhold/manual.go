package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

func init() {
	register(command{
		name:    "manual",
		summary: "Print the man page",
		help:    "The packages install it as drainhold(1).",
		example: "drainhold manual | man -l -",
		define: func(*flag.FlagSet) func(context.Context, []string) error {
			return func(context.Context, []string) error {
				_, err := fmt.Print(manual())
				return err
			}
		},
	})
}

// manualEntry is a term and its meaning.
type manualEntry struct{ term, text string }

var manualSections = []struct {
	title   string
	entries []manualEntry
}{
	{"EXIT STATUS", []manualEntry{
		{strconv.Itoa(exitDone), "Done. For a drain, the node is clear."},
		{strconv.Itoa(exitNotClear), "The node is not clear."},
		{strconv.Itoa(exitNotStarted), "The command could not start. A command whose own entry gives other codes follows those."},
		{strconv.Itoa(exitHarmed), "With drain -fail-on-harm, the node is clear, but with harms."},
	}},
	{"ENVIRONMENT", []manualEntry{
		{"DRAINHOLD_CONFIG", "The configuration file, or a directory of them."},
		{"DRAINHOLD_STATE_DIR", "Where the journal is kept."},
		{"DRAINHOLD_SOCKET", "The agent's socket."},
		{"DRAINHOLD_HTTP_ADDR", "Overrides the http_addr setting."},
		{"NOMAD_*, CONSUL_*, DOCKER_*", "Addresses, tokens and certificates, under the names that those programs use."},
	}},
	{"UNITS", []manualEntry{
		{"drainhold.service", "The agent. It drains under a logind delay lock while the whole host is still up."},
		{"drainhold-hold.service", "Joins that drain or starts it, and takes over if the agent is dead."},
		{"drainhold-sweep.service", "Stops what is left, between Nomad's stop and Docker's."},
		{"drainhold-arm.service", "Starts the hold and the sweep before Nomad, whatever else is still starting."},
		{"drainhold-boot.service", "Finishes a sweep that was cut off, before Nomad starts."},
	}},
	{"FILES", []manualEntry{
		{"/etc/drainhold/drainhold.hcl", "The settings."},
		{"/etc/drainhold/drainhold.env", "The units' environment, with the tokens."},
		{"/usr/share/drainhold/acl", "ACL policies for Nomad and Consul."},
		{"/var/lib/drainhold", "The journal."},
		{"/run/drainhold/agent.sock", "The agent's socket. The drainhold group may read from it; changes need root."},
	}},
}

func manual() string {
	var page roff
	page.request(fmt.Sprintf(`TH DRAINHOLD 1 %s "drainhold %s" "drainhold manual"`, manualDate(), currentVersion()))
	// Flags and paths must not be hyphenated.
	page.request("nh")
	page.request("ad l")
	page.request("SH NAME")
	page.text("drainhold - drain a Nomad node, and hold its host's shutdown until it is clear")
	page.request("SH SYNOPSIS")
	page.text("drainhold COMMAND [flags]")
	page.request("SH DESCRIPTION")
	page.text(overview)

	page.request("SH COMMANDS")
	settings := command{define: func(flags *flag.FlagSet) func(context.Context, []string) error {
		defineSettings(flags)
		return nil
	}}.options()
	for _, c := range commands {
		page.command(c, settings)
	}
	page.request(`SH "SETTINGS FLAGS"`)
	page.options(settings)

	for _, section := range manualSections {
		page.request("SH " + strconv.Quote(section.title))
		for _, entry := range section.entries {
			page.entry(entry)
		}
	}
	page.request(`SH "SEE ALSO"`)
	page.text("drainhold.hcl(5), logind.conf(5), systemd-inhibit(1)")
	return page.String()
}

// manualDate follows SOURCE_DATE_EPOCH, so that a package can be built twice alike.
func manualDate() string {
	date := time.Now()
	if seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64); err == nil {
		date = time.Unix(seconds, 0)
	}
	return date.UTC().Format(time.DateOnly)
}

type roff struct{ strings.Builder }

var roffSpecial = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, `"`, `\(dq`)

func (r *roff) request(line string) { r.WriteString("." + line + "\n") }

func (r *roff) text(text string) {
	for line := range strings.SplitSeq(roffSpecial.Replace(text), "\n") {
		switch {
		case line == "":
			line = ".sp"
		case line[0] == '.':
			line = `\&` + line
		}
		r.WriteString(line + "\n")
	}
}

func (r *roff) entry(e manualEntry) {
	r.request("TP")
	r.request("B " + roffSpecial.Replace(e.term))
	r.text(e.text)
}

func (r *roff) options(options []option) {
	for _, o := range options {
		r.entry(manualEntry{strings.TrimSpace("-" + o.name + " " + o.value), o.usage})
	}
}

// command leaves out the settings flags, which have a section of their own.
func (r *roff) command(c command, settings []option) {
	all := c.options()
	own := slices.DeleteFunc(slices.Clone(all), func(o option) bool { return slices.Contains(settings, o) })
	usage := "drainhold " + c.name
	if len(all)-len(own) == len(settings) {
		usage += " [settings flags]"
	} else {
		own = all
	}
	if len(own) > 0 {
		usage += " [flags]"
	}
	r.request("SS " + roffSpecial.Replace(strings.TrimSpace(usage+" "+c.arguments)))
	r.text(strings.TrimSpace(c.summary + ".\n" + c.help))
	r.options(own)
	r.request("PP")
	r.text("Example:")
	r.request("IP")
	r.request("EX")
	r.text(c.example)
	r.request("EE")
}
