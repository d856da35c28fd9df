/** Decides about one resource together with its owned parts, and chooses which of their records to keep. */

import { isWithin } from '../../model/address.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import { type Impact, worst } from '../../model/impact.ts';
import type { StoredObject } from '../../state/records.ts';
import { keepsData } from '../desired/compare.ts';
import { type Desired, keptStopped } from '../desired/desired.ts';
import { type ExpandContext, expand } from '../desired/expand.ts';
import { sameHost } from '../providers/providers.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import type { KeptRecord } from '../records/record-index.ts';
import { observationOf } from '../records/refresh.ts';
import { awaitsOwner } from '../records/transitions.ts';
import { type Decision, decide, decideCreate } from './decide.ts';
import type { Adopter } from './imports/adopter.ts';
import { withAssumedValues } from './imports/records.ts';
import { decideWithMoves } from './moves/decide-move.ts';
import { deletedAt, deposedAt, type Incarnation, partsFor, revived, survivorsOf } from './revival.ts';
import { isKept, RestoreCandidates, type RestoreRequest } from './trash/candidates.ts';
import { decideRestore, lastObservation, outOfTrash } from './trash/restore.ts';
import { fieldNames, ignoring, isInScope, lastingChanges, leftAsItIs } from './trash/way-back.ts';

/** The owner's decision, then those of its parts. */
export type Decisions = [Decision, ...Decision[]];

export interface DeciderInputs extends RestoreRequest {
  readonly reconciled: Reconciled;
  readonly context: Omit<ExpandContext, 'pinned'>;
  /** From `--replace`. */
  readonly replace: readonly string[];
  readonly adopter?: Adopter;
}

/** The records that may stand for an object, the best first. The first that needs no replacing is kept. */
type Candidates = (desired: Desired) => readonly StoredObject[];

const isNew = ({ action, restore }: Decision) => (action === 'create' || action === 'replace') && !restore;

/**
 * Keeps the current objects if they will do. Otherwise it prefers what an unfinished run has left intact to making
 * something new. It may adopt parts that the state has never heard of. The caller makes each decision's `prior` current.
 */
export class ResourceDecider {
  readonly trash: RestoreCandidates;

  constructor(private readonly inputs: DeciderInputs) {
    this.trash = new RestoreCandidates(inputs.reconciled, inputs.context.catalog, inputs);
  }

  /** `former` gives the addresses that the resource may have moved from. */
  decide(given: Desired, former: () => readonly string[]): Decisions {
    const current = this.inputs.reconciled.records.current(given.address);
    // An undo does not replace what was there before the run, so it takes a move back even if the flag has gone since.
    const goesBack = !!current?.firstToken && this.trash.wanted(given.address)?.key === current.key;
    const described = goesBack || current?.lifecycle.keepData ? { ...given, keepsData: true } : given;
    const decisions = this.choose(described, former);
    if (!current) return decisions;
    if (keepsData(described, current)) return withOwnerStaying(decisions);
    const isLoss = ({ byEdit, impact }: Decision) => byEdit && impact === 'data-loss';
    return decisions.some(isLoss)
      ? withKeepable(decisions, this.keeping({ ...described, keepsData: true }, current))
      : decisions;
  }

  private choose(described: Desired, former: () => readonly string[]): Decisions {
    const wanted = this.trash.wanted(described.address);
    const undone = wanted?.deposed
      ? this.keeping(described, wanted)
      : isKept(wanted) && this.restoring(described, wanted);
    if (undone && !isNew(undone[0])) return undone;
    const decisions = this.decideWithoutTrash(described);
    const [owner, ...parts] = decisions;
    const current = this.inputs.reconciled.records.current(described.address);
    const isHalfMade = current?.phase === 'creating';
    if (!(isNew(owner) || isHalfMade) || this.isReplaceRequested(described.address)) return decisions;
    const candidates = this.trash.at(described, former);
    if (candidates.length === 0 || this.isTaintedOnly(described, current)) return decisions;
    const firstMatch = (isAllowed: boolean) => {
      for (const kept of candidates.filter((one) => this.trash.mayRestore(one) === isAllowed)) {
        const restored = this.restoring(described, kept);
        if (restored[0].restore) return restored;
      }
      return undefined;
    };
    return firstMatch(true) ?? (firstMatch(false) ? [{ ...owner, restorable: true }, ...parts] : decisions);
  }

  /** Brings a kept object back with its own parts. */
  private restoring(described: Desired, kept: KeptRecord): Decisions {
    const wasStopped = kept.stopped && !this.inputs.reconciled.records.current(described.address);
    const decisions = this.decideAll(wasStopped ? keptStopped(described) : described, (desired) =>
      desired.owner
        ? this.trash.partFor(kept, desired).map((part) => (part.kept ? part : revived(part, this.inputs.reconciled)))
        : [kept],
    );
    return asReplacement(decisions, decisions[0]);
  }

  private decideWithoutTrash(described: Desired): Decisions {
    const { reconciled, adopter } = this.inputs;
    const current = reconciled.records.current(described.address);
    let decisions = this.keeping(described, current);
    if (adopter?.adoptListedParts(decisions)) decisions = this.keeping(described, current);
    const [owner, ...parts] = decisions;
    // If both will do, as after an interrupted `--replace`, the old object with its data beats a half-made one.
    if (!isNew(owner)) return (current?.phase === 'creating' && this.revivingDeposed(described)) || decisions;
    const earlier = this.mayGoBack(described, current)
      ? (this.revivingDeposed(described) ?? this.rebuilding(described, owner))
      : undefined;
    return earlier ?? (owner.action === 'replace' && parts.length > 0 ? this.replacing(described, owner) : decisions);
  }

  /** The record whose derived fields, such as an image's digest, are kept. */
  pinned({ address, kind }: Desired, record = this.inputs.reconciled.records.current(address)) {
    return record?.kind === kind.meta.name && !this.isReplaceRequested(address) ? record : undefined;
  }

  private mayGoBack(described: Desired, current: StoredObject | undefined): boolean {
    // Going back deletes the current object too, which `protect` must be able to refuse.
    if (described.lifecycle.protect && current?.everReady && !current.deleting) return false;
    return !this.isTaintedOnly(described, current);
  }

  /** If only a taint replaces it, the user wants a new object. */
  private isTaintedOnly(described: Desired, current: StoredObject | undefined): boolean {
    return current?.taint === 'manual' && !isNew(this.keeping(described, { ...current, taint: undefined })[0]);
  }

  private keeping(described: Desired, owner: StoredObject | undefined): Decisions {
    const { reconciled } = this.inputs;
    return this.decideAll(described, (desired) => {
      if (desired.owner) return partsFor(owner, desired.address, reconciled);
      return owner ? [revived(owner, reconciled)] : [];
    });
  }

  /** Goes back to a deposed object that matches the manifest again. */
  private revivingDeposed(described: Desired): Decisions | undefined {
    for (const deposed of deposedAt(described.address, this.inputs.reconciled)) {
      const decisions = this.keeping(described, deposed);
      if (!isNew(decisions[0])) return decisions;
    }
    return undefined;
  }

  /** Makes a deleted owner again with its surviving parts, if the manifest would have kept that owner. */
  private rebuilding(described: Desired, owner: Decision): Decisions | undefined {
    const { reconciled } = this.inputs;
    const among = (records: Incarnation, { address }: Desired) => records.filter((one) => one.address === address);
    for (const recorded of deletedAt(described.address, reconciled)) {
      const survivors = survivorsOf(recorded, reconciled);
      if (survivors.length === 0) continue;
      const deleted = recorded.map((record) => this.inputs.context.catalog.upgrade(record));
      if (isNew(this.decideAll(described, (desired) => among(deleted, desired))[0])) continue;
      const decisions = this.decideAll(described, (desired) =>
        desired.owner ? [...among(survivors, desired), ...partsFor(undefined, desired.address, reconciled)] : [],
      );
      return asReplacement(decisions, { ...owner, reason: 'it is made again on the disks that a delete has left' });
    }
    return undefined;
  }

  /**
   * Replaces the parts with their owner. If the owner was never finished, the parts that are older than it stay: they
   * hold the data of a machine that it was to bring back.
   */
  private replacing(described: Desired, owner: Decision): Decisions {
    const { reconciled } = this.inputs;
    const { prior } = owner;
    const sparesOlderParts = prior?.phase === 'creating' && prior.taint !== 'manual';
    const decisions = this.decideAll(described, ({ owner: isPart, address }) =>
      isPart && sparesOlderParts ? partsFor(prior, address, reconciled).filter((part) => !awaitsOwner(part)) : [],
    );
    return asReplacement(decisions, owner);
  }

  private decideAll(described: Desired, own: Candidates): Decisions {
    const { context, reconciled } = this.inputs;
    const candidates = (desired: Desired) => {
      const wanted = desired.owner ? this.trash.wanted(desired.address) : undefined;
      return [...(isKept(wanted) && !this.trash.isSpokenFor(wanted) ? [wanted] : []), ...own(desired)];
    };
    const pinned = (desired: Desired) => {
      const [best] = candidates(desired);
      return this.pinned(desired, best && (reconciled.records.get(best.key) ?? { ...best, deposed: true }));
    };
    const parts: Decision[] = [];
    const owner = expand(described, { ...context, pinned }, (part) => {
      const decision = this.decideOne(part, candidates(part));
      parts.push(decision);
      return decision.values;
    });
    return [this.decideOne(owner, candidates(owner)), ...parts];
  }

  private decideOne(desired: Desired, candidates: readonly StoredObject[]): Decision {
    const { address, owner } = desired;
    for (const candidate of candidates) {
      const decision = isKept(candidate) ? this.restore(desired, candidate) : this.decideAgainst(desired, candidate);
      if (decision && !isNew(decision)) return decision;
    }
    const current = this.inputs.reconciled.records.current(address);
    const wasTried = candidates.some(({ key }) => key === current?.key);
    const decision = this.decideNew(desired, wasTried ? undefined : `${owner ?? address} is replaced`);
    // A disk that was kept without its machine may come back, unless it would go with the machine that is replaced.
    if (!owner || (current && !wasTried) || this.isReplaceRequested(address)) return decision;
    const matches = this.trash.at(desired).filter((kept) => this.restore(desired, kept));
    const allowed = matches.find((kept) => this.trash.mayRestore(kept));
    return (allowed && this.restore(desired, allowed)) ?? { ...decision, restorable: matches.length > 0 };
  }

  /** A create, or the replacement of the current object. */
  private decideNew(desired: Desired, forced: string | undefined): Decision {
    const { records, vanished } = this.inputs.reconciled;
    const { address } = desired;
    const current = records.current(address);
    if (current) return this.decideAgainst(desired, current, forced);
    const retried = records.at(address).some(({ phase }) => phase === 'abandoned');
    return decideCreate(
      desired,
      vanished.has(address) ? 'it is gone from the host' : retried ? 'an earlier attempt left nothing' : undefined,
    );
  }

  private restore(given: Desired, kept: KeptRecord): Decision | undefined {
    const { reconciled, wayBack, restore: isRequested = false } = this.inputs;
    const isWanted = this.trash.wanted(given.address)?.key === kept.key;
    const former = outOfTrash(kept, given);
    const desired = isWanted && !isInScope(given, wayBack) ? leftAsItIs(given, former, lastObservation(former)) : given;
    const otherwise = this.decideNew(desired, 'it is restored');
    return decideRestore(desired, kept, { records: reconciled.records, isWanted, isRequested, otherwise });
  }

  private decideAgainst(desired: Desired, record: StoredObject, forced?: string): Decision {
    const { reconciled, context, adopter } = this.inputs;
    const stored = reconciled.records.get(record.key);
    const prior = withAssumedValues(record, desired) ?? record;
    if (prior.movedByHand && !this.isReplaceRequested(desired.address)) refuseMovingBack(desired, prior);
    const seen = stored ? observationOf(reconciled.presenceByKey.get(prior.key)) : lastObservation(prior);
    const reason = forced ?? (this.isReplaceRequested(desired.address) ? 'requested with --replace' : undefined);
    const { removal } = context.catalog.kind(prior.kind).meta;
    const isWanted = !reason && prior.phase !== 'creating' && this.trash.wanted(desired.address)?.key === prior.key;
    const decision = decideWithMoves(desired, prior, seen, { ...context, records: reconciled.records }, (unmoved) =>
      isWanted ? this.decideWanted(unmoved, prior, seen, removal) : decide(unmoved, prior, seen, reason, removal),
    );
    if (stored && stored !== record) {
      const reason = `its ${stored.deposed ? 'replacement' : 'deletion'} is called off`;
      const displaced = stored.deposed ? reconciled.records.current(desired.address) : undefined;
      return { ...decision, reason, revivedFrom: stored, displaced };
    }
    const adopted = adopter?.adopted.get(desired.owner ?? desired.address)?.newRecords;
    return adopted?.some(({ key }) => key === prior.key) ? { ...decision, imported: true } : decision;
  }

  /** An undo does not replace an object with data that was there before the run. */
  private decideWanted(given: Desired, prior: StoredObject, seen: Decision['seen'], removal: Impact): Decision {
    const desired = isInScope(given, this.inputs.wayBack) ? given : leftAsItIs(given, prior, seen);
    const lasting = lastingChanges(desired, prior, seen);
    // A taint is left to the next apply.
    const taint = prior.taint === 'manual' ? undefined : prior.taint;
    const unforced = { ...prior, taint, triggers: desired.kind.trash ? undefined : prior.triggers };
    const decision = decide(ignoring(desired, lasting), unforced, seen, undefined, removal);
    return { ...decision, prior, lasting: fieldNames(desired, lasting) };
  }

  private isReplaceRequested(address: string): boolean {
    return this.inputs.replace.some((scope) => isWithin(address, scope));
  }
}

/** Following the manifest would replace an object that somebody took the trouble to move. */
function refuseMovingBack({ connection, placeOf }: Desired, prior: StoredObject): void {
  if (sameHost(prior.connection, connection)) return;
  const { provider } = prior.connection;
  throw new ManifestError(
    `it has been moved from ${connection.provider} to ${provider}`,
    placeOf([]),
    `To keep it there, write "provider: ${provider}". Otherwise move it back, or make it anew with --replace.`,
  );
}

/** New parts change the owner's references to them, but the plan shows the reason and the changes of `cause`. */
function asReplacement([owner, ...parts]: Decisions, { reason, changes, byEdit }: Decision): Decisions {
  const impact = owner.action === 'create' ? owner.impact : worst([owner, ...parts].map((one) => one.impact));
  return [{ ...owner, reason, changes, impact, byEdit }, ...parts];
}

function withOwnerStaying([owner, ...parts]: Decisions): Decisions {
  return [owner, ...parts.map((part) => ({ ...part, ownerStays: !isNew(owner) }))];
}

/** Flags the replacements that are updates in `kept`, which was decided as if `lifecycle.keep_data` were set. */
function withKeepable(decisions: Decisions, kept: Decisions): Decisions {
  if (isNew(kept[0]) || kept.some(({ changes }) => changes.some(({ effect }) => typeof effect === 'object')))
    return decisions;
  const staying = new Set(kept.filter((one) => !isNew(one)).map(({ desired }) => desired.address));
  return decisions.map((one) =>
    one.byEdit && staying.has(one.desired.address) ? { ...one, keepable: true } : one,
  ) as Decisions;
}
