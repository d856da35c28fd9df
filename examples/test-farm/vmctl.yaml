# A product test farm on a shared host. Each user has a prefix, and all build on one image that none of them owns.
#   vmctl apply --var prefix=ci42 --var subnet=10.42.0.0/24
#   vmctl apply … --replace 'host["minion-1"]'
variables:
  prefix:
    type: string
    validation:
      - condition: ${{ vars.prefix.matches("^[a-z][a-z0-9]*$") }}
        message: Use lower-case letters and digits.
  subnet: { type: string }
  image: { type: string, default: shared.qcow2, description: A volume that is already on the host }
  minions: { type: number, default: 2 }
  overrides: { type: map, default: {}, description: "Sizes by role, such as {server: {memory: 8GiB}}" }

locals:
  defaults: { memory: 512MiB, vcpus: 1, data: null }
  roles:
    server: { memory: 4GiB, vcpus: 2, data: 50GiB }
    minion: {}
  sizes: ${{ locals.roles.transformMap(role, size, merge(locals.defaults, size, lookup(vars.overrides, role, {}))) }}
  names: ${{ ["server"] + range(vars.minions).map(n, "minion-" + string(n)) }}

resources:
  network:
    kind: libvirt.network
    name: ${{ vars.prefix }}
    addresses:
      - ${{ vars.subnet }}
    domain: ${{ vars.prefix }}.test

  host:
    kind: module
    source: ./host
    for_each: ${{ locals.names }}
    inputs:
      name: ${{ vars.prefix }}-${{ each.key }}
      image: ${{ vars.image }}
      network: ${{ network.id }}
      size: ${{ locals.sizes[split(each.key, "-")[0]] }}

outputs:
  addresses: ${{ host.transformMap(name, machine, machine.ip) }}
