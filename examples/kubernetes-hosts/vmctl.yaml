# Kubernetes nodes across several libvirt hosts, described in cluster.yaml.
# Remove a node there, or a host together with its nodes, and apply.
# Apply returns once cloud-init has finished on every node. It asks over SSH, through the node's host.
variables:
  image: { type: string, description: Path or URL of a cloud image }
  wait_for: { type: string, default: cloud_init }

locals:
  cluster: ${{ yamldecode(file("cluster.yaml")) }}

providers:
  hosts:
    driver: libvirt
    for_each: ${{ locals.cluster.hosts }}
    uri: ${{ each.value.uri }}

resources:
  key:
    kind: local.ssh_key

  site:
    kind: module
    source: ./site
    for_each: ${{ locals.cluster.hosts }}
    provider: ${{ hosts[each.key] }}
    inputs:
      image: ${{ vars.image }}
      subnet: ${{ each.value.subnet }}
      nodes: ${{ locals.cluster.nodes.transformMap(name, node, node.host == each.key, node) }}
      key: ${{ key }}
      wait_for: ${{ vars.wait_for }}

  node_list:
    kind: local.file
    path: nodes.yaml
    content: ${{ yamlencode(site.transformMap(name, host, host.addresses)) }}

outputs:
  private_key: ${{ key.private_key }}
