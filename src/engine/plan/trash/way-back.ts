/** What turns the plan of an earlier manifest into the undo of one run. */
import type { Diagnostic } from '../../../model/diagnostic.ts';
import { isCurrent, type StoredObject } from '../../../state/records.ts';
import { reachable } from '../../../util/graph.ts';
import { compare, type JudgedChange, spellings } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Decision } from '../decide.ts';
import type { Removal } from '../removals.ts';

export interface WayBack {
  /** For each address that the run worked on, the key of the record that was there before, or null. */
  readonly before: ReadonlyMap<string, string | null>;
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

/** Where the run has moved the object that was at this address. */
export function movedTo(address: string, wayBack: WayBack, records: RecordIndex): string[] {
  const record = wantedAt(address, wayBack, records);
  return record && isCurrent(record) && record.address !== address ? [record.address] : [];
}

/** Whether making the change would cost the object's data, or is impossible. */
export function costsData({ effect }: JudgedChange): boolean {
  return effect === 'replace' || effect === 'data-loss' || typeof effect === 'object';
}

export function fieldNames({ kind }: Desired, changes: readonly JudgedChange[]): string[] {
  return [...new Set(changes.flatMap(({ path }) => spellings(kind, path)[0] ?? []))];
}

export function ignoring(desired: Desired, changes: readonly JudgedChange[]): Desired {
  const { lifecycle } = desired;
  const ignore_changes = [...lifecycle.ignore_changes, ...fieldNames(desired, changes)];
  return changes.length === 0 ? desired : { ...desired, lifecycle: { ...lifecycle, ignore_changes } };
}

/** The edits that an undo leaves alone: those that are refused, as a shrink is, and those that would cost data. */
export function lastingChanges(desired: Desired, record: StoredObject, seen: Decision['seen']): JudgedChange[] {
  if (record.phase === 'creating' || record.kind !== desired.kind.meta.name) return [];
  return compare(desired, record, seen).changes.filter((change) =>
    desired.kind.trash ? costsData(change) : typeof change.effect === 'object',
  );
}

function withoutOrder({ desired, ...decision }: Decision): Decision {
  const lifecycle = { ...desired.lifecycle, rolling: undefined, create_before_destroy: false };
  return { ...decision, desired: { ...desired, lifecycle } };
}

/**
 * Leaves out the resources that did not exist before the run, although the earlier manifest declares them, as after a
 * destroy or a failure. One stays if another needs it.
 */
export function asBeforeTheRun(
  decisions: ReadonlyMap<string, Decision>,
  { before, unready, unordered }: WayBack,
): Map<string, Decision> {
  const existed = (address: string) => {
    const key = before.get(address);
    return key === undefined ? decisions.get(address)?.prior !== undefined : key !== null;
  };
  const staying = reachable([...decisions.keys()].filter(existed), (address) => {
    const { dependencies, backReferences = [] } = decisions.get(address)?.desired ?? {};
    return [...(dependencies?.keys() ?? []), ...backReferences];
  });
  return new Map(
    [...decisions]
      .filter(([address]) => staying.has(address))
      .map(([address, decision]) => [
        address,
        { ...(unordered ? withoutOrder(decision) : decision), staysUnready: unready.includes(address) },
      ]),
  );
}

export function lettingGoOfImports(removals: ReadonlyMap<string, Removal>, { imported }: WayBack) {
  const letGo = { action: 'forget', reason: 'its import is taken back', impact: 'none', protected: false } as const;
  return new Map([...removals].map(([key, one]) => [key, imported.includes(key) ? { ...one, ...letGo } : one]));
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
  return [...wayBack.before.keys()].flatMap((address) => {
    const { restore, prior, lasting = [] } = decisions.get(address) ?? {};
    const wanted = wantedAt(address, wayBack, records);
    if (!wanted && wayBack.losses.includes(address)) return warn(address, 'its data is not in the trash');
    if (wanted?.kept && (restore?.prior ?? prior)?.key !== wanted.key) {
      const remedy = 'Declare it as it was, and run "vmctl apply --restore".';
      return warn(address, 'it stays in the trash, since the earlier manifest does not describe it', remedy);
    }
    const remedy = 'Until the manifest agrees, a plan may refuse it or replace it.';
    return lasting.length > 0 ? warn(address, `it keeps its present ${lasting.join(', ')}`, remedy) : [];
  });
}
