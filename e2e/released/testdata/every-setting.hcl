# Every released setting, each with a value that is not its default.
log_level = "debug"
http_addr = "127.0.0.1:1"
node_meta = false

nomad {
  address         = "https://127.0.0.1:2"
  region          = "north"
  token_file      = "/nomad/token"
  ca_file         = "/nomad/ca.pem"
  ca_path         = "/nomad/ca"
  cert_file       = "/nomad/cert.pem"
  key_file        = "/nomad/key.pem"
  tls_server_name = "client.north.nomad"
  tls_skip_verify = true
  data_dir        = "/nomad/data"
  unit            = "nomad-client"
}

consul {
  address         = "127.0.0.1:3"
  token_file      = "/consul/token"
  ca_file         = "/consul/ca.pem"
  ca_path         = "/consul/ca"
  cert_file       = "/consul/cert.pem"
  key_file        = "/consul/key.pem"
  tls_server_name = "client.north.consul"
  tls_skip_verify = true
}

docker {
  host      = "unix:///docker/socket"
  cert_path = "/docker/certs"
}

drain {
  wait_replacements = true
  capacity_wait     = "4m"
}

shutdown {
  timeout     = "25m"
  server_wait = "5s"
  rerun_batch = false
}

boot {
  resume = false
  check "command" {
    command = ["test", "-e", "/data"]
  }
  check "http" {
    http    = "http://127.0.0.1:6/"
    timeout = "7s"
  }
}

fleet {
  max_concurrent = 50
  group          = "racks"
  namespace      = "ops"
  slot_wait      = "8h"
  window {
    days      = ["sat", "sun"]
    start     = "01:00"
    end       = "05:30"
    time_zone = "UTC"
  }
}

webhook {
  url        = "http://127.0.0.1:9/"
  token_file = "/webhook/token"
}

plugin "podman" {
  path     = "/plugin/program"
  args     = ["-quiet"]
  advisory = true
  settings = { key = "value" }
}
