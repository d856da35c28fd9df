import * as z from 'zod';
import { type ExpandTools, known, type Planned } from '../../../engine/contract.ts';
import { instanceAddress } from '../../../manifest/address.ts';
import { pointer, size, textLike } from '../../../manifest/fields.ts';
import { nameOf, type Pointer } from '../../../manifest/pointer.ts';
import { UNKNOWN, Unknown } from '../../../manifest/value.ts';
import { KiB } from '../../../support/units.ts';
import { objectName } from '../objects.ts';
import { storageFields } from '../volume/kinds.ts';

const diskSchema = z.strictObject({
  name: z.string().min(1).optional().describe('Identifies the disk. The first one that the domain owns is "root".'),
  volume: pointer('libvirt.volume', 'pool')
    .optional()
    .describe('A volume that outlives the domain. Without it, the domain owns the disk.'),
  ...storageFields,
});

const interfaceSchema = z.strictObject({
  name: z.string().min(1).optional().describe('Identifies the interface. Defaults to its mac, then its network.'),
  network: pointer('libvirt.network').describe('The network that it joins.'),
  mac: textLike(/^[\da-f][02468ace](:[\da-f]{2}){5}$/i, 'Write a unicast address, such as 52:54:00:12:34:56.')
    .transform((mac) => mac.toLowerCase())
    .optional()
    .describe('Defaults to one that stays the same for the life of the machine.'),
});

export const schema = z.strictObject({
  name: objectName.describe('Its name on the host.'),
  memory: size
    .transform((bytes) => Math.ceil(bytes / KiB) * KiB)
    .prefault('1GiB')
    .describe('Its RAM.'),
  vcpus: z.int().min(1).default(1).describe('How many CPUs it has.'),
  running: z.boolean().default(true).describe('Whether it is powered on.'),
  autostart: z.boolean().default(false).describe('Whether it starts with the host.'),
  disks: z.array(diskSchema).default([]).describe('It boots from the first.'),
  interfaces: z.array(interfaceSchema).default([]).describe('Its network interfaces.'),
  wait_for: z.enum(['ip']).optional().describe('Apply waits until it has an address on every interface.'),
});

export interface Disk {
  name: string;
  volume: Pointer;
  pool?: Pointer;
  owned?: true;
}

export interface Interface {
  name: string;
  network: Pointer;
  mac?: string;
}

export interface DomainSpec extends Omit<z.output<typeof schema>, 'disks' | 'interfaces'> {
  disks: Disk[];
  interfaces: Interface[];
}

type WrittenDisk = Planned<z.output<typeof diskSchema>>;

function expandDisks(spec: Planned<DomainSpec>, { own, refuse }: ExpandTools): Planned<DomainSpec>['disks'] {
  if (spec.disks instanceof Unknown) return spec.disks;
  let hasOwned = false;
  return (spec.disks as (WrittenDisk | Unknown)[]).map((disk, at) => {
    if (disk instanceof Unknown) return disk;
    const { name: given, volume, ...storage } = disk;
    if (volume) {
      const extra = Object.keys(storage).find((field) => field !== 'pool');
      if (extra)
        refuse({
          path: ['disks', at, extra],
          message: `${extra} cannot be used with volume`,
          remedy: 'Set it on the volume itself.',
        });
      return { name: given ?? (volume instanceof Unknown ? volume : nameOf(volume)), volume, pool: storage.pool };
    }
    const name = given ?? (hasOwned ? undefined : 'root');
    hasOwned = true;
    if (name === undefined) {
      refuse({
        path: ['disks', at],
        message: 'this disk needs a name',
        remedy: 'Only the first disk that a domain owns is named for you.',
      });
    }
    if (typeof name !== 'string') return UNKNOWN;
    const stem = typeof spec.name === 'string' ? `${spec.name}-${name}`.replace(/[^\w.-]/g, '_') : UNKNOWN;
    return { name, owned: true, volume: own(instanceAddress('disks', name), 'libvirt.disk', { ...storage, stem }) };
  });
}

function refuseRepeats(items: unknown, field: string, { refuse }: ExpandTools): void {
  const names = Array.isArray(items) ? items.map((item: { name?: unknown }) => item.name) : [];
  for (const [at, name] of names.entries()) {
    if (typeof name !== 'string' || names.indexOf(name) === at) continue;
    refuse({
      path: [field, at],
      message: `two ${field} are both known as "${name}"`,
      remedy: 'Give each a name of its own.',
    });
  }
}

/** Gives every disk and interface its identity, and turns inline disks into owned parts. */
export function expand(spec: Planned<DomainSpec>, tools: ExpandTools): Planned<DomainSpec> {
  const disks = expandDisks(spec, tools);
  const interfaces =
    known(spec.interfaces)?.map((nic) => {
      if (nic instanceof Unknown) return nic;
      const { name, mac, network } = nic as Partial<Planned<Interface>>;
      return {
        ...nic,
        name: name ?? mac ?? (network && known(network) ? nameOf(known(network) ?? { $to: '' }) : UNKNOWN),
      };
    }) ?? spec.interfaces;
  refuseRepeats(disks, 'disks', tools);
  refuseRepeats(interfaces, 'interfaces', tools);
  if (spec.wait_for !== undefined && known(interfaces)?.length === 0) {
    tools.refuse({
      path: ['wait_for'],
      message: 'it can never have an address: it has no interface',
      remedy: 'Add one, or remove wait_for.',
    });
  }
  return { ...spec, disks, interfaces };
}
