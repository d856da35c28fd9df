/** Points the domains, their snapshots and the overlays that use a file at its copy on the same host. */

import { UserError } from '../../../../../util/errors.ts';
import { type Element, serialise } from '../../../../../util/xml.ts';
import { domains, pools } from '../../../api/rpc/procedures.ts';
import { rewriteSnapshots } from '../../domain/snapshots/rewrite.ts';
import { define, readDefinition } from '../../domain/xml/definition.ts';
import { isDrive, sourceOf } from '../../domain/xml/identity.ts';
import { isActive, poolLock, refreshWhenFree } from '../../pool/operations.ts';
import { findByNameOrUuid, type Host } from '../../shared/lookup.ts';
import { layersOf } from '../../shared/recorded.ts';
import { forgetScans, sourceNamesOf } from '../../shared/usage.ts';
import { assign, drop, findOrAdd } from '../../shared/xml/edit.ts';
import type { TrackedVolume, VolumeStepContext } from '../contexts.ts';
import { findFile } from '../files.ts';
import type { VolumeFacts } from '../find.ts';
import { usersOf } from '../guard.ts';
import { writeBackingPath } from '../header.ts';
import { findOwnFile, poolNameFor } from '../observe.ts';
import { refuseIfChanged } from '../trash/copy.ts';
import { domainLock, runningDisks } from './mirror.ts';
import { chainOfVolume, type Link } from './source.ts';
import { obstacleIn } from './users.ts';

const CHANGE_MEDIUM = { live: 1, evenIfLocked: 4 } as const;

/** Gives a disk, or one of its backing stores, this chain. */
function writeChain(holder: Element, [top, ...below]: readonly Link[]): void {
  if (!top) return;
  const { path, block } = top.file;
  assign(holder, { type: block ? 'block' : 'file' });
  assign(findOrAdd(holder, holder.name === 'disk' ? 'driver' : 'format'), { type: top.format });
  const unset = { file: undefined, dev: undefined, pool: undefined, volume: undefined, index: undefined };
  assign(findOrAdd(holder, 'source'), { ...unset, [block ? 'dev' : 'file']: path });
  drop(holder, ({ name }) => name === 'backingStore');
  if (below.length > 0) writeChain(findOrAdd(holder, 'backingStore'), below);
}

/** Returns whether anything in `xml` named the old file. */
function rewrite(xml: Element, old: VolumeFacts, chain: readonly Link[]): boolean {
  const path = chain[0]?.file.path;
  if (['disk', 'backingStore'].includes(xml.name) && sourceNamesOf(old).includes(sourceOf(xml) ?? '')) {
    writeChain(xml, chain);
    return true;
  }
  // The file that a guest reads through fw_cfg.
  if (xml.name === 'entry' && xml.attributes.file === old.path) {
    assign(xml, { file: path });
    return true;
  }
  return xml.children.filter((child) => child.name !== 'metadata' && rewrite(child, old, chain)).length > 0;
}

/** libvirt keeps the backing file that it saw last, and a run may have been killed just after it changed one. */
export async function usersAfresh(host: Host, file: VolumeFacts) {
  const overlays = host.recorded().filter(({ spec }) => spec.base !== undefined) as TrackedVolume[];
  for (const name of new Set(overlays.flatMap((overlay) => poolNameFor(overlay) ?? []))) {
    const pool = await findByNameOrUuid(host, pools, name);
    if (pool && (await isActive(host, pool))) await refreshWhenFree(host, pool);
  }
  forgetScans(host);
  return usersOf(host, [file]);
}

async function follow(context: VolumeStepContext, copy: TrackedVolume, oldPath: string, asCopied?: VolumeFacts) {
  const old = await findFile(context, oldPath);
  if (typeof old !== 'object') return;
  const { client } = context;
  const chain = await chainOfVolume(context, { ...copy, attributes: {} });
  const [{ file }] = chain;
  // A domain that has followed already may have snapshots that have not.
  const [before, after] = [await usersAfresh(context, old), await usersOf(context, [file])];
  const obstacle = await obstacleIn(context, old, before, false);
  if (obstacle) throw new UserError(obstacle.message, obstacle.remedy);
  if (asCopied) await refuseIfChanged(context, asCopied);
  for (const { handle } of before.overlays)
    await context.step(`rebase ${handle.key}`, () => writeBackingPath(context, handle, file.path));
  for (const name of new Set(before.overlays.map(({ handle }) => handle.pool))) {
    const pool = await client.call(pools.byName, name);
    await context.step(`probe ${name}`, () => refreshWhenFree(context, pool), poolLock(pool, 'exclusive'));
  }
  for (const user of new Map([...after.machines, ...before.machines].map((one) => [one.domain.uuid, one])).values()) {
    const { domain } = user;
    const work = async () => {
      const xml = await readDefinition(context, domain);
      if (rewrite(xml, old, chain)) await define(context, xml);
      for (const { device } of runningDisks([user], sourceNamesOf(old)).filter(({ device }) =>
        isDrive('cdrom')(device),
      )) {
        writeChain(device, chain);
        const flags = CHANGE_MEDIUM.live | CHANGE_MEDIUM.evenIfLocked;
        await client.call(domains.updateDevice, { domain, xml: serialise(device), flags });
      }
      await rewriteSnapshots(context, domain, (snapshot) => rewrite(snapshot, old, chain));
    };
    await context.step(`repoint ${domain.name}`, work, domainLock(domain));
  }
  forgetScans(context);
}

/**
 * Does nothing unless a move has begun to point the users of its old file at this volume. It is safe to repeat. The old
 * file must still be `asCopied`, if that is given.
 */
export async function finishFollowing(context: VolumeStepContext, asCopied?: VolumeFacts): Promise<void> {
  const { replaces } = context.object.notes;
  if (!replaces) return;
  await follow(context, context.object, replaces, asCopied);
  await context.note({ replaces: undefined, mirror: undefined });
}

/** The same for the source of that move, whose delete may come before the update of the copy. */
export async function releaseUsers(context: VolumeStepContext): Promise<void> {
  const { id, spare } = context.object;
  const path = layersOf(context.object)[0]?.path ?? id;
  const copy = spare === 'source' && context.recorded().find(({ notes }) => notes.replaces === path);
  // The records are as this apply found them, and the copy may have moved on since.
  if (copy && path && (await findOwnFile(context, copy as TrackedVolume)))
    await follow(context, copy as TrackedVolume, path);
}
