variables:
  image: { type: string, description: Path or URL of a bootable disk image }

resources:
  images:
    kind: libvirt.pool
    name: two-networks
    path: /var/lib/libvirt/images/two-networks

  base:
    kind: libvirt.volume
    name: base.qcow2
    pool: ${{ images }}
    source: ${{ vars.image }}

  front:
    kind: libvirt.network
    name: front
    addresses: [10.10.0.0/24]

  back:
    kind: libvirt.network
    name: back
    addresses: [10.20.0.0/24]

  vm:
    kind: libvirt.domain
    count: 2
    name: vm-${{ index }}
    memory: 128MiB
    vcpus: 1
    disks:
      - base: ${{ base }} # an overlay that the domain owns, in its base's pool
    interfaces:
      - network: ${{ front }}
      - network: ${{ back }}
    wait_for: ip # an address on every interface

outputs:
  ips: ${{ vm.map(v, v.ips) }}
