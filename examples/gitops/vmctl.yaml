project: gitops

variables:
  image: { type: string, description: Path or URL of a bootable disk image }
  nodes: { type: number, default: 3 }
  join_token: { type: string, sensitive: true, description: "From the pipeline's secrets" }

resources:
  pool:
    kind: libvirt.pool
    name: gitops
    path: /var/lib/libvirt/images/gitops

  base:
    kind: libvirt.volume
    name: base-1.qcow2 # a new image gets a new name, so that old and new can stand side by side
    pool: ${{ pool }}
    source: ${{ vars.image }}

  net:
    kind: libvirt.network
    name: gitops
    addresses: [10.30.0.0/24]

  node:
    kind: libvirt.domain
    count: ${{ vars.nodes }}
    name: node-${{ index }}
    memory: 128MiB
    disks:
      - base: ${{ base }}
    interfaces:
      - network: ${{ net }}
    cloud_init:
      user_data:
        write_files:
          - { path: /etc/join-token, permissions: "0600", content: "${{ vars.join_token }}" }
    wait_for: ip
    lifecycle:
      rolling: 1

outputs:
  ips: ${{ node.map(n, n.ip) }}
