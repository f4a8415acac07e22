# What drainhold needs from Nomad:
#
#   nomad acl policy apply drainhold nomad-drainhold.hcl
#   nomad acl token create -name drainhold -policy drainhold
#
# Put the token in /etc/drainhold/drainhold.env.

# Find the local client and its settings.
agent {
  policy = "read"
}

# Drain the node, make it eligible, and set its metadata. Nomad cannot limit this to one node.
node {
  policy = "write"
}

# See and stop allocations. Nomad silently hides those of a namespace that the
# token cannot read, so keep the "*".
# csi-mount-volume, with the plugin rule below, detaches a volume whose claim is
# stuck. Both can go in a cluster without CSI.
namespace "*" {
  capabilities = ["read-job", "alloc-lifecycle", "csi-mount-volume"]
}

# Fleet slots, for `drainhold reboot` and `drain -fleet`. Nomad applies only the
# closest namespace rule, so this one repeats the capabilities above.
namespace "default" {
  capabilities = ["read-job", "alloc-lifecycle", "csi-mount-volume"]

  variables {
    path "drainhold/fleet/*" {
      capabilities = ["read", "write", "list"]
    }

    # Each node's news, for `drainhold fleet nodes`. destroy removes that of purged nodes.
    path "drainhold/nodes/*" {
      capabilities = ["read", "write", "list", "destroy"]
    }
  }
}

plugin {
  policy = "read"
}
