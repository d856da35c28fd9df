variables:
  name: { type: string }
  image: { type: string }
  network: { type: string }
  size: { type: map }

resources:
  vm:
    kind: libvirt.domain
    name: ${{ vars.name }}
    memory: ${{ vars.size.memory }}
    vcpus: ${{ vars.size.vcpus }}
    disks:
      - base: ${{ vars.image }}
      - when: ${{ vars.size.data != null }}
        name: data
        size: ${{ vars.size.data }}
    interfaces:
      - network: ${{ vars.network }}
    cloud_init:
      hostname: ${{ vars.name }}
    wait_for: ip

outputs:
  ip: ${{ vm.ip }}
