import { compareAddresses, isWithin } from '../../model/address.ts';
import { type Diagnostic, toDiagnostic } from '../../model/diagnostic.ts';
import type { Kind, Observation } from '../../sdk/index.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { messageOf } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import { spellings } from '../desired/compare.ts';
import { diff, ruleFor } from '../desired/diff.ts';
import type { Session } from '../desired/session.ts';
import { type Change, showField } from '../plan/changes.ts';
import type { PlanOptions } from '../plan/plan.ts';

export interface Drift {
  /** `update` goes from what was last applied to what is there now, and `delete` is for what has gone. */
  readonly changes: readonly Change[];
  readonly diagnostics: readonly Diagnostic[];
}

function driftedFields(kind: Kind, object: StoredObject, seen: Observation, ignored: readonly string[]) {
  const prefix = object.owner ? `${object.address.slice(object.owner.length + 1)}.` : '';
  return diff(kind, object.spec, [object.spec], seen.values).flatMap((change) => {
    const { path, before, after } = change;
    const effect = ruleFor(kind, path[0])?.effect;
    if ((typeof effect === 'function' ? effect(change, seen) : effect) === 'ignore') return [];
    if (spellings(kind, path).some((text) => ignored.some((scope) => isWithin(prefix + text, scope)))) return [];
    return [showField(kind, object.sensitive, { path, before: after, after: before }, false)];
  });
}

/** What has changed on the hosts since the last apply. Edits to the manifest play no part, but for `ignore_changes`. */
export async function findDrift(session: Session, { target = [], exclude = [] }: PlanOptions): Promise<Drift> {
  const { catalog, diagnostics } = session.project;
  diagnostics.throwIfFailed();
  const { records, presenceByKey, vanished } = await session.reconcileRecords();
  const lifecycles = session.declaredLifecycles();
  const isChosen = ({ address }: StoredObject) =>
    (target.length === 0 || target.some((scope) => isWithin(address, scope))) &&
    !exclude.some((scope) => isWithin(address, scope));

  const changes: Change[] = [...vanished.values()].filter(isChosen).map(({ address, kind }) => ({
    address,
    kind,
    action: 'delete',
    impact: 'none',
    reason: 'it is gone from the host',
    fields: [],
  }));
  const failures: { address: string; error: unknown }[] = [];
  for (const object of records.all().filter(isCurrent).filter(isChosen)) {
    const { address, kind } = object;
    const presence = presenceByKey.get(object.key);
    if (presence?.state === 'failed') failures.push({ address, error: presence.error });
    if (presence?.state === 'hidden') {
      diagnostics.add({ severity: 'warning', address, message: `it could not be compared: ${presence.why}` });
    }
    // What vmctl itself left half done is no drift.
    if (presence?.state !== 'present' || object.phase === 'creating' || object.unfinished || object.deleting) continue;
    const ignored = lifecycles.get(object.owner ?? address)?.ignore_changes ?? [];
    const fields = driftedFields(catalog.kind(kind), object, presence.observation, ignored);
    if (fields.length > 0)
      changes.push({ address, kind, action: 'update', impact: 'none', reason: 'it was changed on the host', fields });
  }
  const unreachable = [...groupBy(failures, ({ error }) => messageOf(error)).values()].map(([first]) =>
    toDiagnostic(first?.error, first?.address),
  );
  return {
    changes: changes.sort((a, b) => compareAddresses(a.address, b.address)),
    diagnostics: [...diagnostics.all(), ...unreachable],
  };
}
