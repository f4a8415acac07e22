# Optional, on top of nomad-drainhold.hcl. It lets drainhold evaluate a job whose
# migration is stuck, and delete stale service registrations. Without it drainhold
# stops the stuck allocation instead, and only reports the registrations. It includes
# what nomad-drainhold-plan-job.hcl allows, on every version of Nomad.
#
# submit-job also lets whoever holds the token run any job in the cluster.
#
#   nomad acl policy apply drainhold-submit-job nomad-drainhold-submit-job.hcl
#   nomad acl token create -name drainhold -policy drainhold -policy drainhold-submit-job

namespace "*" {
  capabilities = ["submit-job"]
}

# The base policy has a rule for this namespace, which hides the one above.
namespace "default" {
  capabilities = ["submit-job"]
}
