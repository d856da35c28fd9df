/** Disks, CD-ROM drives and the drive that carries first-boot data. */

import { basename } from 'node:path';
import { referenceTo } from '../../../../../sdk/index.ts';
import type { Path } from '../../../../../util/json.ts';
import { attributeAt, type Element, element, find, findAll, textAt } from '../../../../../util/xml.ts';
import type { Host } from '../../shared/lookup.ts';
import { topOf } from '../../shared/recorded.ts';
import { addIfMissing, assign, drop, findOrAdd, put, putText } from '../../shared/xml/edit.ts';
import { backingFilesOf, findFile } from '../../volume/files.ts';
import { resolveVolume, type VolumeFacts } from '../../volume/find.ts';
import type { DomainNotes } from '../contexts.ts';
import { type Cdrom, type Disk, type DomainSpec, firstBootField } from '../schema.ts';
import type { Draft, Values } from './draft.ts';
import { type Identity, identityOf, isSourceOf, label, managed, sourceOf, targetOf } from './identity.ts';
import { isSameMedium, movedDisk } from './moved.ts';
import { chipsetOf } from './platform.ts';
import { freeTarget, isScsiController, putOnScsiController } from './slots.ts';

const FW_CFG_KEYS = { ignition: 'opt/com.coreos/config', combustion: 'opt/org.opensuse.combustion/script' };

interface Drive extends Omit<Disk, 'bus' | 'name'>, Identity {
  readonly device: 'disk' | 'cdrom';
  readonly bus: string;
}

/** The path in the spec of the device with this identity. */
export function fieldOf({ role, name }: Identity): Path {
  if (role === 'seed') return ['seed'];
  return [role === 'cd' ? 'cdroms' : role === 'nic' ? 'interfaces' : 'disks', name];
}

function drivesOf({ spec, platform }: Draft): Drive[] {
  const chipset = chipsetOf(platform.machine);
  const byDefault = chipset === 'q35' ? 'sata' : chipset === 'pc' ? 'ide' : 'scsi';
  const drives = [
    ...spec.disks.map((disk): Drive => ({ bus: 'virtio', ...disk, role: disk.owned ? 'own' : 'vol', device: 'disk' })),
    ...(spec.cdroms ?? []).map(
      (drive): Drive => ({ bus: byDefault, ...drive, role: 'cd', device: 'cdrom', format: 'raw' }),
    ),
  ];
  if (!spec.seed) return drives;
  const seed = { role: 'seed', name: 'data', volume: spec.seed, format: 'raw' } as const;
  const reader = firstBootField(spec);
  // The file is also attached as a disk, so that AppArmor allows it and guests without fw_cfg can find it.
  if (reader === 'ignition' || reader === 'combustion')
    return [...drives, { ...seed, device: 'disk', bus: 'virtio', readonly: true, serial: reader }];
  // Linux cloud kernels may lack SATA, and Windows lacks virtio.
  return [
    ...drives,
    { ...seed, device: 'cdrom', bus: byDefault === 'sata' && spec.preset !== 'windows' ? 'scsi' : byDefault },
  ];
}

function sourceElement(path: string, block: boolean): Element {
  return element('source', block ? { dev: path } : { file: path });
}

export function eject(device: Element): void {
  drop(device, ({ name }) => name === 'source' || name === 'backingStore');
  assign(device, { type: 'file' });
}

async function writeSource(host: Host, drive: Omit<Drive, 'bus' | 'role'>, device: Element): Promise<void> {
  const top = drive.device === 'disk' ? topOf(host, drive.volume) : undefined;
  const file = top
    ? await findFile(host, top.path)
    : drive.volume && (await resolveVolume(host, drive.volume, drive.pool));
  const volume = typeof file === 'object' ? file : undefined;
  const path = top?.path ?? volume?.path ?? drive.path;
  const present = sourceOf(device) === path ? attributeAt(device, 'driver', 'type') : undefined;
  eject(device);
  if (path === undefined) return assign(findOrAdd(device, 'driver'), { name: 'qemu', type: 'raw' });
  const format =
    top?.format ?? drive.format ?? volume?.format ?? present ?? (path.endsWith('.qcow2') ? 'qcow2' : 'raw');
  const block = path.startsWith('/dev/');
  // Give the path, not a pool and a volume name: libvirt adds only paths to the AppArmor profile.
  assign(device, { type: block ? 'block' : 'file' });
  assign(findOrAdd(device, 'driver'), { name: 'qemu', type: format === 'iso' ? 'raw' : format });
  device.children.push(sourceElement(path, block));
  if (format === 'qcow2' && volume) await writeBackingChain(host, device, volume);
}

/** The AppArmor profile gets only the layers that the definition lists. */
export async function writeBackingChain(host: Host, device: Element, volume: VolumeFacts): Promise<void> {
  let above = device;
  for (const layer of await backingFilesOf(host, volume)) {
    const onDevice = layer.path.startsWith('/dev/');
    const parts = [element('format', { type: layer.format }), sourceElement(layer.path, onDevice)];
    const backing = element('backingStore', { type: onDevice ? 'block' : 'file' }, parts);
    above.children.push(backing);
    above = backing;
  }
}

/** Since the definition was written, a declared volume may have got layers, or lost them. */
export async function refreshSources(host: Host, xml: Element, { disks }: DomainSpec): Promise<void> {
  for (const { name, device } of managed(xml, 'disk', 'vol')) {
    const disk = disks.find((one) => one.name === name && one.volume?.address !== undefined);
    if (disk) await writeSource(host, { ...disk, device: 'disk' }, device);
  }
}

async function writeDrive(
  draft: Draft,
  drive: Drive,
  device: Element,
  formerTarget: string | undefined,
): Promise<void> {
  const isNew = targetOf(device) === undefined;
  const touched = (...keys: string[]) => isNew || keys.some((key) => draft.touched(...fieldOf(drive), key));
  const moved = movedDisk(draft.host, draft.host.object.formerSpecs, device);
  if (touched('volume', 'path', 'format') && !(moved && isSameMedium(moved, drive)))
    await writeSource(draft.host, drive, device);
  const bus = attributeAt(device, 'target', 'bus');
  if ((touched('bus') || (bus === 'ide' && draft.touched('machine'))) && bus !== drive.bus) {
    drop(device, ({ name }) => name === 'target' || name === 'address');
    device.children.push(
      element('target', { dev: freeTarget(draft.devices, drive.bus, formerTarget), bus: drive.bus }),
    );
    if (drive.bus === 'scsi') putOnScsiController(draft.devices, device);
  }
  if (touched('cache')) assign(findOrAdd(device, 'driver'), { cache: drive.cache });
  if (touched('discard')) assign(findOrAdd(device, 'driver'), { discard: drive.discard ? 'unmap' : undefined });
  for (const key of ['wwn', 'serial'] as const) if (touched(key)) putText(device, key, drive[key]);
  if (touched('readonly')) put(device, 'readonly', (drive.readonly || drive.device === 'cdrom') && element('readonly'));
  if (touched('shareable')) put(device, 'shareable', drive.shareable && element('shareable'));
}

function writeFwCfg({ xml, spec, touched }: Draft): void {
  const file = managed(xml, 'disk', 'seed').map(({ device }) => sourceOf(device))[0];
  const reader = firstBootField(spec);
  if (reader === undefined || reader === 'cloud_init' || !touched('seed')) return;
  const name = spec.ignition_key ?? FW_CFG_KEYS[reader];
  const isTable = ({ attributes }: Element) => attributes.type === 'fwcfg';
  addIfMissing(xml, element('sysinfo', { type: 'fwcfg' }), isTable);
  for (const table of findAll(xml, 'sysinfo').filter(isTable))
    put(table, 'entry', element('entry', { name, file }), ({ attributes }) => attributes.name === name);
}

/** A disk that the definition lacks gets its target from `formerTargets`, if that is free. */
export async function writeDrives(draft: Draft, formerTargets: DomainNotes['targets'] = {}): Promise<void> {
  const { xml, devices } = draft;
  const drives = drivesOf(draft);
  const keyOf = (identity: Identity) => fieldOf(identity).join(' ');
  const existing = new Map(managed(xml, 'disk', 'own', 'vol', 'cd', 'seed').map((one) => [keyOf(one), one.device]));
  const wanted = new Set(drives.map(keyOf));
  drop(devices, (device) => {
    const identity = device.name === 'disk' && identityOf(device);
    return !!identity && !wanted.has(keyOf(identity)) && draft.touched(...fieldOf(identity));
  });
  const placed: [Drive, Element][] = [];
  for (const drive of drives) {
    const device = existing.get(keyOf(drive)) ?? element('disk', { device: drive.device });
    if (!existing.has(keyOf(drive))) devices.children.push(device);
    placed.push([drive, label(device, drive)]);
  }
  // Disks with a former target go first, so that a new disk does not take it.
  const isNew = ([{ name }]: [Drive, Element]) => Number(formerTargets[name] === undefined);
  for (const [drive, device] of placed.toSorted((a, b) => isNew(a) - isNew(b)))
    await writeDrive(draft, drive, device, formerTargets[drive.name]);
  // libvirt's default SCSI controller is an old LSI card, for which cloud images have no driver.
  if (findAll(devices, 'disk/target').some(({ attributes }) => attributes.bus === 'scsi'))
    addIfMissing(devices, element('controller', { type: 'scsi', model: 'virtio-scsi' }), isScsiController);
  writeFwCfg(draft);
}

function mediumIn(source: string | undefined, applied: Pick<Disk, 'volume' | 'path' | 'pool'> | undefined) {
  if (source === undefined) return {};
  if (applied?.path !== undefined) return { path: source };
  // A hand-made domain may give a disk as a pool and a volume name, not as a path.
  const id = applied?.volume && !source.startsWith('/') && isSourceOf(applied, source) ? applied.volume.$to : source;
  return { volume: referenceTo(id, basename(source)), pool: applied?.pool };
}

export function drivesIn(host: Host, xml: Element, specs: readonly Partial<DomainSpec>[]): Values {
  const [applied = {}] = specs;
  const disks = managed(xml, 'disk', 'own', 'vol').map(({ role, name, device }) => {
    const former = applied.disks?.find((disk) => disk.name === name);
    const { type, cache, discard } = find(device, 'driver')?.attributes ?? {};
    const moved = movedDisk(host, specs, device);
    return {
      name,
      owned: role === 'own' || undefined,
      ...mediumIn(moved?.path ?? moved?.volume?.$to ?? sourceOf(device), moved ?? former),
      format: moved ? moved.format : type,
      bus: attributeAt(device, 'target', 'bus'),
      cache,
      discard: discard === 'unmap',
      wwn: textAt(device, 'wwn')?.toLowerCase().replace(/^0x/, ''),
      serial: textAt(device, 'serial'),
      readonly: find(device, 'readonly') !== undefined,
      shareable: find(device, 'shareable') !== undefined,
    } as Disk;
  });
  const cdroms = managed(xml, 'disk', 'cd').map(({ name, device }) => {
    const former = applied.cdroms?.find((drive) => drive.name === name);
    return { name, ...mediumIn(sourceOf(device), former), bus: attributeAt(device, 'target', 'bus') } as Cdrom;
  });
  const seed = managed(xml, 'disk', 'seed').map(
    ({ device }) => mediumIn(sourceOf(device), { volume: applied.seed }).volume,
  )[0];
  return { disks, cdroms, seed: seed ?? null };
}
