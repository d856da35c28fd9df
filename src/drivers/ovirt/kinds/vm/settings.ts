/** Reads and writes the fields that are elements of the VM itself, as opposed to its devices. */
import type { Observation } from '../../../../sdk/index.ts';
import { KiB } from '../../../../util/units.ts';
import { findAll, textAt } from '../../../../util/xml.ts';
import type { Host } from '../../api/calls.ts';
import type { Entity, Fields } from '../../api/entity.ts';
import { firmwareFields, firmwareOf } from '../shared/hardware.ts';
import { asWritten, hostsOf } from '../shared/names.ts';
import type { VmSpec } from './schema.ts';

/** On a running VM, these take effect at its next run, unless they can be hot-plugged. */
export const HARDWARE = [
  ...['memory', 'memory_policy', 'hugepages', 'vcpus', 'topology', 'cpu_mode', 'serial_console'],
  ...['custom_properties', 'type', 'firmware', 'boot', 'graphics', 'tpm', 'instance_type'],
] as const satisfies (keyof VmSpec)[];

export const SETTINGS = [
  ...HARDWARE,
  ...(['name', 'description', 'high_availability', 'os_type', 'delete_protected'] as const),
];

/** The engine overwrites these with the instance type's, on a create and on every update. */
export const FROM_INSTANCE_TYPE = [
  ...['memory', 'memory_policy.guaranteed', 'vcpus', 'topology.sockets', 'topology.cores', 'topology.threads'],
  ...['high_availability.enabled', 'high_availability.priority', 'placement.affinity'],
].map((path) => path.split('.'));

/** The limit of clusters up to level 4.5. */
export const MAX_SOCKETS = 16;

export function topologyOf(vm: Entity | undefined) {
  const part = (name: string) => vm?.number(`cpu/topology/${name}`) ?? 1;
  return { sockets: part('sockets'), cores: part('cores'), threads: part('threads') };
}

const cpusIn = ({ sockets = 1, cores = 1, threads = 1 }: NonNullable<VmSpec['topology']>) => sockets * cores * threads;

export const cpuCount = (vm: Entity) => cpusIn(topologyOf(vm));

export function propertiesOf(vm: Entity | undefined): Record<string, string> {
  const properties = findAll(vm?.xml, 'custom_properties/custom_property');
  return Object.fromEntries(properties.map((one) => [textAt(one, 'name') ?? '', textAt(one, 'value') ?? '']));
}

export async function settingsIn(host: Host, vm: Entity, spec?: VmSpec): Promise<Observation<VmSpec>['values']> {
  const { hugepages, ...custom_properties } = propertiesOf(vm);
  const hostIds = vm.links('placement_policy/hosts/host');
  const hosts = hostIds.length > 0 ? await hostsOf(host) : [];
  const affinity = vm.text('placement_policy/affinity') as NonNullable<VmSpec['placement']>['affinity'];
  return {
    name: vm.name,
    description: vm.text('description') ?? null,
    memory: vm.number('memory'),
    memory_policy: {
      guaranteed: vm.number('memory_policy/guaranteed'),
      max: vm.number('memory_policy/max'),
      // Old engines show ballooning only with all_content.
      ballooning: vm.text('memory_policy/ballooning')
        ? vm.flag('memory_policy/ballooning')
        : spec?.memory_policy?.ballooning,
    },
    hugepages: Number(hugepages) * KiB || null,
    custom_properties:
      hugepages && spec?.custom_properties?.hugepages ? { ...custom_properties, hugepages } : custom_properties,
    vcpus: cpuCount(vm),
    topology: topologyOf(vm),
    cpu_mode: (vm.text('cpu/mode') ?? 'custom') as VmSpec['cpu_mode'],
    serial_console: vm.text('console/enabled') ? vm.flag('console/enabled') : undefined,
    graphics: (vm.text('display/type') ?? 'none') as VmSpec['graphics'],
    tpm: vm.flag('tpm_enabled'),
    delete_protected: vm.flag('delete_protected'),
    type: vm.text('type') as VmSpec['type'],
    os_type: vm.text('os/type'),
    firmware: firmwareOf(vm),
    boot: findAll(vm.xml, 'os/boot/devices/device').map(({ text }) => text) as VmSpec['boot'],
    high_availability: {
      enabled: vm.flag('high_availability/enabled'),
      priority: vm.number('high_availability/priority'),
    },
    // The engine shows the placement only to administrators.
    placement: affinity && {
      affinity,
      hosts: hostIds.flatMap((id) => asWritten(hosts, id, spec?.placement?.hosts) ?? []),
    },
  };
}

/**
 * Keeps the cores and threads of a socket where possible, since only sockets can be hot-plugged. A topology that the
 * manifest has dropped is still in the spec, and gives way to `vcpus`.
 */
function topologyFor({ vcpus, topology }: VmSpec, current: Entity | undefined): Fields | undefined {
  if (vcpus === undefined || (topology && cpusIn(topology) === vcpus)) return topology;
  const { cores, threads } = topologyOf(current);
  const sockets = vcpus / (cores * threads);
  if (Number.isInteger(sockets) && sockets <= MAX_SOCKETS) return { sockets, cores, threads };
  let most = MAX_SOCKETS;
  while (vcpus % most !== 0) most--;
  return { sockets: most, cores: vcpus / most, threads: 1 };
}

/**
 * Always sends guaranteed and max with memory. Engines differ in which they derive on create, and derive none on
 * update. A bound that the manifest has dropped is still in the spec, and gives way to `memory`.
 */
function memoryPolicyFor({ memory, memory_policy = {} }: VmSpec, current: Entity | undefined): Fields {
  if (memory === undefined) return memory_policy;
  const guaranteed = memory_policy.guaranteed ?? current?.number('memory_policy/guaranteed') ?? memory;
  const max = memory_policy.max ?? current?.number('memory_policy/max') ?? 0;
  return { ...memory_policy, guaranteed: Math.min(memory, guaranteed), max: max >= memory ? max : 4 * memory };
}

/** The engine replaces the whole list, so the properties that others set are sent back. */
function propertiesFor(spec: VmSpec, former: readonly VmSpec[], current: Entity | undefined): Fields | undefined {
  const ours = ({ custom_properties, hugepages }: VmSpec) => ({
    ...custom_properties,
    ...(hugepages && { hugepages: String(hugepages / KiB) }),
  });
  const managed = [spec, ...former].flatMap((one) => Object.keys(ours(one)));
  if (managed.length === 0) return undefined;
  const theirs = Object.entries(propertiesOf(current)).filter(([name]) => !managed.includes(name));
  const all = [...theirs, ...Object.entries(ours(spec))].sort(([a], [b]) => a.localeCompare(b));
  return { custom_property: all.map(([name, value]) => ({ name, value })) };
}

export function devicesFor({ client }: Host, { serial_console, tpm }: VmSpec): Fields {
  return {
    console: serial_console === undefined ? undefined : { enabled: serial_console },
    tpm_enabled: client.isOlderThan('4.4.6') ? undefined : tpm,
  };
}

/** Naming a protocol removes the VM's other consoles, so it is sent only for a change. */
function displayFor({ graphics }: VmSpec, current: Entity | undefined): Fields {
  return graphics && graphics !== 'none' && graphics !== current?.text('display/type')
    ? { display: { type: graphics } }
    : {};
}

/** Returns the request fields for all that the spec sets but its placement, and resets those that only `former` specs set. */
export function settingsFor(host: Host, spec: VmSpec, former: readonly VmSpec[] = [], current?: Entity): Fields {
  const wasSet = (field: keyof VmSpec) => former.some((one) => one[field] !== undefined);
  const given = (fields: Fields) => (Object.values(fields).some((value) => value !== undefined) ? fields : undefined);
  return {
    name: spec.name,
    description: spec.description ?? (wasSet('description') ? '' : undefined),
    type: spec.type,
    memory: spec.memory,
    memory_policy: given(memoryPolicyFor(spec, current)),
    cpu: given({ mode: spec.cpu_mode, topology: topologyFor(spec, current) }),
    os: given({ type: spec.os_type, boot: spec.boot && { devices: { device: spec.boot } } }),
    ...devicesFor(host, spec),
    ...displayFor(spec, current),
    delete_protected: spec.delete_protected ?? (wasSet('delete_protected') ? false : undefined),
    ...firmwareFields(spec.firmware),
    custom_properties: propertiesFor(spec, former, current),
    high_availability: spec.high_availability ?? (wasSet('high_availability') ? { enabled: false } : undefined),
  };
}
