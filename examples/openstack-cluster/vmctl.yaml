# The machines of a Kubernetes cluster, ready for Kubespray or any other installer:
#   vmctl inventory --user ubuntu --bastion "ubuntu@$(vmctl output api)" > hosts.yml
variables:
  public_key: { type: string }
  image: { type: string }
  flavor: { type: string, default: small }
  external_network: { type: string, default: public }
  workers: { type: number, default: 2 }
  api_address: { type: string, default: "" } # a floating IP that you already have; by default one is taken

resources:
  network: { kind: openstack.network, name: k8s }
  subnet: { kind: openstack.subnet, name: k8s, network: k8s, cidr: 10.0.0.0/24 }
  router:
    kind: openstack.router
    name: k8s
    external_network: ${{ vars.external_network }}
    subnets: [k8s]

  firewall:
    kind: openstack.security_group
    name: k8s
    rules:
      - { protocol: tcp, ports: 22 }
      - { protocol: tcp, ports: 6443 }
      - { remote_group: k8s }

  key:
    kind: openstack.keypair
    name: k8s
    public_key: ${{ vars.public_key }}

  apart: { kind: openstack.server_group, name: k8s, policy: soft-anti-affinity }

  api:
    kind: openstack.floating_ip
    when: ${{ vars.api_address == "" }}
    network: ${{ vars.external_network }}

  control_port:
    kind: openstack.port
    name: control
    network: k8s
    security_groups: [k8s]
    allowed_address_pairs: [{ address: 10.233.0.0/16 }]
    floating_ip: '${{ vars.api_address == "" ? api.id : vars.api_address }}'

  control:
    kind: openstack.server
    name: control
    flavor: ${{ vars.flavor }}
    boot_volume: { image: "${{ vars.image }}", size: 20GiB }
    keypair: k8s
    interfaces: [{ port: control }]
    metadata: { ansible_groups: "etcd,kube_control_plane" }

  data:
    kind: openstack.volume
    count: ${{ vars.workers }}
    name: data-${{ index }}
    size: 10GiB

  worker:
    kind: openstack.server
    count: ${{ vars.workers }}
    name: worker-${{ index }}
    flavor: ${{ vars.flavor }}
    image: ${{ vars.image }}
    keypair: k8s
    server_group: k8s
    interfaces: [{ network: k8s }]
    security_groups: [k8s]
    volumes: ["${{ data[index] }}"]
    metadata: { ansible_groups: kube_node }

  worker_address:
    kind: openstack.floating_ip
    count: ${{ vars.workers }}
    network: ${{ vars.external_network }}
    server: ${{ worker[index] }}

outputs:
  api: '${{ vars.api_address == "" ? api.address : vars.api_address }}'
  workers: ${{ worker_address.map(ip, ip.address) }}
