/** Checks that a plan neither takes a disk back to older contents, nor leaves files behind without saying so. */
import { hasUnknown, isReference, known, nameOf } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { tolerating } from '../../../../../util/tolerate.ts';
import { attributeAt, type Element } from '../../../../../util/xml.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { findByUuid } from '../../shared/lookup.ts';
import { topOf, volumeWithFile } from '../../shared/recorded.ts';
import { overlaysOn } from '../../shared/usage.ts';
import { findFile } from '../../volume/files.ts';
import { resolveVolume } from '../../volume/find.ts';
import type { DomainCheckContext } from '../contexts.ts';
import { readOutline } from '../outline.ts';
import type { Disk } from '../schema.ts';
import { labelDevices, managed, sourceOf } from '../xml/identity.ts';
import { isSameMedium, movedDisk } from '../xml/moved.ts';
import { snapshotsOf } from './extras.ts';
import { lockOn } from './locks.ts';
import { hasSavedMemory } from './saved-memory.ts';

/** A disk as it was applied, and the file that it is on now. */
interface Attached {
  readonly disk: Disk;
  readonly source: string;
  readonly format: string;
  readonly isMoved: boolean;
}

function attachedDisks(context: DomainCheckContext, xml: Element): Attached[] {
  const specs = context.object?.formerSpecs ?? [];
  for (const spec of specs) labelDevices(xml, spec);
  return managed(xml, 'disk', 'own', 'vol').flatMap(({ name, device }) => {
    const moved = movedDisk(context, specs, device);
    const disk = moved ?? specs.flatMap(({ disks }) => disks).find((one) => one.name === name);
    const source = sourceOf(device);
    const format = attributeAt(device, 'driver', 'type') ?? 'raw';
    return disk && source !== undefined ? { disk, source, format, isMoved: moved !== undefined } : [];
  });
}

/** The file that a new device for this disk would be given. Undefined if the plan has yet to create it. */
async function fileFor(context: DomainCheckContext, { volume, path, pool }: Disk): Promise<string | undefined> {
  if (hasUnknown([volume, path, pool])) return undefined;
  if (!isReference(volume)) return path;
  if (volume.address !== undefined) return topOf(context, volume)?.path ?? volume.$to;
  // Another check reports a volume that does not exist.
  return (await tolerating((error) => error instanceof UserError, resolveVolume(context, volume, pool)))?.path;
}

/** A snapshot flushes the old file just after it has created the new one. */
const FLUSH_SECONDS = 10;

/** The state still lists a layer that was merged back, if the disk was detached before an apply had seen the merge. */
async function staleLayer(context: DomainCheckContext, layer: string, own: string) {
  const [top, bottom] = await Promise.all([findFile(context, layer), findFile(context, own)]);
  if (typeof top !== 'object' || typeof bottom !== 'object') return undefined;
  if (bottom.modifiedAtSeconds <= top.modifiedAtSeconds + FLUSH_SECONDS) return undefined;
  return {
    message: `this disk last ran on ${layer}, but ${own} has been written to since then`,
    remedy: `If ${layer} was merged back, delete it. If it has the latest data, run "touch" on it.`,
  };
}

async function riskToData(context: DomainCheckContext, disk: Disk, file: string, attached: readonly Attached[]) {
  const holder = volumeWithFile(context, file);
  if (holder?.id !== undefined && holder.id !== file && context.leaving.has(holder.id))
    return {
      message: `${file} has the data of ${holder.mark.address}, and would be deleted with it`,
      remedy: `Run "vmctl state rm ${holder.mark.address}" first.`,
    };
  const isRecalled = holder?.id !== undefined && holder.id !== file && !attached.some(({ source }) => source === file);
  const stale = isRecalled && (await staleLayer(context, file, holder.id));
  if (stale) return stale;
  const present = attached.find((one) => isSameMedium(one.disk, disk));
  if (present) {
    const isKept = context.action === 'update' && present.disk.name === disk.name;
    if (isKept || !present.isMoved || present.source === file) return undefined;
    return {
      message: `this disk now runs on ${present.source}, and would go back to the older contents of ${file}`,
      remedy: `Write the disk as "{ path: ${present.source}, format: ${present.format} }", or merge a snapshot first with "virsh blockcommit --active --pivot".`,
    };
  }
  if (disk.readonly || attached.some(({ source }) => source === file)) return undefined;
  const facts = await findFile(context, file);
  const overlays = typeof facts === 'object' ? await overlaysOn(context, facts) : [];
  const overlay = overlays.find(({ path }) => !volumeWithFile(context, path));
  return (
    overlay && {
      message: `${overlay.path} is an overlay on ${file}. It may have newer data, and writing to this disk would corrupt it`,
      remedy:
        'Merge the overlay with "qemu-img commit" if you need its data, then delete it. Or attach it in place of this disk.',
    }
  );
}

async function warnOfLeftFiles(context: DomainCheckContext, domain: DomainHandle, attached: readonly Attached[]) {
  for (const { disk, source, isMoved } of attached) {
    if (!isMoved || volumeWithFile(context, source)) continue;
    const name = disk.path ?? (disk.volume && nameOf(disk.volume));
    const message = `its disk "${disk.name}" runs on ${source}, which stays on the host`;
    context.warn({ path: [], message, remedy: `That file has the disk's latest data, and ${name} does not.` });
  }
  for (const { name, memoryFile } of await snapshotsOf(context, domain)) {
    const message = `the memory of its snapshot ${JSON.stringify(name)} stays on the host, in ${memoryFile}`;
    if (memoryFile) context.warn({ path: [], message, remedy: 'Remove that file by hand afterwards.' });
  }
}

export async function checkStorage(context: DomainCheckContext): Promise<void> {
  const { action, object, spec } = context;
  const domain = object?.id === undefined ? undefined : await findByUuid(context, domains, object.id);
  const xml = domain && (await unlessMissing(readOutline(context, domain)));
  const attached = xml ? attachedDisks(context, xml) : [];
  if (action === 'delete') return xml && warnOfLeftFiles(context, domain, attached);
  if (
    action === 'update' &&
    xml &&
    spec.running === false &&
    context.impact === 'restart' &&
    (await hasSavedMemory(context, domain))
  ) {
    const message = 'it has saved memory, so it is resumed and shut down to take this change';
    context.warn({
      path: [],
      message,
      remedy: `To drop that memory instead, run "virsh managedsave-remove ${domain.name}".`,
    });
  }
  // A kept domain has let go of the disks that it does not own.
  const hasNewDisks = !xml || object?.kept || context.changed('disks');
  if (!hasNewDisks && !context.changed('running')) return;
  for (const [at, disk] of known(spec.disks)?.entries() ?? []) {
    const file = known(disk) && (await fileFor(context, disk as Disk));
    if (file === undefined) continue;
    const problem =
      (hasNewDisks && (await riskToData(context, disk as Disk, file, attached))) ||
      (await lockOn(context, disk as Disk, file));
    if (problem) context.refuse({ path: ['disks', at], ...problem });
  }
}
