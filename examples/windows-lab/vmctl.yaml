# Windows machines with UEFI, Secure Boot and a TPM, on a dual-stack network.
variables:
  image: { type: string, description: Path or URL of a Windows image with cloudbase-init }
  machines:
    type: map
    default:
      dc: { memory: 4GiB }
      desktop: { memory: 8GiB }
  wait_for: { default: { port: 5985 }, description: WinRM }
  patience: { type: string, default: 1h }

resources:
  pool:
    kind: libvirt.pool
    name: windows-lab

  base:
    kind: libvirt.volume
    name: windows.qcow2
    pool: ${{ pool }}
    source: ${{ vars.image }}

  network:
    kind: libvirt.network
    name: windows-lab
    mode: isolated
    addresses: [10.70.0.0/24, "fd00:70::/64"]
    dhcp_ranges:
      - { start: 10.70.0.100, end: 10.70.0.199 }

  password:
    kind: local.password

  vm:
    kind: libvirt.domain
    for_each: ${{ vars.machines }}
    name: ${{ each.key }}
    preset: windows
    memory: ${{ each.value.memory }}
    vcpus: 2
    shutdown_timeout: ${{ each.value.?shutdown_timeout }}
    disks:
      - base: ${{ base }}
        size: 60GiB
    interfaces:
      - network: ${{ network }}
    cloud_init:
      user_data:
        - content: { set_timezone: UTC }
        - content: |
            #ps1_sysnative
            net user Administrator '${{ password.value }}'
    wait_for: ${{ vars.wait_for }}
    # A first boot that outlasts this is waited for again by the next apply, not rebuilt.
    timeouts:
      ready: ${{ vars.patience }}

outputs:
  addresses: ${{ vm.transformMap(name, machine, machine.ip) }}
  password: ${{ password.value }}
