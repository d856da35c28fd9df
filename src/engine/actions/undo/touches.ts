/** What the undo log notes of a plan. */
import { createHash } from 'node:crypto';
import { isCurrent, type Snapshot, type StoredObject } from '../../../state/records.ts';
import { distinct, groupBy } from '../../../util/json.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { Change } from '../../plan/changes.ts';
import { removalsIn } from '../../plan/order/operations.ts';
import type { Plan } from '../../plan/plan.ts';
import type { Catalog } from '../../providers/catalog.ts';
import { RecordIndex } from '../../records/record-index.ts';
import type { Touch } from './log.ts';

const REMOVES: readonly Change['action'][] = ['delete', 'replace', 'restore'];

function lastingEffect({ action, impact, kind, fields }: Change, catalog: Catalog): string | undefined {
  if (action === 'move' || action === 'forget' || action === 'import') return undefined;
  if (action !== 'update' && catalog.kind(kind).meta.runsCommands)
    return action === 'create'
      ? 'what its command has done'
      : 'what its commands have done, and its earlier command runs again';
  if (action !== 'update' && action !== 'resume') return undefined;
  if (impact === 'data-loss') return 'the data that its update has lost';
  const isProvisioned = fields.some(({ path }) => path.startsWith('provision'));
  return isProvisioned ? 'what its provision steps have done' : undefined;
}

export function touchesOf(plan: Plan, snapshot: Snapshot, catalog: Catalog): Touch[] {
  const stored = new RecordIndex(snapshot.objects);
  const removals = groupBy(removalsIn(plan.operations), ({ record }) => record.address);
  const changes = groupBy(plan.changes, ({ address }) => address);
  const origins = plan.changes.flatMap(({ movedFrom }) =>
    movedFrom === undefined ? [] : [movedFrom, ...stored.partsOf(movedFrom).map(({ address }) => address)],
  );
  const existed = (record: StoredObject | undefined) =>
    record && record.phase !== 'creating' && plan.reconciled.records.get(record.key) ? record : undefined;

  // A half-kept object counts as still there, with its parts, like one whose delete has only begun.
  const halfKept = new Set(
    stored.kept().flatMap(({ key, kept }) => {
      const together = [key, ...kept.needs.filter((need) => stored.get(need)?.owner)];
      return together.some((one) => stored.get(one)?.kept?.unfinished) ? together : [];
    }),
  );

  return [...new Set([...changes.keys(), ...origins])].map((address) => {
    const decision = plan.decisions.get(address);
    const revived = decision?.revivedFrom ?? stored.kept(address).findLast(({ key }) => halfKept.has(key));
    const before = existed(stored.current(address)) ?? existed(revived);
    const own = changes.get(address) ?? [];
    const forgotten = removals.get(address)?.find(({ action, record }) => action === 'forget' && isCurrent(record));
    return {
      address,
      owner: (decision?.desired ?? stored.at(address)[0] ?? stored.kept(address)[0])?.owner,
      key: before?.key,
      digest:
        before &&
        createHash('sha256')
          .update(JSON.stringify([before.key, distinct(formerSpecs(before))]))
          .digest('base64url')
          .slice(0, 16),
      leftovers: stored.at(address).flatMap(({ key, deposed }) => (deposed ? key : [])),
      wasUnready: before?.phase === 'unready' || undefined,
      lost:
        (before && own.some(({ action, impact }) => impact === 'data-loss' && REMOVES.includes(action))) || undefined,
      imported: decision?.imported ? decision.prior?.key : undefined,
      forgotten: forgotten?.record,
      lasting: own.map((change) => lastingEffect(change, catalog)).find(Boolean),
    };
  });
}

/** Joins the touches of a run to those of the unfinished one that it carries on. */
export function joinTouches(earlier: readonly Touch[], later: readonly Touch[]): Touch[] {
  const byAddress = new Map(later.map((touch) => [touch.address, touch]));
  for (const { key, digest, wasUnready, ...touch } of earlier)
    byAddress.set(touch.address, { ...byAddress.get(touch.address), ...touch, key, digest, wasUnready });
  return [...byAddress.values()];
}
