/** What named volumes and the ones that a domain owns have in common. */

import type { FieldChange, KindDefinition, KindMeta, Rule } from '../../../../sdk/index.ts';
import { growOnly, isReference, nameOf, referenceTo } from '../../../../sdk/index.ts';
import { imageRules } from '../../../../toolkit/images/fields.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { follow } from '../../api/objects.ts';
import { pools } from '../../api/rpc/procedures.ts';
import { check } from './check.ts';
import type { VolumeNotes } from './contexts.ts';
import { create } from './create.ts';
import type { StorageSpec } from './fields.ts';
import { isRoundedFrom, nameFor, observe, poolNameFor } from './observe.ts';
import { grow, remove } from './use.ts';

const sizeRule: Rule = {
  ...growOnly,
  same: (wanted, seen) => isRoundedFrom(Number(wanted), Number(seen)),
  affects: ['capacity'],
};

const keepsName = ({ before, after }: FieldChange) =>
  isReference(before) && isReference(after) && nameOf(before) === nameOf(after);

/** A pool that is defined again over the same files still holds the volume. */
const poolRule: Rule = { effect: (change) => (keepsName(change) ? 'none' : 'replace') };

type Behaviour = Pick<KindDefinition<LibvirtClient, StorageSpec, VolumeNotes>, 'read' | 'write'> & {
  readonly meta: Pick<KindMeta<StorageSpec>, 'attributes' | 'rules' | 'removal' | 'lateMs'>;
};

export const storageBehaviour: Behaviour = {
  meta: {
    attributes: {
      path: 'Its path on the host.',
      format: 'qcow2, raw or iso.',
      capacity: 'Its size in bytes, as a guest sees it.',
    },
    rules: {
      ...imageRules,
      name: 'replace',
      stem: 'replace',
      pool: poolRule,
      size: sizeRule,
      format: 'replace',
      base: 'replace',
      clone: 'replace',
      base_pool: poolRule,
      base_format: 'transient',
    },
    removal: 'data-loss',
    // Kept short: for this long, an empty namesake would be taken for ours.
    lateMs: 60_000,
  },

  read: { observe, check },

  write: {
    create,
    delete: remove,

    async update(context) {
      const { spec, object, id } = context;
      if (spec.size === undefined || !context.changed('size')) return;
      const pool = await follow(context, pools, 'pool', referenceTo(poolNameFor(object) ?? ''));
      await grow(context, pool, { pool: pool.name, name: nameFor(object), key: id }, spec.size);
    },
  },
};
