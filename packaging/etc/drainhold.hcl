## drainhold's settings. A default Nomad client needs none of them.
##
## Each setting is shown at its default, where "" means unset. To change one, remove
## the # from its line and run `systemctl reload drainhold`. Flags and the
## environment win over this file. Tokens go in drainhold.env, or in a file of
## their own.

## One of trace, debug, info, warn and error.
#log_level = "info"

## Where the agent serves health checks and metrics: a loopback address, or "off".
#http_addr = "127.0.0.1:4656"

## Where the metrics alone are served too, with no authentication, such as "0.0.0.0:4657".
#metrics_addr = "off"

## Publish the node's state as dynamic node metadata, where Nomad has that.
#node_meta = true

## This host's Nomad client.
nomad {
  ## Unset, it is 127.0.0.1:4646, or else where this host's client listens, with https
  ## if a certificate is set.
  #address = ""

  ## Unset, it is the client's own region.
  #region = ""

  ## A file that holds the ACL token.
  #token_file = ""

  ## The CA as a file or a directory, the client certificate with its key, and the
  ## name in Nomad's certificate.
  #ca_file = ""
  #ca_path = ""
  #cert_file = ""
  #key_file = ""
  #tls_server_name = ""

  ## Accept any certificate.
  #tls_skip_verify = false

  ## Nomad's data directory. Unset, Nomad is asked.
  #data_dir = ""

  ## Nomad's systemd unit. With the default, a client in another service is found too.
  #unit = "nomad.service"
}

## This host's Consul agent.
consul {
  ## Unset, it is the address that Nomad uses.
  #address = ""

  ## These mean the same as for Nomad.
  #token_file = ""
  #ca_file = ""
  #ca_path = ""
  #cert_file = ""
  #key_file = ""
  #tls_server_name = ""
  #tls_skip_verify = false
}

## The daemon that Nomad's Docker driver uses.
docker {
  ## Unset, it is the endpoint in Nomad's settings, or else Docker's usual socket.
  #host = ""

  ## A directory with ca.pem, cert.pem and key.pem, for a daemon that uses TLS.
  #cert_path = ""
}

## Every drain.
drain {
  ## Also wait until the allocations that left have healthy replacements.
  #wait_replacements = false

  ## How long a group waits for room on another node before it is stopped regardless.
  ## With 0s it waits until the deadline.
  #capacity_wait = "0s"
}

## The drain of a host that is going down.
shutdown {
  ## The longest that a shutdown is held, the sweep included: from 5s to 25m.
  #timeout = "5m"

  ## How long to wait for unreachable servers before the tasks are left to the sweep.
  #server_wait = "30s"

  ## Have batch work that the shutdown cuts short run again.
  #rerun_batch = true

  ## Leave work that has nowhere to go in place, to start again after boot.
  ## Turn it off on a host that never comes back.
  #keep_unmovable = true
}

## The node's return to service.
boot {
  ## Make the node eligible after boot, if the shutdown's drain was drainhold's own.
  #resume = true

  ## Example: checks that must pass first. Each has a URL that must answer 2xx, or a
  ## command that must exit 0. The timeout is for one try.
  #check "proxy" {
  #  http = "http://127.0.0.1:8080/health"
  #  timeout = "10s"
  #}
  #check "storage" {
  #  command = ["/usr/bin/mountpoint", "-q", "/srv"]
  #}
}

## How nodes take turns in `drainhold reboot` and `drainhold drain -fleet`.
fleet {
  ## How many nodes of a group may be out at once.
  #max_concurrent = 1

  ## Unset, the group is the node pool.
  #group = ""

  ## The Nomad namespace of the variables that hold the slots.
  #namespace = "default"

  ## How long to wait for a slot.
  #slot_wait = "24h"

  ## Reboot although work has nowhere to go, or this host is the only server.
  #allow_downtime = false

  ## Example: when a reboot may start. Without days, it is every day.
  #window {
  #  days = ["sat", "sun"]
  #  start = "22:00"
  #  end = "04:00"
  #  time_zone = "Europe/Berlin"
  #}
}

## Example: a step, which is a command of yours that runs as root, with no shell. It runs
## "before_drain", "before_reboot" or "after_return". See docs/steps.md.
#step "upgrade" {
#  when = "before_reboot"
#  command = ["/usr/bin/apt-get", "--yes", "upgrade"]
#  env = { DEBIAN_FRONTEND = "noninteractive" }
#  timeout = "10m"
#}

## The cloud's notices, such as a spot interruption. See docs/clouds.md.
cloud {
  ## "aws", "gcp", "azure", or "auto" to tell from the host's DMI data.
  #provider = "off"

  ## Replaces the base URL of the metadata service.
  #endpoint = ""

  ## How long before its time a notice is acted on.
  #drain_ahead = "1h"

  ## Bounds the drain for a notice that sets no time, and a lifecycle hook's heartbeats.
  #drain_timeout = "30m"

  ## How long the cloud lets a shutdown take. Zero means 90s on Google Cloud, and else no limit.
  #shutdown_limit = "0s"

  ## Google Cloud: the notice that this VM was created to get before a preemption's shutdown.
  #preemption_notice = "0s"

  ## AWS: the Auto Scaling lifecycle hook to complete once the node is clear.
  #lifecycle_hook = ""

  ## AWS: replaces the region's Auto Scaling endpoint.
  #autoscaling_endpoint = ""

  ## What each kind of notice leads to: "drain", "ineligible" or "report".
  actions {
    #preemption = "drain"
    #scale_in = "drain"
    #retirement = "drain"
    #stop = "drain"
    #warm_pool = "drain"
    #redeploy = "drain"
    #maintenance = "drain"
    #reboot = "drain"
    #standby = "ineligible"
    #detach = "report"
    #migration = "report"
    #freeze = "report"
    #rebalance = "report"
    #other = "report"
  }
}

## Where every event is posted as JSON.
webhook {
  ## Unset, nothing is posted.
  #url = ""

  ## A file that holds a bearer token for it.
  #token_file = ""
}

## Example: a plugin, which is one more witness. An advisory one is reported but
## does not hold a drain. The settings are the plugin's own.
#plugin "haproxy" {
#  path = "/usr/lib/drainhold/drainhold-haproxy"
#  args = []
#  advisory = false
#  settings = { socket = "/run/haproxy/admin.sock" }
#}
