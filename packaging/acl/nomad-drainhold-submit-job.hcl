# Optional, on top of nomad-drainhold.hcl. It lets drainhold evaluate a system job
# that did not come back after boot, and delete stale service registrations.
# Without it drainhold only reports those.
#
# submit-job also lets whoever holds the token run any job in the cluster.
#
#   nomad acl policy apply drainhold-submit-job nomad-drainhold-submit-job.hcl
#   nomad acl token create -name drainhold -policy drainhold -policy drainhold-submit-job

namespace "*" {
  capabilities = ["submit-job"]
}
