import type { Impact } from '../../model/impact.ts';
import { isImpact, worst } from '../../model/impact.ts';
import { hasUnknown, type Value } from '../../model/value.ts';
import type { Observation } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { compare, type JudgedChange, spellings } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { ruleFor } from '../desired/diff.ts';
import { attributesOf, futureValues, type ResourceValues, recordedValues } from '../desired/resource-values.ts';
import { sameTriggers } from '../desired/triggers.ts';
import { sameHost } from '../providers/providers.ts';
import { assumedFields } from './imports/records.ts';

/** What will be done to bring about one desired object. */
export interface Decision {
  readonly desired: Desired;
  readonly action: 'keep' | 'create' | 'update' | 'replace' | 'resume';
  readonly reason?: string;
  readonly impact: Impact;
  readonly changes: readonly JudgedChange[];
  readonly prior?: StoredObject;
  readonly seen?: Observation;
  readonly resourceValues: ResourceValues;
  /** `prior` is not in the state yet: this plan takes it over. */
  readonly imported?: boolean;
}

const TAINTS = {
  failed: 'its create failed, so it is tainted',
  manual: 'it was tainted',
  owner: 'the machine that owned it was deleted',
};

function forcedBy({ kind, connection, triggers, lifecycle }: Desired, prior: StoredObject): string | undefined {
  if (prior.deleting) return 'its deletion was interrupted';
  if (prior.taint) return TAINTS[prior.taint];
  if (prior.kind !== kind.meta.name) return `it was a ${prior.kind}`;
  if (!sameHost(prior.connection, connection))
    return `it moves from ${prior.connection.endpoint} to ${connection.endpoint}`;
  if (prior.readyFailed && lifecycle.on_unready === 'replace')
    return 'it did not become ready, and on_unready is replace';
  // Adding replace_on to an existing resource only starts the watch.
  const triggered =
    triggers !== undefined &&
    prior.triggers !== undefined &&
    (hasUnknown(triggers) || !sameTriggers(triggers, prior.triggers));
  return triggered ? 'something in replace_on changes' : undefined;
}

function unfinishedWork({ phase, unfinished, intent }: StoredObject): string | undefined {
  const at = intent ? ` at "${intent.step}"` : '';
  if (phase === 'creating') return `its create was interrupted${at}`;
  if (unfinished) return `its last update did not finish${at}`;
  if (phase === 'unready') return 'it has not passed wait_for and provision';
  return intent && `its last ${intent.operation} was interrupted${at}`;
}

export function decideCreate(desired: Desired, reason?: string): Decision {
  const resourceValues = futureValues(desired.kind, desired.address, desired.spec, desired.sensitive);
  return { desired, action: 'create', reason, impact: 'none', changes: [], resourceValues };
}

/** Pure. `forced` is a reason from outside to replace it, and `removal` the impact of deleting what is there. */
export function decide(
  desired: Desired,
  prior: StoredObject,
  seen: Observation | undefined,
  forced: string | undefined,
  removal: Impact,
): Decision {
  const { kind, address, sensitive } = desired;
  const creating = prior.phase === 'creating';
  // What a half-made object shows means nothing yet.
  const { changes: differences, spec } =
    prior.kind === kind.meta.name
      ? compare(desired, prior, creating ? undefined : seen)
      : { changes: [], spec: desired.spec };
  const changes = differences.filter(({ path }) => !assumedFields(prior).includes(String(path[0])));
  const immutable = changes.filter(({ effect }) => effect === 'replace' || (creating && typeof effect === 'object'));
  const names = [...new Set(immutable.map(({ path }) => spellings(kind, path)[0]))].join(', ');
  const reason = forcedBy(desired, prior) ?? forced ?? (names ? `${names} cannot change in place` : undefined);
  if (reason) return { ...decideCreate(desired, reason), action: 'replace', impact: removal, changes, prior, seen };

  const unfinished = unfinishedWork(prior);
  const recorded = { ...recordedValues(kind, prior), spec, sensitive };
  if (changes.length === 0 && !unfinished)
    return { desired, action: 'keep', impact: 'none', changes, prior, seen, resourceValues: recorded };

  const work = [...changes, ...(prior.unfinished?.fields ?? [])];
  const affected = work.flatMap(({ path }) => {
    const { affects = [] } = ruleFor(kind, path[0]) ?? {};
    return typeof affects === 'function' ? affects(path) : affects;
  });
  const isOpen = (name: string, value: Value) => !prior.everReady || value === null || affected.includes(name);
  return {
    desired,
    action: unfinished && (creating || changes.length === 0) ? 'resume' : 'update',
    reason: unfinished,
    impact: worst(work.map(({ effect }) => effect).filter(isImpact)),
    changes,
    prior,
    seen,
    resourceValues: { ...recorded, attributes: attributesOf(kind, address, prior, isOpen) },
  };
}
