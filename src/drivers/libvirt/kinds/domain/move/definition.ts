/** Turns a definition of the source into one for the target. All that need not change stays as it is. */
import { posix } from 'node:path';
import { known, nameOf, type Planned } from '../../../../../sdk/index.ts';
import { attributeAt, type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { networks } from '../../../api/rpc/procedures.ts';
import { lacksFile } from '../../shared/host-lacks.ts';
import { type Host, resolveObject } from '../../shared/lookup.ts';
import { writeMark } from '../../shared/mark.ts';
import { assign, findOrAdd, put } from '../../shared/xml/edit.ts';
import { resolveTop } from '../../volume/files.ts';
import { resolveVolume, type VolumeFacts } from '../../volume/find.ts';
import { defaultLogOf, isDefaultLog } from '../console/default-log.ts';
import type { TrackedDomain } from '../contexts.ts';
import type { DomainSpec } from '../schema.ts';
import { defaultFolder } from '../trash/nvram.ts';
import { writeBackingChain } from '../xml/drives.ts';
import { labelDevices, loadLabels, managed, sourceOf, storeLabels } from '../xml/identity.ts';
import type { DomainCopyContext } from './contexts.ts';
import { filesInUse, type Journey } from './media.ts';

interface TargetFile {
  readonly path: string;
  readonly facts?: VolumeFacts;
  /** Set if it may differ from that of the source's file. */
  readonly format?: string;
}

/** By the path on the source. */
export type FileMap = ReadonlyMap<string, TargetFile>;

/** Gives a definition of this domain the labels of its devices. */
export function labelled(xml: Element, { formerSpecs, mark }: TrackedDomain): Element {
  loadLabels(xml);
  for (const spec of formerSpecs) labelDevices(xml, spec, mark);
  return xml;
}

export function journeyOf({ source, spec, carried }: DomainCopyContext): Journey {
  return { source, spec, carriedIds: carried.flatMap((one) => one.source.id ?? []) };
}

export async function mapFiles(context: DomainCopyContext, definitions: readonly Element[]): Promise<FileMap> {
  const map = new Map<string, TargetFile>();
  for (const { path, destination, device } of definitions.flatMap((xml) => filesInUse(journeyOf(context), xml))) {
    if (typeof destination === 'string' || map.has(path)) continue;
    if ('carried' in destination) {
      const { copy } = context.carried.find((one) => one.source.id === destination.carried) ?? {};
      const facts = await resolveVolume(context, { $to: copy?.id ?? '' }, undefined);
      // The copy of a volume with layers is one file, in the volume's own format.
      const format = path.startsWith('/') && path !== destination.carried ? String(copy?.attributes.format) : undefined;
      map.set(path, { path: facts.path, facts, format });
    } else if (!device && destination.volume.$to.startsWith('/')) map.set(path, { path: destination.volume.$to });
    else {
      const facts = await resolveTop(context, destination.volume, destination.pool);
      map.set(path, {
        path: facts.path,
        facts,
        format: device?.attributes.device === 'disk' && facts.path !== path ? facts.format : undefined,
      });
    }
  }
  return map;
}

async function repoint(host: Host, disk: Element, { path, facts, format }: TargetFile): Promise<void> {
  const block = path.startsWith('/dev/');
  assign(disk, { type: block ? 'block' : 'file' });
  const place = { file: block ? undefined : path, dev: block ? path : undefined };
  assign(findOrAdd(disk, 'source'), {
    ...place,
    pool: undefined,
    volume: undefined,
    mode: undefined,
    index: undefined,
  });
  if (format) assign(findOrAdd(disk, 'driver'), { type: format === 'iso' ? 'raw' : format });
  put(disk, 'backingStore', undefined);
  if (facts && attributeAt(disk, 'driver', 'type') === 'qcow2') await writeBackingChain(host, disk, facts);
}

/** Gives it its name on the target, and the paths that follow from the name or from the host. */
export async function rehouse(source: Host, target: Host, xml: Element, name: string): Promise<void> {
  const former = textAt(xml, 'name');
  findOrAdd(xml, 'name').text = name;
  const nvram = find(xml, 'os/nvram');
  const [from, to] = [await defaultFolder(source), await defaultFolder(target)];
  if (nvram && to && posix.dirname(nvram.text) === from) {
    const { base, name: stem, ext } = posix.parse(nvram.text);
    nvram.text = `${to}/${stem === `${former}_VARS` ? `${name}_VARS${ext}` : base}`;
  }
  const file = await defaultLogOf(target, name);
  for (const port of [...findAll(xml, 'devices/serial'), ...findAll(xml, 'devices/console')]) {
    const log = find(port, 'log');
    if (log && isDefaultLog(log.attributes.file))
      put(port, 'log', !!file && { ...log, attributes: { ...log.attributes, file } });
  }
  // Distributions install QEMU in different places. Without a path, libvirt finds it.
  const emulator = textAt(xml, 'devices/emulator');
  if (emulator && (await lacksFile(target, emulator))) put(findOrAdd(xml, 'devices'), 'emulator', undefined);
}

/** The networks that the manifest gives the interfaces of `xml`. They may have other names than on the source. */
export function wantedNetworks(xml: Element, spec: Planned<DomainSpec>) {
  return managed(xml, 'interface', 'nic').flatMap(({ name, device }) => {
    const network = known(known(known(spec.interfaces)?.find((nic) => known(nic)?.name === name))?.network);
    return network && device.attributes.type === 'network' ? { device, network, name: known(nameOf(network)) } : [];
  });
}

/** Edits `xml`, which is a stored or a running definition, or that of a snapshot. It must be labelled. */
export async function retarget(context: DomainCopyContext, xml: Element, files: FileMap): Promise<Element> {
  const { source, spec, object } = context;
  await rehouse(source, context, xml, spec.name);
  for (const disk of findAll(xml, 'devices/disk')) {
    const file = files.get(sourceOf(disk) ?? '');
    if (file) await repoint(context, disk, file);
  }
  for (const boot of [...findAll(xml, 'os/kernel'), ...findAll(xml, 'os/initrd')])
    boot.text = files.get(boot.text)?.path ?? boot.text;
  for (const entry of findAll(xml, 'sysinfo/entry'))
    assign(entry, { file: files.get(entry.attributes.file ?? '')?.path ?? entry.attributes.file });
  for (const { device, name } of wantedNetworks(xml, spec)) {
    const network = await resolveObject(context, networks, 'network', { $to: name ?? '' });
    assign(findOrAdd(device, 'source'), { network: network.name });
  }
  writeMark(xml, object.mark);
  storeLabels(xml);
  return xml;
}
