package consul

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drainhold/drainhold/witness"
)

const defaultCluster = "default"

func (w *Witness) covers(alloc witness.Alloc) bool {
	switch {
	case alloc.Stranger() && w.inUse():
		return true
	case !alloc.ConsulServices:
		return false
	case len(alloc.ConsulClusters) == 0:
		return w.config.Cluster == ""
	}
	return slices.Contains(alloc.ConsulClusters, cmp.Or(w.config.Cluster, defaultCluster)) || w.unwitnessed(alloc) != ""
}

// unwitnessed names a cluster of the allocation's that nobody asks. The default
// cluster's witness speaks for those.
func (w *Witness) unwitnessed(alloc witness.Alloc) string {
	for _, name := range alloc.ConsulClusters {
		if w.config.Cluster == "" && name != defaultCluster && !slices.Contains(w.config.OtherClusters, name) {
			return name
		}
	}
	return ""
}

func (w *Witness) clusterDoubts(allocs []witness.Alloc) map[string]string {
	doubts := map[string]string{}
	for _, alloc := range allocs {
		if name := w.unwitnessed(alloc); name != "" {
			doubts[alloc.ID] = fmt.Sprintf("its services are in the Consul cluster %q, whose address is not known; give this Nomad client a consul block with that name", name)
		}
	}
	return doubts
}
