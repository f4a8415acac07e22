# Optional, on top of nomad-drainhold.hcl. It lets drainhold start a replacement
# before it stops a service that has meta { drainhold_surge = "true" }.
#
# Nomad cannot limit scale-job to those jobs: whoever has the token can set any
# job's count, also to 0. Name namespaces in place of "*" to narrow that.
#
#   nomad acl policy apply drainhold-scale-job nomad-drainhold-scale-job.hcl
#   nomad acl token create -name drainhold -policy drainhold -policy drainhold-scale-job

namespace "*" {
  capabilities = ["scale-job"]
}

# The base policy has a rule for this namespace, which hides the one above.
# The variable says which counts are to be put back, whatever their jobs' namespace.
namespace "default" {
  capabilities = ["scale-job"]

  variables {
    path "drainhold/surges" {
      capabilities = ["read", "write"]
    }
  }
}
