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
import type { Followed } from './moves/follow.ts';

/** What the plan does about one desired object. */
export interface Decision {
  readonly desired: Desired;
  readonly action: 'keep' | 'create' | 'update' | 'replace' | 'resume';
  readonly reason?: string;
  readonly impact: Impact;
  readonly changes: readonly JudgedChange[];
  /** The current record at the address. */
  readonly prior?: StoredObject;
  readonly seen?: Observation;
  readonly values: ResourceValues;
  /** This plan imports the object, so `prior` is not in the state yet. */
  readonly imported?: boolean;
  /** This plan calls off a delete or a replacement of the object. This is its record as the state has it. */
  readonly revivedFrom?: StoredObject;
  /** The current record, if the revived one takes its place. */
  readonly displaced?: StoredObject;
  /** A kept object comes back in place of the new one. This is the decision about it, as if it had never left. */
  readonly restore?: Decision;
  /** `--restore` would bring back a kept object in place of the new one. */
  readonly restorable?: boolean;
  /** It is replaced for an edit of its fields or its host, and not on request. */
  readonly byEdit?: boolean;
  /** `lifecycle.keep_data` would make this replacement an update. */
  readonly keepable?: boolean;
  /** It is copied to another place before its update. `impact` leaves out what that costs. */
  readonly moves?: boolean;
  /** The references that only follow their targets to another place, and so are not among the changes. */
  readonly followed?: readonly Followed[];
  /** For a part: its owner keeps its data, and may have booted before. */
  readonly ownerStays?: boolean;
  /** In an undo: the fields that cannot go back. */
  readonly lasting?: readonly string[];
  /** In an undo: it was not ready before either, so it is not waited for. */
  readonly staysUnready?: boolean;
  /** The machine must restart for a reason outside its own fields. */
  readonly restartDue?: boolean;
  /** For a shared object: the ids of the machines that its change restarts. */
  readonly usersToRestart?: readonly string[];
}

const TAINT_REASONS = {
  failed: 'its create failed, so it is tainted',
  manual: 'it was tainted',
  owner: 'the machine that owned it was deleted',
};

function unfitReason({ deleting, taint }: StoredObject): string | undefined {
  return deleting ? 'its deletion was interrupted' : taint && TAINT_REASONS[taint];
}

function otherObjectReason({ kind, connection }: Desired, prior: StoredObject): string | undefined {
  if (prior.kind !== kind.meta.name) return `it was a ${prior.kind}`;
  if (sameHost(prior.connection, connection)) return undefined;
  return `it moves from ${prior.connection.endpoint} to ${connection.endpoint}`;
}

function lifecycleReason({ triggers, lifecycle }: Desired, prior: StoredObject): string | undefined {
  if (prior.readyFailed && lifecycle.on_unready === 'replace')
    return 'it did not become ready, and on_unready is replace';
  // Adding `replace_on` to an existing resource only records its value.
  const triggered =
    triggers !== undefined &&
    prior.triggers !== undefined &&
    (hasUnknown(triggers) || !sameTriggers(triggers, prior.triggers));
  return triggered ? 'something in replace_on changes' : undefined;
}

function unfinishedReason({ phase, unfinished, intent, stopped }: StoredObject): string | undefined {
  const at = intent ? ` at "${intent.step}"` : '';
  if (phase === 'creating') return `its create was interrupted${at}`;
  if (unfinished) return `its last update did not finish${at}`;
  if (phase === 'unready' && !stopped) return 'it has not passed wait_for and provision';
  return intent && `its last ${intent.operation} was interrupted${at}`;
}

/** A guest whose shutdown was interrupted may still obey, after this run has found it running. */
function owesRestart(
  { kind: { machine } }: Desired,
  { intent, unfinished }: StoredObject,
  seen?: Observation,
): boolean {
  if (!machine || !seen || machine.isStopped(seen)) return false;
  return unfinished?.restart === true || seen.unfinished?.restart === true || intent?.step === machine.shutdownStep;
}

export function decideCreate(desired: Desired, reason?: string): Decision {
  const values = futureValues(desired.kind, desired.address, desired.spec, desired.sensitive);
  return { desired, action: 'create', reason, impact: 'none', changes: [], values };
}

/**
 * Decides about an object that has a record. `forced` is a reason to replace it whatever has changed, and `removal` is
 * the impact of deleting it. Pure.
 */
export function decide(
  desired: Desired,
  prior: StoredObject,
  seen: Observation | undefined,
  forced: string | undefined,
  removal: Impact,
): Decision {
  const { kind, address, sensitive } = desired;
  const creating = prior.phase === 'creating';
  const { changes: differences, spec } =
    prior.kind === kind.meta.name ? compare(desired, prior, seen) : { changes: [], spec: desired.spec };
  const changes = differences.filter(({ path }) => !assumedFields(prior).includes(String(path[0])));
  const immutable = changes.filter(({ effect }) => effect === 'replace' || (creating && typeof effect === 'object'));
  const names = [...new Set(immutable.map(({ path }) => spellings(kind, path)[0]))].join(', ');
  const [unfit, requested] = [unfitReason(prior), lifecycleReason(desired, prior) ?? forced];
  const reason =
    unfit ?? otherObjectReason(desired, prior) ?? requested ?? (names ? `${names} cannot change in place` : undefined);
  if (reason) {
    const byEdit = !unfit && !requested;
    return { ...decideCreate(desired, reason), action: 'replace', impact: removal, changes, prior, seen, byEdit };
  }

  const unfinished = unfinishedReason(prior) ?? seen?.unfinished?.reason;
  const recorded = { ...recordedValues(kind, prior), spec, sensitive };
  if (changes.length === 0 && !unfinished)
    return { desired, action: 'keep', impact: 'none', changes, prior, seen, values: recorded };

  const work = [...changes, ...(prior.unfinished?.fields ?? [])];
  const affected = work.flatMap(({ path, effect }) => {
    const { affects = [] } = ruleFor(kind, path[0]) ?? {};
    return typeof affects === 'function' ? affects(path, effect) : affects;
  });
  const restartDue = owesRestart(desired, prior, seen);
  const facts = affected.includes('id') ? { ...prior, id: undefined } : prior;
  const mayChange = (name: string, value: Value) => !prior.everReady || value === null || affected.includes(name);
  return {
    desired,
    action: unfinished && (creating || changes.length === 0) ? 'resume' : 'update',
    reason: unfinished,
    impact: worst([restartDue ? 'restart' : 'none', ...work.map(({ effect }) => effect).filter(isImpact)]),
    restartDue,
    changes,
    prior,
    seen,
    values: { ...recorded, attributes: attributesOf(kind, address, facts, mayChange) },
  };
}
