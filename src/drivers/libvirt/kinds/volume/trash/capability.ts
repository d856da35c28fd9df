/** Keeps a volume where it is, for as long as no other wants its name. */

import type { Assessment, KeptObject, Need, TrashCapability } from '../../../../../sdk/index.ts';
import { needsOf } from '../../../../../toolkit/trash.ts';
import { UserError } from '../../../../../util/errors.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { pools } from '../../../api/rpc/procedures.ts';
import { isParked } from '../../domain/trash/parking.ts';
import { isLogical, readPool } from '../../pool/operations.ts';
import { findByNameOrUuid, type Host } from '../../shared/lookup.ts';
import { volumeWithFile } from '../../shared/recorded.ts';
import { describeUsers, domainsUsing } from '../../shared/usage.ts';
import { findContents } from '../chain/contents.ts';
import { FOLDER_POOLS } from '../check.ts';
import type { TrackedVolume, VolumeNotes } from '../contexts.ts';
import { reachPool } from '../delete.ts';
import type { StorageSpec } from '../fields.ts';
import type { VolumeFacts } from '../find.ts';
import { IN_USE_REMEDY } from '../guard.ts';
import { releaseUsers } from '../move/followers.ts';
import { findOwnFile, findPool, nameFor } from '../observe.ts';
import { move } from './move.ts';
import { keptOnHost, noteLabel, removeSidecar, type SidecarKind, writeSidecar } from './sidecar.ts';
import { keptFingerprint } from './written.ts';

type Trash = TrashCapability<LibvirtClient, StorageSpec, VolumeNotes>;

/** The pools that these files are in, what they stand on, and the room that they take. */
export async function assessFiles(
  host: Host,
  files: readonly VolumeFacts[],
): Promise<{ needs: Need[]; bytes: number }> {
  const inPools = await Promise.all(files.map(({ handle }) => findByNameOrUuid(host, pools, handle.pool)));
  const bases = files.flatMap(({ backingPath }) =>
    backingPath && !files.some(({ path }) => path === backingPath) ? backingPath : [],
  );
  return {
    needs: [
      ...inPools.flatMap((pool) => (pool ? { kind: 'libvirt.pool', id: pool.uuid } : [])),
      ...bases.map((path) => ({ kind: 'libvirt.volume', id: volumeWithFile(host, path)?.id ?? path })),
    ],
    bytes: files.reduce((sum, { allocatedBytes }) => sum + allocatedBytes, 0),
  };
}

async function assess(host: Host, object: TrackedVolume): Promise<Assessment> {
  const { spec } = object;
  const pool = await findPool(host, object);
  const { files, unseen } = await findContents(host, object);
  if (!pool && files.length + unseen.length === 0) return { refusal: 'its pool is not defined' };
  const type = pool && !(await isLogical(host, pool)) && (await readPool(host, pool)).attributes.type;
  if (type && spec.name !== undefined && !FOLDER_POOLS.includes(type))
    return { refusal: `vmctl cannot label or copy a volume in a pool of type ${type}` };
  const { needs, bytes } = await assessFiles(host, files);
  const home = pool ? [{ kind: 'libvirt.pool', id: pool.uuid }] : [];
  return { bytes, needs: [...home, ...needs, ...needsOf('libvirt.volume', spec.base, spec.clone)] };
}

async function describeKept(host: Host, kept: KeptObject): Promise<KeptObject> {
  const { mark, notes = {}, done = [], spec } = kept;
  const object = { ...kept, notes, done, formerSpecs: [spec], attributes: {}, kept: true };
  const tracked = { ...object, createOutcomeUnknown: false, deleting: false } as TrackedVolume;
  const file = await findOwnFile(host, tracked);
  return {
    ...kept,
    ...(file && { id: file.path, ...(await assessFiles(host, [file])) }),
    owner: kept.kind === 'libvirt.disk' ? mark.address.slice(0, mark.address.lastIndexOf('.disks[')) : undefined,
    vacated: tracked.notes.vacated,
  };
}

function trashOf(kind: SidecarKind): Trash {
  return {
    assess,
    async keep(context) {
      const pool = await reachPool(context);
      if (!pool) return;
      await releaseUsers(context);
      const { object } = context;
      const file = await findOwnFile(context, object);
      const users = file ? await domainsUsing(context, file) : [];
      // The kept domain that holds an inline disk is label enough.
      if (kind === 'libvirt.disk' && users.length > 0) return;
      if (kind === 'libvirt.volume' && file && object.notes.label === undefined) {
        const inService = describeUsers(
          users.filter(({ stored }) => !isParked(stored)),
          [],
        );
        if (inService)
          throw new UserError(`${file.path} cannot be moved to the trash: it is used by ${inService}`, IN_USE_REMEDY);
        await context.note({ keptAs: keptFingerprint(file) });
      }
      await noteLabel(context, object.spec.name ?? nameFor(object), context.until);
      await move(context, pool, context.vacate || !!object.notes.vacated);
      await writeSidecar(context, pool, kind);
    },
    async restore(context) {
      const pool = context.object.notes.label !== undefined && (await reachPool(context));
      if (!pool) return;
      await move(context, pool, false);
      await removeSidecar(context, pool);
      await context.note({ label: undefined, keptAs: undefined });
    },
    async find(host) {
      const all = (await keptOnHost(host)).filter((kept) => kept.kind === kind);
      return Promise.all(all.map((kept) => describeKept(host, kept)));
    },
  };
}

export const volumeTrash: Trash = { ...trashOf('libvirt.volume'), name: 'copied' };
export const diskTrash = trashOf('libvirt.disk');
export const seedTrash: Trash = { assess, onlyIfNeeded: true };
