/** Restarts machines for a change to an object that they use, such as a profile. */
import { worst } from '../../model/impact.ts';
import { referencesIn } from '../../model/reference.ts';
import type { Observation } from '../../sdk/index.ts';
import type { StartedWith, StoredObject } from '../../state/records.ts';
import type { JsonObject } from '../../util/json.ts';
import { spellings } from '../desired/compare.ts';
import { diff, revert, ruleFor } from '../desired/diff.ts';
import type { Catalog } from '../providers/catalog.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import { observationOf } from '../records/refresh.ts';
import type { Decision } from './decide.ts';

type Decisions = ReadonlyMap<string, Decision>;

/** What a shared object has now, if the plan changes a field of it that can restart its users. */
function beforeChange({ desired: { kind }, action, prior, seen, changes }: Decision): StartedWith | undefined {
  if (!prior || action === 'replace' || !changes.some(({ path }) => ruleFor(kind, path[0])?.restartsUser))
    return undefined;
  const drift = diff(kind, prior.spec, [prior.spec], seen?.values);
  return { key: prior.key, spec: revert(kind, prior.spec, drift) as JsonObject };
}

function addressesUsedBy({ desired }: Decision): string[] {
  return [...new Set(referencesIn(desired.spec).flatMap(({ address }) => address ?? []))];
}

/** Notes on a machine's record what the objects in `changing` have now, unless it has such a note already. */
function withStartedWith(machine: StoredObject, uses: readonly string[], changing: ReadonlyMap<string, StartedWith>) {
  const { edges, startedWith = [] } = machine;
  const added = [...changing]
    .filter(([address, { key }]) => uses.includes(address) || edges.some((edge) => edge.key === key))
    .map(([, before]) => before)
    .filter(({ key }) => !startedWith.some((noted) => noted.key === key));
  return added.length > 0 ? { ...machine, startedWith: [...startedWith, ...added] } : machine;
}

/** Names the fields of `shared` that are to differ from what the machine was started with, and need a restart. */
function staleFields({ startedWith = [] }: StoredObject, seen: Observation, shared: Decision | undefined): string[] {
  const noted = startedWith.find(({ key }) => key === shared?.values.incarnation);
  if (!noted || !shared) return [];
  const { kind, address } = shared.desired;
  const fields = diff(kind, shared.values.spec, [noted.spec], undefined)
    .filter((change) => ruleFor(kind, change.path[0])?.restartsUser?.(change, seen))
    .map(({ path }) => `${address}.${spellings(kind, path)[0]}`);
  return [...new Set(fields)];
}

function withRestart(decision: Decision, fields: readonly string[]): Decision {
  const { action, impact, reason } = decision;
  const cause = `it takes ${fields.join(', ')} only at a restart`;
  return {
    ...decision,
    action: action === 'keep' ? 'update' : action,
    reason: reason ? `${reason}; ${cause}` : cause,
    impact: worst([impact, 'restart']),
    restartDue: true,
  };
}

/**
 * Adds a restart to the decision of each running machine that needs one. Its record notes what it was started with
 * before anything changes, even if this plan deletes it. A run that stops halfway then still owes the restart, and a
 * revert owes none.
 */
export function withIndirectRestarts(decisions: Decisions, reconciled: Reconciled, catalog: Catalog): Decisions {
  const { records, presenceByKey } = reconciled;
  const changing = new Map<string, StartedWith>();
  for (const [address, decision] of decisions) {
    const before = beforeChange(decision);
    if (before) changing.set(address, before);
  }

  const result = new Map(decisions);
  for (const record of records.all()) {
    if (changing.size === 0 && !record.startedWith) continue;
    const seen = observationOf(presenceByKey.get(record.key));
    if (!seen || catalog.kind(record.kind).machine?.isStopped(seen) !== false) continue;
    const decision = decisions.get(record.address);
    const stays = decision?.prior?.key === record.key && decision.action !== 'replace';
    const uses = stays ? addressesUsedBy(decision) : [];
    const prior = withStartedWith(record, uses, changing);
    records.put(prior);
    const fields = uses.flatMap((address) => staleFields(prior, seen, decisions.get(address)));
    if (stays && fields.length > 0) result.set(record.address, withRestart({ ...decision, prior }, fields));
  }
  return result;
}
