# All that one host holds.
variables:
  image: { type: string }
  subnet: { type: string }
  nodes: { type: map }
  key: { type: map }
  wait_for: { type: string }

resources:
  pool:
    kind: libvirt.pool
    name: kubernetes

  base:
    kind: libvirt.volume
    name: base.qcow2
    pool: ${{ pool }}
    source: ${{ vars.image }}

  network:
    kind: libvirt.network
    name: kubernetes
    addresses:
      - ${{ vars.subnet }}

  node:
    kind: libvirt.domain
    for_each: ${{ vars.nodes }}
    name: ${{ each.key }}
    memory: ${{ each.value.?memory.orValue("2GiB") }}
    autostart: true
    disks:
      - base: ${{ base }}
        size: 32GiB
      - when: ${{ has(each.value.data) }}
        name: data
        pool: ${{ pool }}
        size: ${{ each.value.data }}
    interfaces:
      - network: ${{ network }}
        ip: ${{ cidrhost(vars.subnet, each.value.number) }}
    cloud_init:
      user: k8s
      ssh_keys:
        - ${{ vars.key.public_key }}
    ssh:
      private_key: ${{ vars.key.private_key }}
    wait_for: ${{ vars.wait_for }}

outputs:
  addresses: ${{ node.transformMap(name, vm, vm.ip) }}
