/** What named volumes and the disks that a domain owns have in common. */
import { basename } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import type {
  CreateContext,
  FieldChange,
  Finding,
  KindDefinition,
  Observation,
  Rule,
  StepContext,
  Tracked,
} from '../../../engine/contract.ts';
import { extentsOf } from '../../../images/extents.ts';
import type { ImageSpec } from '../../../images/fields.ts';
import { type Image, obtainImage } from '../../../images/image.ts';
import { isPointer, nameOf, type Pointer, pointTo } from '../../../manifest/pointer.ts';
import { UserError } from '../../../support/errors.ts';
import { formatSize, MiB } from '../../../support/units.ts';
import { element, serialise } from '../../../support/xml.ts';
import type { LibvirtClient } from '../client.ts';
import { findByNameOrUuid, follow, type Host } from '../objects.ts';
import { poolLock, startPool, whenNotBusy } from '../pool.ts';
import { unlessMissing } from '../rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../rpc/procedures.ts';
import { domainsUsing, findVolume, followVolume, readVolume, type VolumeFacts } from './find.ts';

export interface StorageSpec extends ImageSpec {
  /** Without one, the name is made of `stem` and the token. */
  name?: string;
  stem?: string;
  pool?: Pointer;
  size?: number;
  format?: 'qcow2' | 'raw';
  base?: Pointer;
  base_pool?: Pointer;
}

const SPARSE_STREAM = 1;
/** An empty qcow2 has a header and a few tables. */
const EMPTY_BYTES = MiB;

export const sizeRule: Rule = {
  effect({ before, after }: FieldChange) {
    if (after === undefined) return 'ignore';
    if (typeof after !== 'number' || typeof before !== 'number' || after > before) return 'live';
    return {
      refuse: `cannot shrink from ${formatSize(before)}`,
      remedy: 'Keep the size, or use --replace to start again empty.',
    };
  },
  // Formats round a size up.
  same: (wanted, seen) => Number(seen) >= Number(wanted) && Number(seen) - Number(wanted) < MiB,
  affects: ['capacity'],
};

/** A pool that is defined again over the same files still holds the volume. */
export const poolRule: Rule = {
  effect: ({ before, after }) =>
    isPointer(before) && isPointer(after) && nameOf(before) === nameOf(after) ? 'none' : 'replace',
};

function nameFor({ spec, mark, id }: Tracked<StorageSpec>): string {
  return spec.name ?? (id ? basename(id) : `${spec.stem}-${mark.token.slice(-12)}.${spec.format}`);
}

/** An overlay on a base that we do not manage learns its pool only at apply. */
function poolNameFor({ spec, notes }: Tracked<StorageSpec>): string | undefined {
  return spec.pool ? nameOf(spec.pool) : (notes.pool as string | undefined);
}

export function observationOf(facts: VolumeFacts, pool: PoolHandle, format = facts.format): Observation<StorageSpec> {
  const { handle, path, capacityBytes } = facts;
  return {
    id: handle.key,
    values: { name: handle.name, pool: pointTo(pool.uuid, pool.name), size: capacityBytes },
    attributes: { path, format, capacity: capacityBytes },
  };
}

/** A volume carries no mark, so one with the user's name counts as ours only while it could hold nobody's data. */
async function couldBeOurs(host: Host, { spec }: Tracked<StorageSpec>, facts: VolumeFacts): Promise<boolean> {
  if (spec.name === undefined) return true;
  const empty = spec.image
    ? facts.fileBytes === 0
    : facts.format === spec.format && facts.allocatedBytes < (spec.format === 'raw' ? 8192 : EMPTY_BYTES);
  const sized = spec.image || spec.size === undefined || sizeRule.same?.(spec.size, facts.capacityBytes, []);
  const based = (facts.backingPath !== undefined) === (spec.base !== undefined);
  return empty && !!sized && based && (await domainsUsing(host, facts.path)).length === 0;
}

async function observe(host: Host, object: Tracked<StorageSpec>): Promise<Finding<StorageSpec>> {
  const poolName = poolNameFor(object);
  const pool = poolName === undefined ? undefined : await findByNameOrUuid(host, pools, poolName);
  if (!pool) return object.id === undefined ? undefined : { hidden: `its pool "${poolName}" is not defined` };
  const facts = await findVolume(host, pool, nameFor(object));
  if (facts === 'inactive') return { hidden: `its pool "${poolName}" is not active` };
  if (!facts || (object.id === undefined && !(await couldBeOurs(host, object, facts)))) return undefined;
  return observationOf(facts, pool, object.spec.format);
}

function definition(name: string, spec: StorageSpec, base: VolumeFacts | undefined): string {
  const format = (type: string | undefined) => element('format', { type });
  // An image goes into an empty file that grows, so that its length shows an upload that was cut short.
  const bytes = spec.image ? 0 : (spec.size ?? base?.capacityBytes);
  return serialise(
    element(
      'volume',
      {},
      element('name', {}, name),
      element('capacity', {}, bytes),
      element('allocation', {}, 0),
      element('target', {}, format(spec.image ? 'raw' : spec.format)),
      base &&
        element(
          'backingStore',
          {},
          element('path', {}, base.path),
          format(base.format === 'iso' ? 'raw' : base.format),
        ),
    ),
  );
}

async function fill(
  context: CreateContext<LibvirtClient, StorageSpec>,
  pool: PoolHandle,
  volume: VolumeHandle,
  image: Image,
) {
  const { client } = context;
  const upload = async () => {
    const args = { volume, offset: 0, length: image.fileBytes, flags: SPARSE_STREAM };
    await client.upload(volumes.upload, args, extentsOf(image, context));
    const stored = (await readVolume(context, volume))?.fileBytes;
    if (stored !== image.fileBytes)
      throw new UserError(`the host stored ${stored} of ${image.fileBytes} bytes`, 'Check its free space.');
  };
  await context.step('upload', upload, poolLock(pool, 'shared'));

  // libvirt probes the new content by itself, but not at once, and not while the pool is busy.
  for (let attempt = 0; attempt < 5; attempt++) {
    if (image.format !== 'qcow2' || (await readVolume(context, volume))?.format === 'qcow2') return;
    await pause(10);
  }
  await context.step(
    'probe',
    () => whenNotBusy(context, () => client.call(pools.refresh, { pool, flags: 0 })),
    poolLock(pool, 'exclusive'),
  );
}

function resize(
  context: StepContext<LibvirtClient, StorageSpec>,
  pool: PoolHandle,
  volume: VolumeHandle,
  bytes: number,
) {
  const grow = async () => {
    if (((await readVolume(context, volume))?.capacityBytes ?? 0) >= bytes) return;
    await whenNotBusy(context, () => context.client.call(volumes.resize, { volume, bytes, flags: 0 }));
  };
  return context.step('resize', grow, poolLock(pool, 'shared'));
}

export const storageBehaviour: Pick<
  KindDefinition<LibvirtClient, StorageSpec>,
  'attributes' | 'removal' | 'lateMs' | 'observe' | 'create' | 'update' | 'delete'
> = {
  attributes: {
    path: 'Its path on the host.',
    format: 'qcow2, raw or iso.',
    capacity: 'Its size in bytes, as a guest sees it.',
  },
  removal: 'data-loss',
  // Kept short: for this long, an empty namesake would be taken for ours.
  lateMs: 60_000,
  observe,

  async create(context) {
    const { client, spec } = context;
    const image = spec.source === undefined ? undefined : await obtainImage(spec, context);
    const base = spec.base && (await followVolume(context, spec.base, spec.base_pool));
    const leastBytes = image?.virtualBytes ?? base?.capacityBytes ?? 0;
    if (spec.size !== undefined && spec.size < leastBytes) {
      throw new UserError(`size is less than the ${formatSize(leastBytes)} of its image`, 'Raise it, or leave it out.');
    }
    const pool = await follow(context, pools, 'pool', spec.pool ?? pointTo(base?.handle.pool ?? 'default'));
    if (!spec.pool) await context.note({ pool: pool.name });
    const name = nameFor(context.object);
    const make = async () =>
      (await client.call(volumes.create, { pool, xml: definition(name, spec, base), flags: 0 })).key;
    const volume = { pool: pool.name, name, key: await context.make('create', make, poolLock(pool, 'shared')) };
    if (!image) return;
    await fill(context, pool, volume, image);
    if (spec.size !== undefined && spec.size > image.virtualBytes) await resize(context, pool, volume, spec.size);
  },

  async update(context) {
    const { spec, object, id } = context;
    if (spec.size === undefined || !context.changed('size')) return;
    const pool = await follow(context, pools, 'pool', pointTo(poolNameFor(object) ?? ''));
    await resize(context, pool, { pool: pool.name, name: nameFor(object), key: id }, spec.size);
  },

  async delete(context) {
    const { object, client } = context;
    const pool = await findByNameOrUuid(context, pools, poolNameFor(object) ?? '');
    if (!pool) return context.notice(`The pool of ${object.mark.address} is not defined, so its file was not removed.`);
    if ((await findVolume(context, pool, nameFor(object))) === 'inactive') {
      await context.step('start pool', () => startPool(context, pool), poolLock(pool, 'exclusive'));
    }
    const found = await observe(context, object);
    if (!found || !('id' in found)) return;
    const volume = { pool: pool.name, name: nameFor(object), key: found.id };
    const remove = () => unlessMissing(whenNotBusy(context, () => client.call(volumes.delete, { volume, flags: 0 })));
    await context.step('delete', remove, poolLock(pool, 'shared'));
  },
};
