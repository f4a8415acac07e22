log_level = "debug"

nomad {
  address    = "localhost:4646"
  token_file = "/etc/drainhold/nomad.token"
  unit       = "nomad-client"
}

shutdown {
  timeout     = "10m"
  rerun_batch = false
}

boot {
  check "mounts" {
    command = ["/usr/bin/mountpoint", "-q", "/data"]
  }
}

plugin "haproxy" {
  path     = "/usr/lib/drainhold/drainhold-haproxy"
  advisory = true
  settings = { socket = "/run/haproxy/admin.sock", drain = true }
}
