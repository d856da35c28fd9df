/** What turns the plan of an earlier manifest into the undo of one run. */
import type { Diagnostic } from '../../../model/diagnostic.ts';
import { referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import { isCurrent, type StoredObject } from '../../../state/records.ts';
import { reachable } from '../../../util/graph.ts';
import { compare, type JudgedChange, spellings } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { sameTriggers } from '../../desired/triggers.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import { awaitsOwner } from '../../records/transitions.ts';
import type { Decision } from '../decide.ts';
import type { Removal } from '../removals.ts';

export interface WayBack {
  /** For each address that the run worked on, the key of the record that was there before, or null. */
  readonly before: ReadonlyMap<string, string | null>;
  /** The keys of the deposed records that were there before too. */
  readonly leftovers: readonly string[];
  /** The addresses that the manifest speaks for. Any other object that was there before keeps its settings. */
  readonly scope: ReadonlySet<string>;
  /** The addresses that were not ready before the run either. They are not waited for. */
  readonly unready: readonly string[];
  /** The addresses at which the run deleted an object with data, whether or not it kept that. */
  readonly losses: readonly string[];
  /** The keys of the records that the run imported. Their objects are let go of, not deleted. */
  readonly imported: readonly string[];
  /** The records that the run dropped while their objects stayed. */
  readonly forgotten: readonly StoredObject[];
  /** For how long what the undo removes is kept. */
  readonly keepMs: number;
  /** `rolling` and `create_before_destroy` are left out. Nobody can edit a stored manifest that asks for the impossible. */
  readonly unordered?: boolean;
}

/** The record that is to be at the address again, if it still exists. It may be kept, deposed or somewhere else. */
export function wantedAt(address: string, { before }: WayBack, records: RecordIndex): StoredObject | undefined {
  const key = before.get(address);
  return key === undefined ? records.current(address) : records.get(key ?? '');
}

export function isInScope({ address, owner = address }: Desired, wayBack: WayBack | undefined): boolean {
  return !wayBack || wayBack.scope.has(address) || wayBack.scope.has(owner);
}

/** Where the run has moved the object that was at this address. */
export function movedTo(address: string, wayBack: WayBack, records: RecordIndex): string[] {
  const record = wantedAt(address, wayBack, records);
  return record && isCurrent(record) && record.address !== address ? [record.address] : [];
}

/** Whether making the change would cost the object's data, would take a copy of it, or is impossible. */
export function costsData({ effect, copies }: JudgedChange): boolean {
  return !!copies || effect === 'replace' || effect === 'data-loss' || typeof effect === 'object';
}

export function fieldNames({ kind }: Desired, changes: readonly JudgedChange[]): string[] {
  return [...new Set(changes.flatMap(({ path }) => spellings(kind, path)[0] ?? []))];
}

export function ignoring(desired: Desired, changes: readonly JudgedChange[]): Desired {
  const { lifecycle } = desired;
  const ignore_changes = [...lifecycle.ignore_changes, ...fieldNames(desired, changes)];
  return changes.length === 0 ? desired : { ...desired, lifecycle: { ...lifecycle, ignore_changes } };
}

/** For an object that the undo only needs on the way. It must still follow what it refers to. */
export function leftAsItIs(desired: Desired, record: StoredObject, seen: Decision['seen']): Desired {
  const { protect, retain, createFirst, keepData: keep_data = false } = record.lifecycle;
  const { triggers } = desired;
  const isOwnSetting = ({ path, after }: JudgedChange) => {
    const sources = [
      ...desired.readBy(String(path[0])),
      ...referencesIn(after).flatMap(({ address }) => address ?? []),
    ];
    return sources.length === 0 || !sources.every((source) => record.edges.some(({ address }) => address === source));
  };
  const isSame =
    triggers !== undefined &&
    record.triggers !== undefined &&
    !hasUnknown(triggers) &&
    sameTriggers(triggers, record.triggers);
  const lifecycle = { ...desired.lifecycle, protect, retain, keep_data, create_before_destroy: createFirst };
  const changes = record.kind === desired.kind.meta.name ? compare(desired, record, seen).changes : [];
  return ignoring({ ...desired, lifecycle, triggers: isSame ? triggers : undefined }, changes.filter(isOwnSetting));
}

/** The edits that an undo leaves alone: those that are refused, as a shrink is, and those that would cost data. */
export function lastingChanges(desired: Desired, record: StoredObject, seen: Decision['seen']): JudgedChange[] {
  if (record.kind !== desired.kind.meta.name) return [];
  return compare(desired, record, seen).changes.filter((change) =>
    desired.kind.trash ? costsData(change) && !change.copies : typeof change.effect === 'object',
  );
}

/**
 * Leaves out the resources that did not exist before the run, although the earlier manifest declares them, as after a
 * destroy or a failure. One stays if another needs it.
 */
export function asBeforeTheRun(
  decisions: ReadonlyMap<string, Decision>,
  { before, scope, unready }: WayBack,
): Map<string, Decision> {
  const existed = [...decisions].filter(([address, { prior }]) => (before.has(address) ? before.get(address) : prior));
  const wasThere = new Set(existed.map(([address]) => address));
  // The manifest may not be what was applied outside the scope, so there only the records tell what is needed.
  const roots = existed.flatMap(([address, { prior }]) => {
    if (scope.has(address)) return address;
    return (before.get(address) ?? prior?.key) === prior?.key ? (prior?.edges.map((edge) => edge.address) ?? []) : [];
  });
  const needed = reachable(roots, (address) => {
    const { dependencies, backReferences = [] } = decisions.get(address)?.desired ?? {};
    const isAsItWas = !scope.has(address) && wasThere.has(address);
    return isAsItWas ? [] : [...(dependencies?.keys() ?? []), ...backReferences];
  });
  const isOfOtherManifest = ({ action, restore, desired: { address, owner = address } }: Decision) =>
    !scope.has(owner) && !scope.has(address) && action === 'replace' && !restore;
  return new Map(
    [...decisions]
      .filter(([address, decision]) => needed.has(address) || (wasThere.has(address) && !isOfOtherManifest(decision)))
      .map(([address, decision]) => [address, { ...decision, staysUnready: unready.includes(address) }]),
  );
}

/** By its own flag. That of the earlier manifest was for the object that is coming back. */
const isProtected = (record: StoredObject) =>
  record.lifecycle.protect && !!record.everReady && isCurrent(record) && !record.deleting && !awaitsOwner(record);

/** An undo removes only what the run brought. What that imported is let go of. */
export function removalsOnTheWayBack(
  removals: ReadonlyMap<string, Removal>,
  wayBack: WayBack,
  decisions: ReadonlyMap<string, Decision>,
) {
  const letGo = { action: 'forget', reason: 'its import is taken back', impact: 'none', protected: false } as const;
  const { before, leftovers } = wayBack;
  const wasThere = ({ record: { key, address, copyOf, movedTo } }: Removal) =>
    !copyOf &&
    !movedTo &&
    decisions.get(address)?.prior?.key !== key &&
    (!before.has(address) || before.get(address) === key || leftovers.includes(key));
  return new Map(
    [...removals]
      .filter(([, removal]) => !wasThere(removal))
      .map(([key, removal]) => [
        key,
        wayBack.imported.includes(key)
          ? { ...removal, ...letGo }
          : { ...removal, protected: isProtected(removal.record) },
      ]),
  );
}

/** What `--target` would be: the scope, and the objects that must follow a change in it. */
export function targetsOf({ scope }: WayBack, decisions: ReadonlyMap<string, Decision>): string[] {
  const follows = ({ action, restartDue, desired }: Decision) =>
    (action === 'update' || restartDue) && [...desired.dependencies.keys()].some((other) => scope.has(other));
  return [...scope, ...[...decisions.values()].filter(follows).map(({ desired }) => desired.address)];
}

/** A warning for each thing that the plan cannot take back. */
export function shortfalls(
  decisions: ReadonlyMap<string, Decision>,
  wayBack: WayBack,
  records: RecordIndex,
): Diagnostic[] {
  const warn = (address: string, message: string, remedy?: string): Diagnostic[] => [
    { severity: 'warning', address, message: `cannot be taken back: ${message}`, remedy },
  ];
  return [...wayBack.scope].flatMap((address) => {
    const { action, restore, prior, lasting = [] } = decisions.get(address) ?? {};
    const wanted = wantedAt(address, wayBack, records);
    const current = records.current(address);
    if (
      current &&
      current !== wanted &&
      isProtected(current) &&
      !current.owner &&
      !wayBack.imported.includes(current.key)
    )
      return warn(address, 'it is protected, so it stays');
    const isMade = action === 'create' || action === 'replace';
    if (!wanted && wayBack.losses.includes(address))
      return warn(address, `its data is not in the trash${isMade ? ', so it is made anew' : ''}`);
    if (wanted?.kept && (restore?.prior ?? prior)?.key !== wanted.key) {
      const remedy = 'Declare it as it was, and run "vmctl apply --restore".';
      return warn(address, 'it stays in the trash, since the earlier manifest does not describe it', remedy);
    }
    const remedy = 'Until the manifest agrees, a plan may refuse it or replace it.';
    return lasting.length > 0 ? warn(address, `it keeps its present ${lasting.join(', ')}`, remedy) : [];
  });
}
