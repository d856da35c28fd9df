/** The overlays and the kept domains that name a kept volume's file, and so must follow it to its other name. */

import { type Problem, referencesIn } from '../../../../../sdk/index.ts';
import { type Element, findAll } from '../../../../../util/xml.ts';
import { pools } from '../../../api/rpc/procedures.ts';
import { isParked } from '../../domain/trash/parking.ts';
import { define, readDefinition } from '../../domain/xml/definition.ts';
import { probe } from '../../pool/operations.ts';
import type { Host } from '../../shared/lookup.ts';
import { volumeWithFile } from '../../shared/recorded.ts';
import { type DomainUser, describeUsers, forgetScans } from '../../shared/usage.ts';
import { contentsOf } from '../chain/contents.ts';
import type { TrackedVolume, VolumeStepContext } from '../contexts.ts';
import type { VolumeFacts } from '../find.ts';
import { usersOf } from '../guard.ts';
import { writeBackingPath } from '../header.ts';
import { locate } from '../observe.ts';
import { scratchName } from './names.ts';

/** What a plan knows of the others. By the time of the apply, they have been kept or have let go. */
export interface Outlook {
  willLetGo(machine: DomainUser): boolean;
  isLeaving(id: string): boolean;
}

async function followersOf(host: Host, object: TrackedVolume, file: VolumeFacts) {
  // A recent scan may lack an overlay that has just moved.
  if (!host.bulk) forgetScans(host);
  const { machines, overlays } = await usersOf(host, [file]);
  return { machines, overlays: overlays.filter(({ handle }) => handle.name !== scratchName(object)) };
}

/** An overlay that is out of sight would be left on whatever gets the name next. */
async function hiddenOverlay(host: Host, { mark }: TrackedVolume) {
  const own = host.recorded().find((record) => record.mark.token === mark.token)?.incarnation;
  const isOnIt = (base: unknown) => referencesIn(base).some(({ incarnation }) => own && incarnation === own);
  for (const overlay of host.recorded().filter(({ spec }) => isOnIt(spec.base))) {
    const found = await locate(host, overlay as TrackedVolume);
    if (found && 'hidden' in found) return `its overlay ${overlay.id} cannot be reached: ${found.hidden}`;
  }
  return undefined;
}

/** Says why the file cannot change its name. */
export async function obstacleToMove(
  host: Host,
  object: TrackedVolume,
  file: VolumeFacts,
  outlook?: Outlook,
): Promise<Omit<Problem, 'path'> | undefined> {
  const cannot = `${file.path} cannot move to another name`;
  const hidden = await hiddenOverlay(host, object);
  if (hidden) return { message: `${cannot}, since ${hidden}`, remedy: 'Start that pool.' };
  const { machines, overlays } = await followersOf(host, object, file);
  const { files: own } = await contentsOf(host, object, file);
  const machineFollows = (machine: DomainUser) =>
    isParked(machine.stored) ? !machine.live && machine.mark?.state === object.mark.state : outlook?.willLetGo(machine);
  const overlayFollows = ({ path, format }: VolumeFacts) => {
    const id = volumeWithFile(host, path)?.id;
    const isOurs = own.some((one) => one.path === path) || (id !== undefined && (outlook?.isLeaving(id) ?? true));
    return isOurs && format === 'qcow2';
  };
  const users = describeUsers(
    machines.filter((machine) => !machineFollows(machine)),
    overlays.filter((overlay) => !overlayFollows(overlay)),
  );
  const remedy = 'Remove or detach what uses it. If that is a kept machine which was started by hand, stop it.';
  return users ? { message: `${cannot}: it is used by ${users}`, remedy } : undefined;
}

function replaceSource(holder: Element, from: string, to: string): void {
  for (const { attributes } of findAll(holder, 'source'))
    for (const key of ['file', 'dev']) if (attributes[key] === from) attributes[key] = to;
  for (const below of findAll(holder, 'backingStore')) replaceSource(below, from, to);
}

/** Points all that names `from` at `to`, which has the same bytes. */
export async function repoint(context: VolumeStepContext, from: VolumeFacts, to: string): Promise<void> {
  const { machines, overlays } = await followersOf(context, context.object, from);
  if (machines.length + overlays.length === 0) return;
  await context.step('repoint', async () => {
    for (const { handle } of overlays) await writeBackingPath(context, handle, to);
    for (const { domain } of machines) {
      const xml = await readDefinition(context, domain);
      for (const disk of findAll(xml, 'devices/disk')) replaceSource(disk, from.path, to);
      await define(context, xml);
    }
  });
  // libvirt keeps the backing file that it saw last.
  for (const name of new Set(overlays.map(({ handle }) => handle.pool)))
    await probe(context, await context.client.call(pools.byName, name));
  forgetScans(context);
}
