# Optional, on top of nomad-drainhold.hcl. It lets drainhold ask Nomad's scheduler
# whether a job fits on another node, which changes nothing. Without it drainhold
# goes by the node list, and cannot see that a cluster is full.
#
# It needs servers of Nomad 1.11.2 or later. Older ones refuse this policy; there,
# only nomad-drainhold-submit-job.hcl gives the same right.
#
#   nomad acl policy apply drainhold-plan-job nomad-drainhold-plan-job.hcl
#   nomad acl token create -name drainhold -policy drainhold -policy drainhold-plan-job

namespace "*" {
  capabilities = ["plan-job"]
}

# The base policy has a rule for this namespace, which hides the one above.
namespace "default" {
  capabilities = ["plan-job"]
}
