/**
 * libvirt keeps no metadata for a volume or a pool, so a kept one has a sidecar: a small text volume. Its first line is
 * the label, for a person. Its second is the record, for `state recover`.
 */
import * as z from 'zod';
import type { KeptObject, StepContext } from '../../../../../sdk/index.ts';
import { isTrashName, parseTrashLabel, trashLabel } from '../../../../../toolkit/trash.ts';
import type { JsonObject } from '../../../../../util/json.ts';
import { KiB } from '../../../../../util/units.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { unlessMissing, unlessRefused } from '../../../api/rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../../../api/rpc/procedures.ts';
import { isLogical, poolLock } from '../../pool/operations.ts';
import { type Host, listing } from '../../shared/lookup.ts';
import { deleteFile, readBytes, writeBytes } from '../bytes.ts';
import { definition } from '../definition.ts';
import { ACTIVE_POOLS, volumesIn } from '../find.ts';
import { type Named, sidecarName } from './names.ts';

export type SidecarNotes = {
  /** The label in its sidecar. It is noted before that is made. */
  label?: string;
};

type Context = StepContext<LibvirtClient, Named['spec'], SidecarNotes>;

/** A shorter text must cover a longer one, since an upload does not truncate. */
const LEAST_BYTES = 2 * KiB;
const MOST_BYTES = 64 * KiB;

const jsonObject = z.record(z.string(), z.json()).transform((value) => value as JsonObject);

const recordSchema = z.object({
  kind: z.enum(['libvirt.pool', 'libvirt.volume', 'libvirt.disk']),
  id: z.string(),
  mark: z.object({ state: z.string(), address: z.string(), token: z.string() }),
  spec: jsonObject,
  notes: jsonObject,
  done: z.array(z.string()),
});

export type SidecarKind = z.output<typeof recordSchema>['kind'];

/** Undefined also while the pool is not active. */
export async function findSidecar(
  { client }: Host,
  object: Named & { readonly notes: SidecarNotes },
  pool: PoolHandle,
): Promise<VolumeHandle | undefined> {
  if (object.notes.label === undefined || !(await client.call(pools.isActive, pool))) return undefined;
  return unlessMissing(client.call(volumes.byName, { pool, name: sidecarName(object) }));
}

export async function noteLabel(context: Context, name: string, until: number): Promise<void> {
  const label = trashLabel(name, until);
  if (context.object.notes.label !== label) await context.note({ label });
}

/** Writes the record as it is now. The label must have been noted. */
export function writeSidecar(context: Context, pool: PoolHandle, kind: SidecarKind): Promise<void> {
  const { object, client } = context;
  const { id, mark, spec, done } = object;
  // The engine's own notes stay in the state.
  const { adopted, assumed, awaits_owner, import: key, ...notes } = object.notes as JsonObject;
  const text = `${notes.label}\n${JSON.stringify({ kind, id, mark, spec, notes, done })}\n`;
  const data = Buffer.from(`${text.padEnd(LEAST_BYTES - 1)}\n`);
  const create = async () => {
    const block = await isLogical(context, pool);
    const xml = definition(sidecarName(object), { bytes: block ? data.length : 0, format: 'raw', block });
    return client.call(volumes.create, { pool, xml, flags: 0 });
  };
  const work = async () => writeBytes(context, (await findSidecar(context, object, pool)) ?? (await create()), 0, data);
  return context.step('label', work, poolLock(pool, 'shared'));
}

export async function removeSidecar(context: Context, pool: PoolHandle): Promise<void> {
  const volume = await findSidecar(context, context.object, pool);
  if (volume) await context.step('remove label', () => deleteFile(context, volume), poolLock(pool, 'shared'));
}

async function readSidecar(host: Host, volume: VolumeHandle): Promise<KeptObject | undefined> {
  const [label, json = ''] = String(await unlessRefused(readBytes(host, volume, 0, MOST_BYTES))).split('\n');
  const until = parseTrashLabel(label)?.until;
  try {
    return until === undefined ? undefined : { ...recordSchema.parse(JSON.parse(json)), until };
  } catch {
    host.notice(`${volume.key} has been edited, so what it describes cannot be recovered.`);
    return undefined;
  }
}

/** What the sidecars in the active pools describe, for any state. */
export function keptOnHost(host: Host): Promise<KeptObject[]> {
  return host.once('sidecars', async () => {
    const lists = await Promise.all((await listing(host, pools, ACTIVE_POOLS)).all.map((one) => volumesIn(host, one)));
    const sidecars = lists
      .flatMap((list) => [...list.values()])
      .filter(({ name }) => isTrashName(name) && name.endsWith('.txt'));
    return (await Promise.all(sidecars.map((volume) => readSidecar(host, volume)))).flatMap((kept) => kept ?? []);
  });
}
