# For people, beside nomad-fleet-watch.hcl: `drainhold fleet pause`, `continue` and `release`.
#
#   nomad acl policy apply fleet-steer nomad-fleet-steer.hcl

# The namespace that fleet.namespace names.
namespace "default" {
  variables {
    path "drainhold/fleet/*" {
      capabilities = ["read", "write", "list"]
    }
  }
}
