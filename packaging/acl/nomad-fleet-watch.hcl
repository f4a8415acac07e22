# For people: `drainhold fleet nodes` and `fleet status`, from anywhere. It changes nothing.
#
#   nomad acl policy apply fleet-watch nomad-fleet-watch.hcl

node {
  policy = "read"
}

# The namespace that fleet.namespace names.
namespace "default" {
  variables {
    path "drainhold/*" {
      capabilities = ["read", "list"]
    }
  }
}
