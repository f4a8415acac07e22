package dockerstop

import "github.com/drainhold/drainhold/internal/capped"

// limitReplies bounds what the library reads, which is any reply whole.
func (d *Docker) limitReplies() {
	if d.client != nil {
		d.client.HTTPClient.Transport = capped.Transport{RoundTripper: d.client.HTTPClient.Transport}
	}
}
