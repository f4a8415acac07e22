package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

// need is a capability, and what it means to lack it.
type need struct {
	name     string
	severity api.Severity
	loss     string
}

var (
	hostNeeds = []need{
		{name: "agent:read", severity: api.Critical, loss: "the local node cannot be found"},
		{name: "node:read", severity: api.Critical, loss: "the node cannot be watched"},
		{name: "node:write", severity: api.Critical, loss: "the node cannot be drained"},
	}
	namespaceNeeds = []need{
		{name: "read-job", severity: api.Critical, loss: "allocations there cannot be confirmed"},
		{name: "alloc-lifecycle", severity: api.Warning, loss: "system jobs cannot be stopped in order, nor batch work be run again elsewhere"},
		{name: "submit-job", severity: api.Info, loss: "a stalled job cannot be evaluated again, and a leftover service may stay in Nomad's registry"},
	}
	volumeNeed = need{name: "csi-mount-volume", severity: api.Warning, loss: "a stranded claim cannot be released"}
	pluginNeed = need{name: "plugin:read", severity: api.Warning, loss: "a stranded claim cannot be released"}
)

const seePolicy = "the whole policy is in /usr/share/drainhold/acl/"

func (e *examination) token() {
	inUse := e.namespaces(func(drain.Alloc) bool { return true })
	if len(inUse) == 0 && e.Token.Grants != nil && e.Token.Grants.Allows("read-job", "default") {
		// The first job will most likely be there.
		inUse = []string{"default"}
	}
	for _, n := range hostNeeds {
		e.require(n, "")
	}
	plans := e.planning(inUse)
	for _, n := range namespaceNeeds {
		if n.name == "submit-job" && !plans {
			n.loss += "; nor has it plan-job, so a full cluster is not foreseen"
		}
		e.require(n, inUse...)
	}
	if e.usesVolumes() {
		e.require(volumeNeed, e.namespaces(func(a drain.Alloc) bool { return len(a.Volumes) > 0 })...)
		e.require(pluginNeed, "")
	}

	e.fleetSlots()
	e.fleetExtras()
	e.scaling()

	if e.Token.Grants == nil {
		e.unverified()
	} else if rule, found := e.Token.Grants.Unreadable(); found && !e.lacks("read-job") {
		e.hidden(rule)
	}
}

// planning reports whether the token may ask the scheduler about jobs in all these namespaces.
func (e *examination) planning(namespaces []string) bool {
	for _, namespace := range namespaces {
		proof := e.prove("plan-job", namespace)
		if proof == api.Missing {
			proof = e.prove("submit-job", namespace)
		}
		e.capabilities = append(e.capabilities, api.Capability{Name: "plan-job", Namespace: namespace, State: proof, Optional: true})
	}
	return !e.lacks("plan-job")
}

// fleetSlots is optional: a shutdown takes no slot.
func (e *examination) fleetSlots() {
	settings, proof := e.Settings, api.NotVerified
	if grants := e.Token.Grants; grants != nil && grants.AllowsVariable(settings.FleetNamespace, api.FleetPrefix+e.fleetGroup()) {
		proof = api.Granted
	} else if grants != nil {
		proof = api.Missing
		e.find(api.CapabilityOptional, api.Info, fmt.Sprintf("the token may not read and write the variables under %s in namespace %q, so `drainhold reboot` cannot take a fleet slot",
			api.FleetPrefix, settings.FleetNamespace), "none is needed; if wanted, add a variables block for that path; "+seePolicy)
	}
	e.capabilities = append(e.capabilities, api.Capability{Name: "variables", Namespace: settings.FleetNamespace, State: proof, Optional: true})
}

func (e *examination) namespaces(matches func(drain.Alloc) bool) []string {
	var names []string
	for _, alloc := range e.Allocs {
		if !alloc.Stranger() && matches(alloc) {
			names = append(names, alloc.Namespace)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (e *examination) require(n need, namespaces ...string) {
	var lacking []string
	for _, namespace := range namespaces {
		proof := e.prove(n.name, namespace)
		e.capabilities = append(e.capabilities, api.Capability{Name: n.name, Namespace: namespace, State: proof, Optional: n.severity == api.Info})
		if proof == api.Missing {
			lacking = append(lacking, strconv.Quote(namespace))
		}
	}
	if len(lacking) == 0 {
		return
	}
	code, what := api.CapabilityMissing, n.name
	if n.severity == api.Info {
		code = api.CapabilityOptional
	}
	cure := "add " + n.name + " to the capabilities of the token's rule for that namespace"
	if kind, level, global := strings.Cut(n.name, ":"); global {
		cure = fmt.Sprintf("add %s { policy = %q } to the token's policy", kind, level)
	} else {
		what += " in namespace " + some(lacking)
	}
	if n.severity == api.Info {
		cure = "none is needed; if wanted, " + cure
	}
	e.find(code, n.severity, "the token lacks "+what+", so "+n.loss, cure+"; "+seePolicy)
}

func (e *examination) prove(capability, namespace string) api.Proof {
	switch {
	case e.Token.Grants != nil && e.Token.Grants.Allows(capability, namespace):
		return api.Granted
	case e.Token.Grants != nil:
		return api.Missing
	case capability == "agent:read", capability == "node:read", capability == "read-job":
		// Nomad has answered the reads that need these.
		return api.Granted
	}
	return api.NotVerified
}

func (e *examination) lacks(capability string) bool {
	return slices.ContainsFunc(e.capabilities, func(c api.Capability) bool { return c.Name == capability && c.State == api.Missing })
}

func (e *examination) unverified() {
	var names []string
	for _, c := range e.capabilities {
		if c.State == api.NotVerified && !c.Optional {
			names = append(names, c.Name)
		}
	}
	why := "its policies have not been read yet"
	if e.Token.Err != nil {
		why = e.Token.Err.Error()
	}
	e.find(api.TokenNotVerified, api.Warning, "it is not verified that the token has "+strings.Join(slices.Compact(names), ", ")+
		", and read-job in every namespace: "+why, "use an ACL token of its own, which may always read its policies; "+seePolicy)
}

// hidden reports namespaces whose allocations Nomad silently leaves out of the list.
func (e *examination) hidden(rule string) {
	severity, message := api.Warning, fmt.Sprintf("the token lacks read-job in namespace %q, so an allocation there could not be confirmed", rule)
	if slices.ContainsFunc(e.Allocs, drain.Alloc.Stranger) {
		severity, message = api.Critical, message+"; this host has one that the token cannot see"
	}
	e.find(api.NamespacesHidden, severity, message, fmt.Sprintf("grant read-job and alloc-lifecycle in namespace %q; %s", rule, seePolicy))
}
