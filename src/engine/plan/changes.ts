import { compareAddresses } from '../../model/address.ts';
import type { Diagnostic } from '../../model/diagnostic.ts';
import { type Impact, worst } from '../../model/impact.ts';
import type { FieldChange } from '../../sdk/index.ts';
import { isSpare } from '../../state/records.ts';
import { distinct } from '../../util/json.ts';
import { keepsData } from '../desired/compare.ts';
import { ruleFor } from '../desired/diff.ts';
import { describeTakeover } from '../records/ownership.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import type { Decision } from './decide.ts';
import type { ExtrasByKey } from './extras.ts';
import { impactOfMove } from './moves/assess.ts';
import { changesHost } from './moves/sources.ts';
import type { Move, Operation } from './order/operations.ts';
import { type Put, type Remove, removalsIn } from './order/operations.ts';
import type { Removal } from './removals.ts';
import { type ShownField, showField, showSetting } from './show-field.ts';

export type Action =
  'create' | 'restore' | 'update' | 'replace' | 'delete' | 'resume' | 'import' | 'move' | 'forget' | 'revert';

/** One entry of a plan, as people and programs see it. */
export interface Change {
  readonly address: string;
  readonly kind: string;
  readonly action: Action;
  readonly impact: Impact;
  readonly reason?: string;
  readonly movedFrom?: string;
  readonly fields: readonly ShownField[];
  /** What goes with a deleted object although the manifest does not describe it. In drift: what others have added. */
  readonly extras?: readonly string[];
  /** Set if it removes an object that goes to the trash, or loses data: whether `vmctl undo` brings that back. */
  readonly undoable?: boolean;
  /** What else the change does, what keeping it costs, or why it is not kept although `undo` is on. */
  readonly caveats?: readonly string[];
  /** `--restore` would bring back a kept object in place of the new one. */
  readonly restorable?: boolean;
  /** `lifecycle.keep_data` would make the replacement an update. */
  readonly keepable?: boolean;
}

export const isRemoval = ({ action }: Change) => action === 'delete' || action === 'forget';

interface Planned {
  readonly operations: readonly Operation[];
  readonly decisions: ReadonlyMap<string, Decision>;
  readonly extras: ExtrasByKey;
  readonly blank: ReadonlySet<string>;
  readonly reconciled: Reconciled;
}

export function fieldsOf({ desired, action, changes, prior, restore }: Decision): ShownField[] {
  if (restore && !prior) return fieldsOf(restore);
  const show = (change: FieldChange) => showField(desired.kind, change, { wanted: desired, former: prior });
  if (action !== 'create')
    return changes.map((change) => ({ ...show(change), forcesReplacement: change.effect === 'replace' && !restore }));
  return Object.entries(desired.spec)
    .filter(
      ([field, value]) =>
        field in desired.kind.meta.schema.shape && value !== undefined && !(Array.isArray(value) && value.length === 0),
    )
    .map(([field, after]) => show({ path: [field], before: undefined, after }));
}

/** The lifecycle flags that the state records, and that therefore outlast the manifest. */
export function flagChanges({ desired: { owner, lifecycle }, prior, imported }: Decision): ShownField[] {
  if (owner) return [];
  const {
    protect = false,
    retain = false,
    createFirst = false,
    keepData = false,
  } = (imported ? undefined : prior?.lifecycle) ?? {};
  const recorded = { protect, retain, create_before_destroy: createFirst, keep_data: keepData };
  return (Object.keys(recorded) as (keyof typeof recorded)[])
    .filter((flag) => recorded[flag] !== lifecycle[flag])
    .map((flag) => showSetting(`lifecycle.${flag}`, prior && !imported ? recorded[flag] : null, lifecycle[flag]));
}

function caveatsOf(decision: Decision): string[] {
  const { desired, changes, action, prior } = decision.restore ?? decision;
  const keeps = !!prior && keepsData(desired, prior);
  const inPlace = action === 'replace' ? [] : changes;
  return distinct(
    inPlace.flatMap((change) => ruleFor(desired.kind, change.path[0])?.caveats?.(change, desired.spec, keeps) ?? []),
  );
}

/** Adds what the move costs, and what becomes of its source. */
function withMove(change: Change, decision: Decision, move: Move, source: Removal | undefined): Change {
  const { prior, desired } = decision;
  const { keep, notKept } = source ?? {};
  const caveats = distinct([
    ...(change.caveats ?? []),
    ...(move.assessments?.get(change.address)?.caveats ?? []),
    ...(keep?.caveats ?? (notKept ? [`its source is deleted and not kept: ${notKept}`] : [])),
  ]);
  const provider = changesHost(decision)
    ? [showSetting('provider', prior?.connection.provider ?? null, desired.connection.provider)]
    : [];
  return {
    ...change,
    impact: worst([change.impact, impactOfMove(move)]),
    fields: [...provider, ...change.fields],
    ...(keep && { undoable: true }),
    ...(caveats.length > 0 && { caveats }),
  };
}

function putChange({ address, decision }: Put, old: Removal | undefined, movedFrom?: string): Change | undefined {
  const { desired, prior, imported, restore, restorable, keepable } = decision;
  const action = restore ? 'restore' : imported && decision.action !== 'replace' ? 'import' : decision.action;
  const flags = flagChanges(decision);
  if (action === 'keep' && flags.length === 0) return undefined;
  const reason = action === 'import' ? `it exists as ${prior?.id}` : decision.reason;
  const retained = old?.action === 'forget';
  const caveats = caveatsOf(decision);
  return {
    address,
    kind: desired.kind.meta.name,
    action: action === 'keep' ? 'update' : action,
    impact: retained ? 'none' : decision.impact,
    reason: retained ? `${reason}; ${old.reason?.replace(/\bit\b/, 'the old one')}` : reason,
    movedFrom,
    fields: [...fieldsOf(decision), ...flags],
    ...(restorable && { restorable }),
    ...(keepable && { keepable }),
    ...(caveats.length > 0 && { caveats }),
  };
}

/** The delete of a replaced object is shown as part of its replacement. */
function removeChange({ address, removal }: Remove, decisions: ReadonlyMap<string, Decision>): Change | undefined {
  if (!removal || removal.foreseen || decisions.get(address)?.prior?.key === removal.record.key) return undefined;
  const { record, action, impact, reason, keep } = removal;
  // A kept object that only gives up its name is no change. A notice tells of the copy.
  if (keep && record.kept && !record.kept.unfinished) return undefined;
  return { address, kind: record.kind, action, impact, reason, fields: [] };
}

/** Corrects the impact by what the host shows of the object that the change deletes, if it deletes one. */
function withContents(change: Change | undefined, key: string, { extras, blank, reconciled }: Planned): Change[] {
  if (!change) return [];
  const record = reconciled.records.get(key);
  // What a spare has, the object has too.
  if (record && isSpare(record) && change.impact === 'none') return [change];
  const lost = extras.get(key)?.map(({ what }) => what);
  if (lost) return [{ ...change, impact: 'data-loss', extras: lost }];
  return [blank.has(key) ? { ...change, impact: 'none' } : change];
}

/** Says whether what the change loses can be brought back. */
function withFate(change: Change, old: Removal | undefined): Change {
  const { keep, notKept } = old ?? {};
  if (!keep && change.impact !== 'data-loss') return change;
  const caveats = [...(change.caveats ?? []), ...(keep?.caveats ?? (notKept ? [notKept] : []))];
  return { ...change, undoable: keep !== undefined, ...(caveats.length > 0 && { caveats }) };
}

/** The replacement of a machine has the worst impact of itself and its parts. A blank part does not count. */
function withoutBlankParts(change: Change | undefined, old: Removal | undefined, planned: Planned): Change | undefined {
  const { decisions, blank, reconciled } = planned;
  if (change?.action !== 'replace' || old?.action !== 'delete') return change;
  if (!reconciled.records.partsOf(change.address).some(({ key }) => blank.has(key))) return change;
  const others = [...decisions.values()].filter(
    ({ desired, prior }) => desired.owner === change.address && !blank.has(prior?.key ?? ''),
  );
  return { ...change, impact: worst([old.impact, ...others.map(({ impact }) => impact)]) };
}

export function takeoverChanges({ takenOver }: Reconciled): Change[] {
  return takenOver.map(({ record: { address, kind }, mark }) => ({
    address,
    kind,
    action: 'forget',
    impact: 'none',
    reason: describeTakeover(mark),
    fields: [],
  }));
}

export function takeoverWarnings({ takenOver }: Reconciled): Diagnostic[] {
  return takenOver
    .filter(({ record, marked }) => record.address === marked)
    .map(({ record: { address }, mark }) => ({
      severity: 'warning',
      address,
      message: `${describeTakeover(mark)}, so this state leaves it alone and forgets it`,
    }));
}

/** `moves` maps new addresses to old. A move has an entry of its own only if its resource has no other change. */
export function changesOf(planned: Planned, moves: ReadonlyMap<string, string>): Change[] {
  const { operations, decisions, reconciled } = planned;
  const removals = new Map(removalsIn(operations).map((removal) => [removal.record.key, removal]));
  const movesByAddress = new Map(
    operations.flatMap((one) =>
      one.type === 'move' ? [one.decision, ...one.carried].map(({ desired }) => [desired.address, one] as const) : [],
    ),
  );
  const changes = operations.flatMap((operation) => {
    if (operation.type === 'detach' || operation.type === 'move') return [];
    if (operation.type === 'remove')
      return withContents(removeChange(operation, decisions), operation.removal?.record.key ?? '', planned).map(
        (change) => withFate(change, operation.removal),
      );
    const key = operation.decision.prior?.key ?? '';
    const old = removals.get(key);
    const change = putChange(operation, old, moves.get(operation.address));
    const move = movesByAddress.get(operation.address);
    if (change && move) return withMove(change, operation.decision, move, removals.get(move.spareKeys.get(key) ?? ''));
    return withContents(withoutBlankParts(change, old, planned), key, planned).map((one) => withFate(one, old));
  });
  changes.push(...takeoverChanges(reconciled));
  const shownAsMoved = new Set(changes.filter(({ movedFrom }) => movedFrom).map(({ address }) => address));
  for (const [address, movedFrom] of moves) {
    if (shownAsMoved.has(address)) continue;
    const kind = decisions.get(address)?.desired.kind.meta.name ?? '';
    changes.push({
      address,
      kind,
      action: 'move',
      impact: 'none',
      reason: `it was ${movedFrom}`,
      movedFrom,
      fields: [],
    });
  }
  return changes.sort((a, b) => compareAddresses(a.address, b.address));
}
