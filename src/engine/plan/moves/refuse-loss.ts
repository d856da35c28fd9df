/** `lifecycle.keep_data`: refuses the edits that would lose data all the same. */

import { isWithin } from '../../../model/address.ts';
import type { Diagnostics } from '../../../model/diagnostic.ts';
import { isCurrent, type StoredObject } from '../../../state/records.ts';
import type { Path } from '../../../util/json.ts';
import { spellings } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import { awaitsOwner, withItsParts } from '../../records/transitions.ts';
import type { Decision } from '../decide.ts';
import { type Operation, removalsIn } from '../order/operations.ts';
import { isLastCopy } from '../removals.ts';
import { changesHost } from './sources.ts';

interface Inputs {
  readonly decisions: ReadonlyMap<string, Decision>;
  readonly reconciled: Reconciled;
  readonly catalog: Catalog;
  /** From `--replace`. */
  readonly replace: readonly string[];
  readonly diagnostics: Diagnostics;
}

export function refuseDataLoss(
  operations: readonly Operation[],
  { decisions, reconciled: { records, vanished }, catalog, replace, diagnostics }: Inputs,
): void {
  const deletes = removalsIn(operations).filter(({ action }) => action === 'delete');
  const deleted = new Set(deletes.map(({ record }) => record.key));
  const isLost = (record: StoredObject) =>
    deleted.has(record.key) &&
    record.phase !== 'creating' &&
    !awaitsOwner(record) &&
    catalog.kind(record.kind).meta.removal === 'data-loss';
  const refuse = (
    desired: Desired,
    path: Path,
    why: string,
    address = desired.address,
    remedy = 'If an edit causes this, take it back.',
  ) =>
    diagnostics.error(
      `keep_data cannot keep the data: ${why}`,
      desired.placeOf(path),
      `${remedy} To go ahead and lose the data, use --replace '${address}'.`,
      desired.address,
    );

  for (const { decision } of operations.filter((operation) => operation.type === 'put')) {
    const { desired, prior, changes, byEdit, reason = '' } = decision;
    if (!prior || !(desired.lifecycle.keep_data || decision.moves)) continue;
    // The disks that were made for a half-made machine are blank. Any older one has a decision of its own.
    if (byEdit && prior.phase !== 'creating' && withItsParts(prior, records).some(isLost))
      refuse(desired, changes.find(({ effect }) => effect === 'replace')?.path ?? [], reason);
    for (const { path, effect } of decision.action === 'replace' ? [] : changes)
      if (effect === 'data-loss')
        refuse(desired, path, `this change of ${spellings(desired.kind, path)[0]} loses some`);
    for (const { incarnation = '' } of (decision.moves && desired.kind.relocation?.carries?.(prior.spec)) || []) {
      const written = records.get(incarnation);
      const other = written && !written.owner && isLost(written) ? decisions.get(written.address) : undefined;
      if (!other?.byEdit || !changesHost(other) || other.desired.lifecycle.keep_data) continue;
      const { address } = other.desired;
      refuse(
        desired,
        [],
        `it writes to ${address}, which would be made anew`,
        address,
        `Set keep_data on ${address} too.`,
      );
    }
  }

  for (const { record } of deletes) {
    const { address, owner = '' } = record;
    const isRequested = replace.some((scope) => isWithin(address, scope));
    const lost = vanished.get(address)?.connection.provider;
    const wanted = decisions.get(address)?.desired;
    if (
      wanted &&
      lost &&
      !isRequested &&
      isLastCopy(record, records) &&
      catalog.kind(record.kind).meta.removal === 'data-loss'
    ) {
      const why = `it has gone from ${lost}, and what its move has left on ${record.connection.provider} would be deleted`;
      refuse(
        wanted,
        [],
        why,
        owner || address,
        `To go on with that copy, which may be older, run "vmctl state rm '${owner || address}' --provider '${lost}'".`,
      );
    }
    const { desired, action } = decisions.get(owner) ?? {};
    if (!desired?.lifecycle.keep_data || action === 'replace' || decisions.has(address)) continue;
    if (isCurrent(record) && !record.deleting && !record.taint && isLost(record) && !isRequested)
      refuse(desired, [], `${address} is no longer in the manifest`, address);
  }
}
