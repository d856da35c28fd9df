/** Adopts an existing domain: one that vmctl created and whose state was lost, or one that was made by hand. */

import { basename } from 'node:path';
import type { AdoptedPart, AdoptionCapability } from '../../../../sdk/index.ts';
import { instanceAddress, known, nameOf, referenceTo } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { attributeAt, type Element, findAll } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { domains, pools } from '../../api/rpc/procedures.ts';
import { reservationsIn } from '../network/entries.ts';
import { macAddress } from '../shared/fields.ts';
import { findByNameOrUuid, type Host } from '../shared/lookup.ts';
import { domainsWithMac } from '../shared/usage.ts';
import { backingChain } from '../volume/chain/layers.ts';
import { findFile } from '../volume/files.ts';
import { findVolume, type VolumeFacts } from '../volume/find.ts';
import type { DomainNotes, Reservation } from './contexts.ts';
import { cdromSchema, diskSchema } from './device-fields.ts';
import { networkNamed } from './reservations.ts';
import { type Disk, type DomainSpec, firstBootField, type Interface } from './schema.ts';
import { isParked } from './trash/parking.ts';
import { readDefinition } from './xml/definition.ts';
import {
  chainOf,
  identityOf,
  isDrive,
  isSourceOf,
  label,
  labelDevices,
  managed,
  sourceOf,
  targetOf,
} from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';

/** A seed is deleted with its domain, so an unlabelled CD is adopted as one only if its file name says that it is. */
const SEED_NAME = /seed|cidata|cloud.?init|commoninit|ignition/i;

async function definitionOf(host: Host, uuid: string): Promise<Element> {
  return readDefinition(host, await host.client.call(domains.byUuid, uuid));
}

async function volumeAt(host: Host, source: string | undefined): Promise<VolumeFacts | undefined> {
  if (source === undefined) return undefined;
  if (source.startsWith('/')) {
    const file = await findFile(host, source);
    return file === 'unseen' ? undefined : file;
  }
  const [poolName = '', name = ''] = source.split('/');
  const pool = await findByNameOrUuid(host, pools, poolName);
  const facts = pool && (await findVolume(host, pool, name));
  return facts === 'inactive' ? undefined : facts;
}

/**
 * The files of an inline disk, top first. After an external snapshot, the one that vmctl created is a backing file. It
 * is known by the token in its name.
 */
export async function filesOf(host: Host, device: Element): Promise<string[]> {
  const top = { path: sourceOf(device) ?? '', format: attributeAt(device, 'driver', 'type') ?? 'raw' };
  const below = identityOf(device) ? await backingChain(host, top, undefined, chainOf(device)) : [];
  const chain = [top, ...below].map(({ path }) => path);
  const created = chain.findIndex((path) => /-[\da-f]{12}\.(qcow2|raw|img)$/.test(path));
  return chain.slice(0, Math.max(created, 0) + 1);
}

async function partAt(host: Host, device: Element): Promise<AdoptedPart> {
  const source = (await filesOf(host, device)).at(-1);
  const facts = await volumeAt(host, source);
  if (facts) return { id: facts.path, notes: { pool: facts.handle.pool } };
  throw new UserError(`its disk ${source} is in no active pool`, 'Declare the disk with "path", or refresh its pool.');
}

export const adoption: AdoptionCapability<LibvirtClient, DomainSpec, DomainNotes> = {
  async adopt(host, found, planned) {
    const xml = await definitionOf(host, found.id);
    if (isParked(xml))
      throw new UserError(
        'it is in the trash of a vmctl state',
        'Bring it back there with "vmctl apply --restore", after "vmctl state recover" if that state is lost.',
      );
    const disks = (known(planned.disks) ?? []).flatMap((disk) => known(disk) ?? []) as Disk[];
    const cdroms = (known(planned.cdroms) ?? []) as NonNullable<DomainSpec['cdroms']>;
    const isSpare = (device: Element) =>
      !found.mark &&
      !identityOf(device) &&
      ![...disks.filter(({ owned }) => !owned), ...cdroms].some((item) => isSourceOf(item, sourceOf(device) ?? ''));
    const spare = findAll(xml, 'devices/disk').filter(isSpare);
    const isSeed = (device: Element) => isDrive('cdrom')(device) && SEED_NAME.test(basename(sourceOf(device) ?? ''));
    const spareDisks = spare.filter(isDrive('disk'));

    const parts: Record<string, AdoptedPart> = {};
    for (const { name, format } of disks.filter(({ owned }) => owned)) {
      const device = managed(xml, 'disk', 'own').find((one) => one.name === name)?.device ?? spareDisks.shift();
      if (!device) continue;
      const actual = attributeAt(device, 'driver', 'type') ?? 'raw';
      if (!found.mark && actual !== format)
        throw new UserError(
          `its disk ${targetOf(device)} is ${actual}, not ${format}`,
          `Give "${name}" "format: ${actual}".`,
        );
      parts[instanceAddress('disks', name)] = await partAt(host, device);
    }
    const seed = planned.seed && (managed(xml, 'disk', 'seed')[0]?.device ?? spare.find(isSeed));
    if (seed) parts[firstBootField(planned) ?? 'cloud_init'] = await partAt(host, seed);

    const declared = (known(planned.interfaces) ?? []) as DomainSpec['interfaces'];
    labelDevices(xml, { interfaces: declared });
    const reservations: Reservation[] = [];
    for (const { name, network, mac } of interfacesIn(xml)) {
      const joined =
        declared.find((nic) => nic.name === name)?.ip && network && (await networkNamed(host, nameOf(network)));
      if (joined && mac && reservationsIn(joined.xml).some((entry) => entry.xml.attributes.mac === mac))
        reservations.push({ network: joined.handle.name, mac });
    }
    return { parts, notes: { reservations } };
  },

  async declare(host, { id, values }) {
    const xml = await definitionOf(host, id);
    const inline = await Promise.all(managed(xml, 'disk', 'own', 'seed').map(({ device }) => filesOf(host, device)));
    if (managed(xml, 'disk', 'seed').length > 0) {
      host.notice(
        `The first-boot data of ${values.name} is left out. Add its cloud_init or ignition before you apply, or its seed volume stays untracked.`,
      );
    }
    const describeDrive = async (device: Element) => {
      const { role, name = targetOf(device) } = identityOf(device) ?? {};
      const [source, format] = [sourceOf(device), attributeAt(device, 'driver', 'type')];
      const facts = await volumeAt(host, source);
      const bus = attributeAt(device, 'target', 'bus');
      const common = { name, bus: bus === 'virtio' ? undefined : bus };
      if (!facts) return { ...common, path: source, ...(isDrive('disk')(device) && { format }) };
      if (role !== 'own') return { ...common, volume: referenceTo(facts.path, facts.handle.name) };
      const own = (await volumeAt(host, (await filesOf(host, device)).at(-1))) ?? facts;
      const base = own.backingPath && referenceTo(own.backingPath, basename(own.backingPath));
      return {
        ...common,
        pool: referenceTo(own.handle.pool),
        size: facts.capacityBytes,
        ...(base ? { base } : { format: own === facts ? format : own.format }),
      };
    };
    const drives = async (kind: 'disk' | 'cdrom') => {
      const isLocal = (device: Element) => kind === 'cdrom' || sourceOf(device) !== undefined;
      const devices = findAll(xml, 'devices/disk').filter(isDrive(kind)).filter(isLocal);
      const all = await Promise.all(devices.filter((device) => identityOf(device)?.role !== 'seed').map(describeDrive));
      // A drive that no field can describe, such as a VMDK file, stays on the domain as an extra.
      const { shape } = kind === 'disk' ? diskSchema : cdromSchema;
      return all.filter(
        (drive) =>
          shape.bus.safeParse(drive.bus).success &&
          diskSchema.shape.format.safeParse('format' in drive ? drive.format : undefined).success,
      );
    };
    for (const [at, device] of findAll(xml, 'devices/interface').entries()) {
      if (!identityOf(device) && /^(network|bridge|direct|user)$/.test(device.attributes.type ?? ''))
        label(device, { role: 'nic', name: `eth${at}` });
    }
    const { name, description, memory, max_memory, vcpus, max_vcpus, running, autostart, firmware, secure_boot, tpm } =
      values;
    const cdroms = await drives('cdrom');
    // A manifest cannot give two domains one MAC, as a copy may have. Without it, the interface keeps the one it has.
    const describeInterface = async ({ mac, model, ...nic }: Interface) => ({
      ...nic,
      mac: macAddress.safeParse(mac).success && (await domainsWithMac(host, mac ?? '')).length < 2 ? mac : undefined,
      model: model === 'virtio' ? undefined : model,
    });
    const fields = {
      ...{ name, description, memory, max_memory, vcpus, max_vcpus, running: running !== false, autostart, tpm },
      ...(firmware === 'uefi' && { firmware, secure_boot }),
      disks: await drives('disk'),
      cdroms: cdroms.length > 0 ? cdroms : undefined,
      interfaces: await Promise.all(interfacesIn(xml).map(describeInterface)),
    };
    return { fields, inline: inline.flat() };
  },
};
