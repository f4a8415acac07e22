package doctor

import (
	"strconv"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

// scaling matters only where a job on this node wants its replacement started first.
func (e *examination) scaling() {
	var lacking []string
	for _, namespace := range e.namespaces(func(a drain.Alloc) bool { return a.Surge && !a.Unwanted && !a.Status.Final() }) {
		proof := e.prove("scale-job", namespace)
		if proof == api.Missing {
			proof = e.prove("submit-job", namespace)
		}
		if proof == api.Granted && !e.Token.Grants.AllowsVariable(api.SurgeNamespace, api.SurgePath) {
			proof = api.Missing
		}
		e.capabilities = append(e.capabilities, api.Capability{Name: "scale-job", Namespace: namespace, State: proof})
		if proof == api.Missing {
			lacking = append(lacking, strconv.Quote(namespace))
		}
	}
	if len(lacking) > 0 {
		e.find(api.CapabilityMissing, api.Warning, "a job in namespace "+some(lacking)+" sets drainhold_surge, but the token lacks scale-job there or the variable "+
			api.SurgePath+", so a drain cannot start its replacement first and `drainhold reboot` refuses", "add the policy nomad-drainhold-scale-job.hcl; "+seePolicy)
	}
}
