/** What named volumes, owned disks and seeds have in common. */

import type { FieldChange, KindDefinition, KindMeta, Rule } from '../../../../sdk/index.ts';
import { capturedFrom, growOnly, isReference, nameOf, referenceTo } from '../../../../sdk/index.ts';
import { imageRules } from '../../../../toolkit/images/fields.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { pools } from '../../api/rpc/procedures.ts';
import { resolveObject } from '../shared/lookup.ts';
import { capture } from './capture/capture.ts';
import { extras } from './chain/contents.ts';
import { check } from './check.ts';
import type { VolumeNotes } from './contexts.ts';
import { create } from './create.ts';
import { remove } from './delete.ts';
import type { StorageSpec } from './fields.ts';
import { isRoundedFrom } from './incarnation.ts';
import { finishFollowing } from './move/followers.ts';
import { nameFor, observe, poolNameFor } from './observe.ts';
import { grow } from './resize.ts';

const sizeRule: Rule = {
  ...growOnly,
  same: (wanted, seen) => isRoundedFrom(Number(wanted), Number(seen)),
  affects: ['capacity'],
};

const keepsName = ({ before, after }: FieldChange) =>
  isReference(before) && isReference(after) && nameOf(before) === nameOf(after);

/** A pool that is replaced under the same name keeps its files, so the volume need not be replaced. */
const poolRule: Rule = { effect: (change) => (keepsName(change) ? 'none' : 'replace'), keepingData: 'copy' };

/** The manifest may name the pool that somebody has moved the disk to. */
const ownPoolRule: Rule = {
  effect: (change, seen) =>
    keepsName(change) || (isReference(change.after) && nameOf(change.after) === seen?.values.movedTo)
      ? 'none'
      : 'replace',
  keepingData: 'copy',
};

const formatRule: Rule = {
  effect: 'replace',
  keepingData: ({ before }) => ({
    refuse: `cannot change from ${before} while the data is kept`,
    remedy: `Set "format: ${before}", or use --replace, which loses its data. A logical pool holds raw volumes only.`,
  }),
};

type Behaviour = Pick<KindDefinition<LibvirtClient, StorageSpec, VolumeNotes>, 'read' | 'write'> & {
  readonly meta: Pick<KindMeta<StorageSpec>, 'attributes' | 'rules' | 'removal' | 'lateMs'>;
};

export const storageBehaviour: Behaviour = {
  meta: {
    attributes: {
      path: 'Its path on the host.',
      format: 'qcow2, raw or iso.',
      capacity: 'Its size in bytes, as a guest sees it.',
      layers:
        'The path and format of each file that a snapshot or a block job has put above it or in its place, top first.',
    },
    rules: {
      ...imageRules,
      name: { effect: 'replace', keepingData: 'copy' },
      // A file keeps its name when its domain is renamed.
      stem: { effect: 'ignore' },
      pool: ownPoolRule,
      size: sizeRule,
      format: formatRule,
      base: 'replace',
      clone: 'replace',
      base_pool: poolRule,
      base_format: 'transient',
      from_machine: capturedFrom,
      from_disk: capturedFrom,
    },
    removal: 'data-loss',
    // Kept short, because for this long an empty volume with the same name would be taken for the one being created.
    lateMs: 60_000,
  },

  read: { observe, check, extras },

  write: {
    create: (context) => (context.spec.from_machine ? capture(context, context.spec.from_machine) : create(context)),
    delete: remove,

    async update(context) {
      const { spec, object, id } = context;
      await finishFollowing(context);
      const home = poolNameFor(object) ?? '';
      if (spec.pool && nameOf(spec.pool) !== home) await context.note({ pool: home });
      if (spec.size === undefined || !context.changed('size')) return;
      const { movedTo = home } = context.seen.values as { movedTo?: string };
      const pool = await resolveObject(context, pools, 'pool', referenceTo(movedTo));
      await grow(context, pool, { pool: home, name: nameFor(object), key: id }, spec.size);
    },
  },
};
