/** `vmctl plan --drift`. */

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
import { type ActionContext, openProject, withSession } from './context.ts';

export interface Drift {
  /** An `update` goes from the last applied values to those on the host. A `delete` is an object that has gone. */
  readonly changes: readonly Change[];
  readonly diagnostics: readonly Diagnostic[];
}

function driftedFields(kind: Kind, record: StoredObject, observation: Observation, ignored: readonly string[]) {
  const prefix = record.owner ? `${record.address.slice(record.owner.length + 1)}.` : '';
  return diff(kind, record.spec, [record.spec], observation.values).flatMap((change) => {
    const { path, before, after } = change;
    const effect = ruleFor(kind, path[0])?.effect;
    if ((typeof effect === 'function' ? effect(change, observation, record.spec) : effect) === 'ignore') return [];
    if (spellings(kind, path).some((text) => ignored.some((scope) => isWithin(prefix + text, scope)))) return [];
    return [showField(kind, record.sensitive, { path, before: after, after: before }, false)];
  });
}

/** Returns what has changed on the hosts since the last apply. Of the manifest, only `ignore_changes` counts. */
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
  for (const record of records.all().filter(isCurrent).filter(isChosen)) {
    const { address, kind } = record;
    const presence = presenceByKey.get(record.key);
    if (presence?.state === 'failed') failures.push({ address, error: presence.error });
    if (presence?.state === 'hidden') {
      diagnostics.add({ severity: 'warning', address, message: `it could not be compared: ${presence.why}` });
    }
    // A create, update or delete that vmctl itself left unfinished is not drift.
    if (presence?.state !== 'present' || record.phase === 'creating' || record.unfinished || record.deleting) continue;
    const ignored = lifecycles.get(record.owner ?? address)?.ignore_changes ?? [];
    const fields = driftedFields(catalog.kind(kind), record, presence.observation, ignored);
    if (fields.length > 0)
      changes.push({ address, kind, action: 'update', impact: 'none', reason: 'it was changed on the host', fields });
  }
  // Report each cause once, however many objects it affects.
  const unreachable = [...groupBy(failures, ({ error }) => messageOf(error)).values()].map(([first]) =>
    toDiagnostic(first?.error, first?.address),
  );
  return {
    changes: changes.sort((a, b) => compareAddresses(a.address, b.address)),
    diagnostics: [...diagnostics.all(), ...unreachable],
  };
}

export async function checkDrift(context: ActionContext, options: PlanOptions): Promise<Drift> {
  return withSession(context, await openProject(context), (session) => findDrift(session, options));
}
