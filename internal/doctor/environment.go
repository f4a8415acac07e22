package doctor

import (
	"strconv"

	"github.com/drainhold/drainhold/internal/api"
)

func (e *examination) environment() {
	env := e.InForce.Environment
	const thenRestart = ", then run `systemctl restart drainhold`"
	lines := func(numbers []int) string {
		var texts []string
		for _, number := range numbers {
			texts = append(texts, strconv.Itoa(number))
		}
		return "line " + some(texts) + " of " + env.File
	}
	if len(env.Exported) > 0 {
		e.find(api.EnvironmentLine, api.Warning, lines(env.Exported)+` begins with "export": drainhold reads it, but systemd may copy it, with any token, into its log`,
			"remove that word in "+env.File)
	}
	if len(env.Ignored) > 0 {
		e.find(api.EnvironmentLine, api.Warning, lines(env.Ignored)+" is ignored, because it is not NAME=VALUE and no shell reads the file", "mend or remove it in "+env.File+thenRestart)
	}
}
