# What drainhold needs from Consul:
#
#   consul acl policy create -name drainhold -rules @consul-drainhold.hcl
#   consul acl token create -description drainhold -policy-name drainhold
#
# Put the token in /etc/drainhold/drainhold.env. For a token that serves one host,
# replace the first two rules with agent "NODE" and node "NODE".

agent_prefix "" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}

# With "read", drainhold confirms that services are gone but cannot deregister leftovers.
service_prefix "" {
  policy = "write"
}
