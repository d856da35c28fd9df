/** `vmctl plan --drift`. */

import { compareAddresses, isWithin } from '../../model/address.ts';
import { type Diagnostic, toDiagnostic } from '../../model/diagnostic.ts';
import type { Kind, Observation } from '../../sdk/index.ts';
import { isCurrent, isManaged, type StoredObject, statusOf } from '../../state/records.ts';
import { Interrupted, messageOf, UserError } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import { Semaphore } from '../../util/semaphore.ts';
import { spellings } from '../desired/compare.ts';
import { diff, ruleFor } from '../desired/diff.ts';
import type { Session } from '../desired/session.ts';
import { type Change, takeoverChanges, takeoverWarnings } from '../plan/changes.ts';
import { addedByOthers, extrasOf } from '../plan/extras.ts';
import type { PlanOptions } from '../plan/plan.ts';
import { providerScopes, skipExcludedHosts, withProvidersExpanded } from '../plan/provider-scopes.ts';
import { checkSelection, isSelected } from '../plan/select.ts';
import { showField, showSetting } from '../plan/show-field.ts';
import { READS_IN_FLIGHT } from '../records/refresh.ts';
import { type ActionContext, openProject, withSession } from './context.ts';

export interface DriftOptions extends PlanOptions {
  /** Also report what others have added to the objects. */
  readonly strict?: boolean;
}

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
    const field = record.spec[String(path[0])];
    if ((typeof effect === 'function' ? effect(change, observation, record.spec, field) : effect) === 'ignore')
      return [];
    if (spellings(kind, path).some((text) => ignored.some((scope) => isWithin(prefix + text, scope)))) return [];
    return [showField(kind, { path, before: after, after: before }, { wanted: record })];
  });
}

async function driftOf(
  { project: { catalog }, hosts, snapshot }: Session,
  record: StoredObject,
  seen: Observation,
  { ignored, strict }: { ignored: readonly string[]; strict?: boolean },
): Promise<Change | undefined> {
  const { address, connection, movedByHand } = record;
  const kind = catalog.kind(record.kind);
  const fields = driftedFields(kind, record, seen, ignored);
  if (movedByHand) fields.unshift(showSetting('provider', null, connection.provider));
  const added = strict
    ? addedByOthers(await extrasOf(await hosts.context(connection, true), kind, record, seen, snapshot.lineage))
    : [];
  if (fields.length + added.length === 0) return undefined;
  const extras = added.length > 0 ? added : undefined;
  return {
    address,
    kind: record.kind,
    action: 'update',
    impact: 'none',
    reason: 'it was changed on the host',
    fields,
    extras,
  };
}

/** An object that an apply still has to deal with is not as any apply left it on purpose. */
function unfinishedWork(record: StoredObject): Change[] {
  const { address, kind, unfinished } = record;
  const status = statusOf(record) === 'ready' && unfinished ? 'pending' : statusOf(record);
  return status === 'ready'
    ? []
    : [{ address, kind, action: 'resume', impact: 'none', reason: `it is ${status}`, fields: [] }];
}

/** Returns what has changed on the hosts since the last apply. Of the manifest, only `ignore_changes` counts. */
export async function findDrift(session: Session, given: DriftOptions): Promise<Drift> {
  const { diagnostics } = session.project;
  diagnostics.throwIfFailed();
  const { snapshot, project } = session;
  if (!snapshot.lineage)
    throw new UserError(
      `the stack ${project.stack} does not exist, so there is nothing to compare`,
      'Check --stack and --state, or run "vmctl apply" first.',
    );
  skipExcludedHosts(session, given);
  const options = withProvidersExpanded(given, session, snapshot.objects);
  const known = [...snapshot.objects.map(({ address }) => address), ...project.manifest.resources.keys()];
  checkSelection({ target: given.target }, known, diagnostics, undefined, providerScopes(session, snapshot.objects));
  diagnostics.throwIfFailed();
  const reconciled = await session.reconcileRecords();
  const { records, presenceByKey, vanished } = reconciled;
  const lifecycles = session.declaredLifecycles();
  const isChosen = ({ address = '' }: { address?: string }) => isSelected(address, options);

  const changes: Change[] = [...vanished.values()].filter(isChosen).map(({ address, kind }) => ({
    address,
    kind,
    action: 'delete',
    impact: 'none',
    reason: 'it is gone from the host',
    fields: [],
  }));
  changes.push(...takeoverChanges(reconciled).filter(isChosen));
  changes.push(...records.all().filter(isManaged).filter(isChosen).flatMap(unfinishedWork));
  const failures: { address: string; error: unknown }[] = [];
  const check = async (record: StoredObject) => {
    const { address } = record;
    const presence = presenceByKey.get(record.key);
    if (presence?.state === 'failed') failures.push({ address, error: presence.error });
    if (presence?.state === 'hidden') {
      diagnostics.add({ severity: 'warning', address, message: `it could not be compared: ${presence.why}` });
    }
    // A create, update or delete that vmctl itself left unfinished is listed as that, and its fields are not compared.
    if (presence?.state !== 'present' || record.phase === 'creating' || record.unfinished || record.deleting) return;
    const ignored = lifecycles.get(record.owner ?? address)?.ignore_changes ?? [];
    try {
      const change = await driftOf(session, record, presence.observation, { ...options, ignored });
      if (change) changes.push(change);
    } catch (error) {
      if (error instanceof Interrupted) throw error;
      failures.push({ address, error });
    }
  };
  const reads = new Semaphore(READS_IN_FLIGHT);
  const chosen = records.all().filter(isCurrent).filter(isChosen);
  await Promise.all(chosen.map((record) => reads.run(() => check(record))));
  // Report each cause once, however many objects it affects.
  const unreachable = [...groupBy(failures, ({ error }) => messageOf(error)).values()].map(([first]) =>
    toDiagnostic(first?.error, first?.address),
  );
  return {
    changes: changes.sort((a, b) => compareAddresses(a.address, b.address)),
    diagnostics: [...diagnostics.all(), ...takeoverWarnings(reconciled).filter(isChosen), ...unreachable],
  };
}

export async function checkDrift(context: ActionContext, options: DriftOptions): Promise<Drift> {
  return withSession(context, await openProject(context), (session) => findDrift(session, options));
}
