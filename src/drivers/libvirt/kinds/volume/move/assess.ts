/** What a plan says about the move of a volume, and what it refuses. */

import { type AssessMoveContext, hasUnknown, known, type MoveAssessment, nameOf } from '../../../../../sdk/index.ts';
import { reportingAt } from '../../../../../toolkit/checks.ts';
import { UserError } from '../../../../../util/errors.ts';
import { find } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { type PoolHandle, pools } from '../../../api/rpc/procedures.ts';
import { sourceOf } from '../../domain/xml/identity.ts';
import { isActive, isLogical, refreshPool } from '../../pool/operations.ts';
import { findByNameOrUuid } from '../../shared/lookup.ts';
import { layersOf } from '../../shared/recorded.ts';
import { domainsUsing, sourceNamesOf } from '../../shared/usage.ts';
import type { VolumeNotes } from '../contexts.ts';
import { holdsRawOnly } from '../definition.ts';
import type { StorageSpec } from '../fields.ts';
import { usersOf } from '../guard.ts';
import { hasDataFile } from '../header.ts';
import { mayBeEqual } from './base.ts';
import { allocationOf } from './flatten.ts';
import { historyOf } from './losses.ts';
import { runningDisks } from './mirror.ts';
import { refuseCopyOntoItself } from './shared-storage.ts';
import { type Chain, chainOfVolume, findOnTarget, formatOfCopy, targetPool } from './source.ts';
import { lengthOf } from './stream.ts';
import { disksToMirror, obstacleIn } from './users.ts';

type Context = AssessMoveContext<LibvirtClient, StorageSpec, VolumeNotes>;

/** Undefined if the plan has yet to make it. One that is missing is reported by `check`. */
async function findPool(context: Context, chain: Chain): Promise<PoolHandle | undefined> {
  const { pool, base, clone, base_pool } = context.spec;
  const name = known(pool) && known(nameOf(known(pool) ?? { $to: '' }));
  if (pool !== undefined) return name === undefined ? undefined : findByNameOrUuid(context, pools, name);
  if (hasUnknown([base, clone, base_pool])) return undefined;
  return targetPool(context, context.spec as StorageSpec, chain);
}

/** Why the copy cannot stay an overlay. `unproved` if only the content of the bases can tell. */
async function fateOfChain(context: Context, chain: Chain): Promise<'exact' | 'unproved' | { flattened: string }> {
  const { source, spec, sameHost } = context;
  const [top, below] = chain;
  const layers = layersOf(source.object);
  if (below && [source.id, ...layers.map(({ path }) => path)].includes(below.file.path))
    return { flattened: 'an external snapshot has put it on several files' };
  if (top.format !== formatOfCopy(source.object, chain)) return { flattened: `a block job has made it ${top.format}` };
  if (!below) return 'exact';
  if (spec.base === undefined) return { flattened: `the manifest does not name its base ${below.file.path}` };
  if (hasUnknown([spec.base, spec.base_pool])) return 'unproved';
  const { base, base_pool } = spec as StorageSpec;
  const other = await findOnTarget(context, base, base_pool);
  if (!other) return { flattened: 'the target lacks its base' };
  if (sameHost && other.path === below.file.path) return 'exact';
  return mayBeEqual(other, below.file) ? 'unproved' : { flattened: 'its base has another content on the target' };
}

/** Returns whether a running guest has it as a disk. */
async function checkUsers({ source, sameHost, isCarried }: Context, [{ file }]: Chain): Promise<boolean> {
  const machines = await domainsUsing(source, file);
  const busy = runningDisks(machines, sourceNamesOf(file)).find(({ device }) => {
    const job = find(device, 'mirror');
    // An interrupted move has left that job, and the apply ends it first.
    return job && !source.recorded().some(({ spare, id }) => spare === 'copy' && id === sourceOf(job));
  });
  if (busy) {
    const remedy = `Let it finish, or end it with "virsh blockjob ${busy.domain.name} ${busy.target}" and --pivot or --abort.`;
    throw new UserError(`a block job is working on ${file.path}`, remedy);
  }
  // A domain that does not carry it to the other host lets go of it first.
  if (!sameHost) return isCarried && machines.some(({ live, uses }) => live && uses.has(`writes ${file.path}`));
  const users = await usersOf(source, [file]);
  const [layer] = layersOf(source.object);
  if (layer && (layer.base || users.overlays.length > 0))
    throw new UserError(
      `its data is in ${file.path}, which is a base image`,
      'Move it with "virsh blockcopy" instead.',
    );
  const obstacle = await obstacleIn(source, file, users, true);
  if (obstacle) throw new UserError(obstacle.message, obstacle.remedy);
  return disksToMirror(machines, file).length > 0;
}

async function judge(context: Context): Promise<MoveAssessment> {
  const { source, sameHost } = context;
  const chain = await chainOfVolume(source, source.object);
  const [{ file }] = chain;
  for (const link of chain)
    if (link.format === 'qcow2' && (await hasDataFile(source, link.file.handle)))
      throw new UserError(
        `${link.file.path} has an external data file`,
        'Merge the two with "qemu-img convert" first.',
      );
  const [isRunning, fate, pool] = await Promise.all([
    checkUsers(context, chain),
    fateOfChain(context, chain),
    findPool(context, chain),
  ]);
  const own = chain.find((link) => link.file.path === source.id);
  if (own) await refuseCopyOntoItself(context, own.file, pool);
  const flattened = typeof fate === 'object' ? fate.flattened : undefined;
  const history = fate !== 'exact' || isRunning ? await historyOf(source, source.object, chain) : undefined;
  if (history && flattened)
    throw new UserError(
      `it would lose its ${history}: it must be flattened, since ${flattened}`,
      'Delete those first.',
    );
  if (history && isRunning && sameHost)
    throw new UserError(
      `it would lose its ${history}, since its domain is running`,
      'Apply "running: false" first, or delete those.',
    );
  const block = pool && (await isLogical(context, pool));
  if (block && formatOfCopy(source.object, chain) !== 'raw') throw holdsRawOnly(pool);
  if (block && flattened && !sameHost)
    throw new UserError(`it cannot be flattened in a logical pool`, 'Merge its files with "virsh blockcommit" first.');

  const mayMigrate = isRunning && !sameHost && !context.cold && !history;
  const caveats = [
    ...(flattened ? [`It is flattened into one file, since ${flattened}.`] : []),
    ...(fate === 'unproved' ? [unprovedCaveat(history, mayMigrate)] : []),
    ...(history && isRunning ? [`It cannot move live, since it would lose its ${history}.`] : []),
  ];
  const impact = !isRunning ? 'none' : sameHost || mayMigrate ? 'live' : 'restart';
  if (!pool || !(await isActive(context, pool))) return { impact, caveats };
  const whole = Math.min(allocationOf(chain), Math.max(file.capacityBytes, file.allocatedBytes));
  const inFolder =
    flattened || mayMigrate ? whole + (flattened && !sameHost ? allocationOf(chain) : 0) : file.allocatedBytes;
  // libvirt measures the free space only at a refresh.
  await refreshPool(context, pool);
  const { available } = await context.client.call(pools.info, pool);
  const bytes = block ? Math.max(lengthOf(file), whole) : inFolder;
  return { impact, caveats, room: { place: `the pool "${pool.name}"`, bytes, freeBytes: available } };
}

function unprovedCaveat(history: string | undefined, mayMigrate: boolean): string {
  const ifOther = 'its base has another content on the target';
  if (history) return `The move stops if ${ifOther}, since flattening would lose its ${history}.`;
  return `It is flattened into one file if ${mayMigrate ? 'it moves live, or if ' : ''}${ifOther}.`;
}

export async function assess(context: Context): Promise<MoveAssessment> {
  return (await reportingAt(context, [], () => judge(context))) ?? { impact: 'none' };
}
