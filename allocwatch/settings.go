package allocwatch

import (
	"strconv"
	"strings"

	"github.com/drainhold/drainhold/internal/addrtemplate"
)

// resolve fills in an address such as "{{ GetPrivateIP }}:8500", which Nomad shows as it was
// written. Nomad does that once, at its start. So the last result stands while there is no other,
// as when the network has gone. A template that never gave one is left for its user to refuse.
func (c *Client) resolve(address string) string {
	if !strings.Contains(address, "{{") {
		return address
	}
	filled, err := addrtemplate.Fill(address)
	host := filled[strings.LastIndex(filled, "/")+1:]
	last, known := c.templates.Load(address)
	switch usable := err == nil && filled != "" && !strings.Contains(filled, " "); {
	case known && (!usable || strings.HasPrefix(host, ":")):
		return last.(string)
	case !usable:
		return address
	}
	c.templates.Store(address, filled)
	return filled
}

// truth is a plugin's switch. Nomad converts text and numbers, as in container = "false".
type truth bool

func (t *truth) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseBool(strings.Trim(string(data), `"`))
	*t = truth(value)
	return err
}

// isOff reads one of the client's options as Nomad does, which takes "0" and "False" too.
func isOff(option string) bool {
	on, err := strconv.ParseBool(option)
	return err == nil && !on
}
