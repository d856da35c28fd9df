# The machines of an OpenShift install. Once the control plane is up, apply again with --var bootstrap=false.
variables:
  image: { type: string, default: coreos.qcow2.gz, description: Path or URL of a compressed CoreOS image }
  template: { type: string, default: "", description: An existing template to use instead of image }
  bootstrap: { type: bool, default: true }
  bootstrap_ignition: { type: string, sensitive: true }
  master_ignition: { type: string, sensitive: true }

locals:
  base: '${{ vars.template == "" ? coreos : vars.template }}'

resources:
  coreos:
    kind: ovirt.template
    when: ${{ vars.template == "" }}
    name: okd-coreos
    cluster: Default
    storage_domain: data
    source: ${{ vars.image }}
    os_type: rhcos_x64

  label: { kind: ovirt.tag, name: okd }

  spread:
    kind: ovirt.affinity_group
    name: okd-control-plane
    cluster: Default
    priority: 5
    vms_rule: { positive: false, enforcing: true }

  bootstrap:
    kind: ovirt.vm
    when: ${{ vars.bootstrap }}
    name: okd-bootstrap
    cluster: Default
    template: ${{ locals.base }}
    memory: 8GiB
    vcpus: 4
    interfaces: [{ profile: ovirtmgmt }]
    tags: ["${{ label }}"]
    ignition: ${{ vars.bootstrap_ignition }}

  master:
    kind: ovirt.vm
    count: 3
    name: okd-master-${{ index }}
    cluster: Default
    template: ${{ locals.base }}
    clone: true
    root_size: 120GiB
    type: high_performance
    memory: 16GiB
    memory_policy: { ballooning: false }
    hugepages: 2MiB
    topology: { sockets: 1, cores: 4 }
    serial_console: true
    interfaces: [{ profile: ovirtmgmt }]
    tags: ["${{ label }}"]
    affinity_groups: ["${{ spread }}"]
    ignition: ${{ vars.master_ignition }}
    wait_for: ip

outputs:
  masters: ${{ master.map(vm, vm.ip) }}
